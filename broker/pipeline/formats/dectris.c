/* DECTRIS detectors. A series is a start, its images, and an end.
 *
 * In Stream1 each of these is a few frames, the first of which is JSON with an `htype`. In Stream2
 * each is one frame of CBOR. Some senders join several into one ZeroMQ message, so `read` only
 * keeps the frames, and `read_kept` takes them apart. */
#include "broker/pipeline/formats/parts/fields.h"
#include "codec/value/cbor.h"

typedef struct {
    const char *pick; /* or NULL */
} dectris_options;

typedef struct {
    mc_msg topic, frames;
    uint32_t next; /* the first frame that has not been passed on */
} dectris_state;

static const mc_config_key input_keys[] = {
    {.name = "pick",
     MC_TEXT_FIELD(dectris_options, pick),
     .default_note = "the only one",
     .help = "Stream2's channel that becomes `x`, such as `threshold_1`. Stream1 ignores it"},
    {0}};

typedef enum { START, IMAGE, END } message_type;

static const char *const type_names[] = {[START] = "start", [IMAGE] = "image", [END] = "end", NULL};

/* ---- Stream1 ---- */

static const char *const htypes[] = {
    [START] = "dheader-1.0", [IMAGE] = "dimage-1.0", [END] = "dseries_end-1.0", NULL};

enum { IMAGE_FRAMES = 4 };

static mc_status read_json(mc_arena *arena, mc_stream_message *message, uint32_t frame,
                           mc_value *out, mc_error *err) {
    if (frame >= message->frames.count)
        return mc_fail(err, MC_BAD_REQUEST, "frame %u is missing", frame);
    mc_bytes text = mc_msg_frames(&message->frames)[frame];
    return mc_in_frame(frame, mc_read_json_map(arena, text, out, err), err);
}

/* Stream1 gives [width, height]. */
static mc_status read_stream1_layout(mc_value map, mc_tensor *out, mc_error *err) {
    return mc_read_layout(mc_map_get(map, "type"), mc_map_get(map, "shape"), MC_FASTEST_AXIS_FIRST,
                          out, err);
}

/* "[bs<BITS>][[-]lz4][<|>]" */
static mc_status read_encoding(mc_value description, mc_wire_array *array, mc_error *err) {
    const char *encoding;
    char shuffled[16];
    MC_TRY(mc_as_text(mc_map_get(description, "encoding"), "encoding", &encoding, err));
    snprintf(shuffled, sizeof shuffled, "bs%zu-lz4", 8 * mc_dtype_bytes(array->layout.dtype));
    size_t size = strcspn(encoding, "<>");
    mc_value name = mc_bin(encoding, size);
    array->is_big_endian = encoding[size] == '>';
    array->codec = mc_value_is(name, shuffled) ? "bslz4" : mc_value_is(name, "lz4") ? "lz4" : NULL;
    if (size && !array->codec)
        return mc_fail(err, MC_BAD_REQUEST, "the encoding of %s is %s<, lz4< or <, not '%.40s'",
                       mc_dtype_name(array->layout.dtype), shuffled, encoding);
    return MC_OK;
}

/* The user may have the detector add one frame to a start, and to each image. */
static mc_status read_appendix(mc_arena *arena, mc_stream_message *message, uint32_t frame,
                               mc_error *err) {
    if (message->frames.count <= frame)
        return MC_OK;
    if (message->frames.count > frame + 1)
        return mc_fail(err, MC_BAD_REQUEST, "frame %u: only one appendix may follow frame %u",
                       frame + 1, frame - 1);
    mc_bytes appendix = mc_msg_frames(&message->frames)[frame];
    if (appendix.size > MC_MOST_JSON_BYTES)
        return mc_fail(err, MC_TOO_LARGE, "frame %u: the appendix has more than %d bytes", frame,
                       MC_MOST_JSON_BYTES);
    message->meta = mc_map_with(arena, message->meta, "user_data",
                                mc_text_or_bytes(arena, appendix.data, appendix.size));
    return MC_OK;
}

static mc_status read_stream1_image(const mc_format_reader *reader, mc_arena *arena,
                                    mc_stream_message *message, mc_error *err) {
    mc_value description, times;
    mc_wire_array array = {0};
    MC_TRY(read_json(arena, message, 1, &description, err));
    MC_TRY(mc_in_frame(1, read_stream1_layout(description, &array.layout, err), err));
    MC_TRY(mc_in_frame(1, read_encoding(description, &array, err), err));
    if (message->frames.count < IMAGE_FRAMES)
        return mc_fail(err, MC_BAD_REQUEST, "frame %u is missing", message->frames.count);
    MC_TRY(read_json(arena, message, 3, &times, err));
    message->meta = mc_merge_maps(arena, message->meta, times, (const char *[]){"htype", NULL});
    MC_TRY(read_appendix(arena, message, IMAGE_FRAMES, err));

    array.bytes = mc_msg_frames(&message->frames)[2];
    mc_value size = mc_map_get(description, "size");
    if (size.kind == MC_INT && size.big != array.bytes.size)
        return mc_fail(err, MC_BAD_REQUEST, "frame 2: it has %zu bytes, and frame 1 says %lld",
                       array.bytes.size, (long long)size.integer);
    return mc_in_frame(2, mc_take_array(reader, arena, &array, message, err), err);
}

/* A JSON frame and the bytes after it. */
static mc_status read_table(mc_arena *arena, mc_stream_message *message, uint32_t frame,
                            const char *name, mc_error *err) {
    mc_value description, table;
    mc_tensor layout;
    MC_TRY(read_json(arena, message, frame, &description, err));
    MC_TRY(mc_in_frame(frame, read_stream1_layout(description, &layout, err), err));
    if (frame + 1 == message->frames.count)
        return mc_fail(err, MC_BAD_REQUEST, "frame %u is missing", frame + 1);
    mc_bytes bytes = mc_msg_frames(&message->frames)[frame + 1];
    MC_TRY(mc_in_frame(frame + 1, mc_view_array(arena, layout, bytes, &table, err), err));
    message->meta = mc_map_with(arena, message->meta, name, table);
    return MC_OK;
}

static mc_status read_stream1_start(mc_arena *arena, mc_stream_message *message, mc_error *err) {
    enum { NONE, BASIC, ALL };
    static const char *const details[] = {[NONE] = "none", [BASIC] = "basic", [ALL] = "all", NULL};
    static const char *const tables[] = {"flatfield", "pixel_mask", "countrate_table"};
    int detail;
    uint32_t frame = 1;
    mc_value given = mc_map_get(message->meta, "header_detail"), settings;
    MC_TRY(mc_in_frame(0, mc_as_choice(given, "header_detail", details, &detail, err), err));
    if (detail != NONE) {
        MC_TRY(read_json(arena, message, frame++, &settings, err));
        message->meta = mc_merge_maps(arena, message->meta, settings, NULL);
    }
    for (size_t i = 0; detail == ALL && i < MC_COUNT(tables); i++, frame += 2)
        MC_TRY(read_table(arena, message, frame, tables[i], err));
    return read_appendix(arena, message, frame, err);
}

static mc_status read_htype(mc_arena *arena, mc_bytes frame, mc_value *head, message_type *type,
                            mc_error *err) {
    int choice;
    MC_TRY(mc_read_json_map(arena, frame, head, err));
    MC_TRY(mc_as_choice(mc_map_get(*head, "htype"), "htype", htypes, &choice, err));
    *type = (message_type)choice;
    return MC_OK;
}

/* Its `meta` has Stream2's names, so that one config reads both. */
static mc_status read_stream1(const mc_format_reader *reader, mc_arena *arena,
                              mc_stream_message *message, mc_error *err) {
    mc_value head;
    message_type type;
    MC_TRY(mc_in_frame(0, read_htype(arena, *mc_msg_frames(&message->frames), &head, &type, err),
                       err));
    mc_value meta = MC_LOCAL_MAP(4);
    mc_map_add(&meta, "type", mc_str(type_names[type]));
    mc_map_add(&meta, "series_id", mc_map_get(head, "series"));
    if (type == START)
        mc_map_add(&meta, "header_detail", mc_map_get(head, "header_detail"));
    if (type == IMAGE) {
        mc_map_add(&meta, "image_id", mc_map_get(head, "frame"));
        mc_map_add(&meta, "hash", mc_map_get(head, "hash"));
    }
    message->meta = mc_merge_maps(arena, meta, mc_nil(), NULL);
    if (type == IMAGE)
        return read_stream1_image(reader, arena, message, err);
    MC_TRY(type == START ? read_stream1_start(arena, message, err)
                         : read_appendix(arena, message, 1, err));
    message->is_meta_alone = true;
    return MC_OK;
}

/* ---- Stream2 ---- */

enum { TAG_ARRAY = 40 }; /* RFC 8746, as are the tags of its elements */

static const struct {
    uint64_t tag;
    mc_dtype dtype;
} element_tags[] = {{64, MC_UINT8},   {69, MC_UINT16},  {70, MC_UINT32}, {71, MC_UINT64},
                    {72, MC_INT8},    {77, MC_INT16},   {78, MC_INT32},  {79, MC_INT64},
                    {84, MC_FLOAT16}, {85, MC_FLOAT32}, {86, MC_FLOAT64}};

static bool is_stream2(mc_bytes frame) {
    return frame.size >= 3 && memcmp(frame.data, "\xd9\xd9\xf7", 3) == 0;
}

static mc_bytes view_in(mc_bytes frame, mc_value bytes) {
    return mc_bytes_part(frame, (size_t)((const uint8_t *)bytes.bytes - frame.data), bytes.size);
}

/* Bytes become a flat tensor. Compressed ones, [codec, element size, bytes], become a map of the
 * arguments of `tensor.decompress`. */
static mc_status read_elements(mc_arena *arena, mc_bytes frame, mc_dtype dtype, mc_value *value,
                               mc_error *err) {
    int64_t width = (int64_t)mc_dtype_bytes(dtype);
    if (value->kind == MC_BIN) {
        mc_tensor layout;
        MC_TRY(mc_tensor_init(&layout, dtype, 1, (int64_t[]){value->size / width}, err));
        return mc_view_array(arena, layout, view_in(frame, *value), value, err);
    }
    if (value->kind != MC_LIST || value->size != 3 || value->items[2].kind != MC_BIN)
        return mc_fail(err, MC_BAD_REQUEST,
                       "an array's elements are bytes, or [codec, element size, bytes]");
    mc_value codec = value->items[0], args = mc_map(arena, 3);
    if (mc_value_is(codec, "bslz4") && !mc_value_equal(value->items[1], mc_int(width)))
        return mc_fail(err, MC_BAD_REQUEST, "bslz4 of %s must have an element size of %d",
                       mc_dtype_name(dtype), (int)width);
    mc_map_add(&args, "x", mc_view_bytes(arena, view_in(frame, value->items[2])));
    mc_map_add(&args, "codec", codec);
    mc_map_add(&args, "dtype", mc_str(mc_dtype_name(dtype)));
    *value = args;
    return MC_OK;
}

/* [shape, elements]. Any other elements stay as they are. */
static mc_status read_shaped(mc_arena *arena, mc_value *value, mc_error *err) {
    if (value->kind != MC_LIST || value->size != 2)
        return mc_fail(err, MC_BAD_REQUEST, "an array is [shape, elements]");
    mc_value shape = value->items[0], elements = value->items[1];
    if (elements.kind == MC_MAP)
        *value = mc_map_with(arena, elements, "shape", shape);
    if (elements.kind != MC_TENSOR)
        return MC_OK;
    mc_tensor layout;
    MC_TRY(mc_read_layout(mc_str(mc_dtype_name(elements.tensor->dtype)), shape,
                          MC_SLOWEST_AXIS_FIRST, &layout, err));
    return mc_view_array(arena, layout, elements.tensor->data, value, err);
}

static mc_status read_tag(mc_arena *arena, mc_bytes frame, uint64_t tag, mc_value *value,
                          mc_error *err) {
    for (size_t i = 0; i < MC_COUNT(element_tags); i++)
        if (element_tags[i].tag == tag)
            return read_elements(arena, frame, element_tags[i].dtype, value, err);
    return tag == TAG_ARRAY ? read_shaped(arena, value, err) : MC_OK;
}

static mc_status read_channel(mc_value channel, mc_wire_array *out, mc_error *err) {
    static const char *const codecs[] = {"bslz4", "lz4", NULL};
    int codec;
    if (channel.kind == MC_TENSOR) {
        *out = (mc_wire_array){.layout = *channel.tensor, .bytes = channel.tensor->data};
        return MC_OK;
    }
    mc_value compressed = mc_map_get(channel, "x");
    if (compressed.kind != MC_TENSOR)
        return mc_fail(err, MC_BAD_REQUEST, "the channel is no array of little-endian elements");
    MC_TRY(mc_as_choice(mc_map_get(channel, "codec"), "codec", codecs, &codec, err));
    *out = (mc_wire_array){.bytes = compressed.tensor->data, .codec = codecs[codec]};
    return mc_read_layout(mc_map_get(channel, "dtype"), mc_map_get(channel, "shape"),
                          MC_SLOWEST_AXIS_FIRST, &out->layout, err);
}

static mc_status read_stream2(const mc_format_reader *reader, mc_arena *arena,
                              mc_stream_message *message, mc_error *err) {
    const dectris_options *options = reader->options;
    mc_value map;
    int type;
    MC_TRY(mc_cbor_decode(arena, *mc_msg_frames(&message->frames), read_tag, &map, err));
    MC_TRY(mc_as_kind(map, "its CBOR", MC_MAP, err));
    message->meta = mc_merge_maps(arena, mc_nil(), map, (const char *[]){"data", NULL});
    MC_TRY(mc_as_choice(mc_map_get(map, "type"), "type", type_names, &type, err));
    message->is_meta_alone = type != IMAGE;
    if (message->is_meta_alone)
        return MC_OK;

    mc_value channels = mc_map_get(map, "data");
    MC_TRY(mc_as_kind(channels, "data", MC_MAP, err));
    mc_value names = mc_list(arena, channels.size);
    for (uint32_t i = 0; i < channels.size; i++)
        mc_list_add(&names, channels.pairs[i].key);
    MC_TRY(mc_arena_check(arena, err));
    uint32_t index;
    mc_wire_array array;
    MC_TRY(mc_find_choice(names, options->pick, "pick", "channel", &index, err));
    MC_TRY(read_channel(channels.pairs[index].value, &array, err));
    return mc_take_array(reader, arena, &array, message, err);
}

/* ---- The format ---- */

/* The search spares most frames a parse. */
static bool starts_a_message(mc_bytes frame) {
    enum { MOST_HEAD_BYTES = 4096 };
    if (is_stream2(frame))
        return true;
    bool names_a_type = false;
    for (int i = 0; frame.size && frame.size <= MOST_HEAD_BYTES && htypes[i]; i++)
        names_a_type = names_a_type || memmem(frame.data, frame.size, htypes[i], strlen(htypes[i]));
    mc_arena *arena = names_a_type ? mc_arena_new() : NULL;
    mc_value head;
    message_type type;
    bool is_head = arena && read_htype(arena, frame, &head, &type, &(mc_error){0}) == MC_OK;
    mc_arena_destroy(&arena);
    return is_head;
}

/* Detectors send none, but a proxy may add one. */
static bool has_topic(mc_msg *frames) {
    const mc_bytes *frame = mc_msg_frames(frames);
    return frames->count > 1 && !starts_a_message(frame[0]) && starts_a_message(frame[1]);
}

static mc_status read_message(mc_format_reader *reader, mc_arena *arena, mc_stream_message *message,
                              mc_error *err) {
    (void)arena, (void)err;
    dectris_state *state = reader->state;
    assert(state->frames.count == 0);
    *state = (dectris_state){.topic = mc_msg_take(&message->topic),
                             .frames = mc_msg_take(&message->frames)};
    return MC_OK;
}

static void clear_state(void *state_bytes) {
    dectris_state *state = state_bytes;
    mc_msg_clear(&state->topic);
    mc_msg_clear(&state->frames);
}

/* An image's pixels may start with any bytes, so only JSON ends a message of Stream1. */
static uint32_t end_of_message(dectris_state *state) {
    const mc_bytes *frames = mc_msg_frames(&state->frames);
    bool is_cbor = is_stream2(frames[state->next]);
    uint32_t end = state->next + 1;
    while (!is_cbor && end < state->frames.count &&
           (is_stream2(frames[end]) || !starts_a_message(frames[end])))
        end++;
    return end;
}

static mc_status read_kept(mc_format_reader *reader, bool ending, mc_arena *arena,
                           mc_stream_message *message, mc_error *err) {
    (void)ending;
    dectris_state *state = reader->state;
    if (state->frames.count == 0)
        return MC_OK;
    uint32_t end = end_of_message(state);
    mc_status status = mc_msg_share(&state->topic, &message->topic, err);
    for (; state->next < end; state->next++)
        if (status == MC_OK)
            status = mc_msg_add(&message->frames,
                                mc_bytes_ref(mc_msg_frames(&state->frames)[state->next]), err);
    if (end == state->frames.count)
        clear_state(state);
    MC_TRY(status);
    if (is_stream2(*mc_msg_frames(&message->frames)))
        return mc_in_frame(0, read_stream2(reader, arena, message, err), err);
    return read_stream1(reader, arena, message, err);
}

static bool recognizes(mc_arena *arena, mc_msg *frames) {
    (void)arena;
    return starts_a_message(*mc_msg_frames(frames));
}

static mc_value list_choices(mc_arena *arena, mc_msg *frames) {
    mc_bytes last = mc_msg_frames(frames)[frames->count - 1];
    mc_error err;
    mc_value map;
    mc_wire_array array;
    if (!is_stream2(last) || mc_cbor_decode(arena, last, read_tag, &map, &err))
        return mc_nil();
    mc_value channels = mc_map_get(map, "data");
    if (channels.kind != MC_MAP)
        return mc_nil();
    mc_value choices = mc_list(arena, channels.size);
    for (uint32_t i = 0; i < channels.size; i++)
        if (read_channel(channels.pairs[i].value, &array, &err) == MC_OK)
            mc_list_add(&choices,
                        mc_choice_value(arena, mc_nil(), channels.pairs[i].key, &array.layout));
    return choices;
}

const mc_stream_format mc_dectris_format = {
    .name = "dectris",
    .help = "a start, an image or an end of a DECTRIS detector's Stream1 or Stream2. Inputs only",
    .has_meta = true,
    .may_be_compressed = true,
    .input_keys = input_keys,
    .options_bytes = sizeof(dectris_options),
    .has_topic = has_topic,
    .read = read_message,
    .state_bytes = sizeof(dectris_state),
    .clear_state = clear_state,
    .read_kept = read_kept,
    .recognizes = recognizes,
    .list_choices = list_choices,
};
