/* PSI's beam-synchronous streams. A message is one pulse: a main header, a data header that lists
 * the channels, and then each channel's value and time in a frame each.
 *
 * The data header seldom changes, so the last one is kept parsed. It and the scalars, which go into
 * `meta`, are decompressed here. The picked channel is left to a worker. */
#include "broker/pipeline/formats/parts/fields.h"
#include "codec/compression/decompress.h"
#include "codec/value/coerce.h"

enum { HEADER_FRAMES = 2, FRAMES_IN_CHANNEL = 2 };

enum { MOST_STRING_BYTES = 1 << 16, MOST_BYTES_OF_STRINGS = 4 << 20 };

typedef struct {
    const char *pick; /* or NULL */
} bsread_options;

typedef enum { CHANNEL_ARRAY, CHANNEL_SCALAR, CHANNEL_STRING, CHANNEL_UNREADABLE } channel_kind;

typedef struct {
    mc_value name, description;
    channel_kind kind;
    mc_wire_array array; /* without its bytes */
} channel;

typedef struct {
    channel *channels;
    uint32_t count;
} data_header;

typedef struct {
    mc_arena *arena; /* holds the rest; NULL if nothing is kept */
    mc_bytes frame;
    const char *codec;
    data_header header;
} bsread_state;

static const mc_config_key input_keys[] = {{.name = "pick",
                                            MC_TEXT_FIELD(bsread_options, pick),
                                            .default_note = "the only array",
                                            .help = "the channel that becomes `x`"},
                                           {0}};

/* ---- Compression ---- */

static mc_status read_codec(mc_value map, const char *key, const char **out, mc_error *err) {
    static const char *const names[] = {"none", "bitshuffle_lz4", "lz4", NULL};
    static const char *const codecs[] = {NULL, "bslz4", "lz4"};
    mc_value name = mc_map_get(map, key);
    int choice = 0;
    if (name.kind != MC_NIL)
        MC_TRY(mc_as_choice(name, key, names, &choice, err));
    *out = codecs[choice];
    return MC_OK;
}

static uint64_t big_endian(const uint8_t *at, size_t bytes) {
    uint64_t number = 0;
    for (size_t i = 0; i < bytes; i++)
        number = number << 8 | at[i];
    return number;
}

/* Replaces the bytes by what they decompress to, which is at most `most` bytes. Senders disagree on
 * the byte order of lz4's size, so each is tried. */
static mc_status restore(mc_arena *arena, const char *codec, size_t element_bytes, size_t most,
                         mc_bytes *bytes, mc_error *err) {
    if (!codec && bytes->size > most)
        return mc_fail(err, MC_TOO_LARGE, "it has %zu bytes, and at most %zu are read", bytes->size,
                       most);
    if (!codec)
        return MC_OK;
    bool is_shuffled = strcmp(codec, "bslz4") == 0;
    size_t prefix = is_shuffled ? sizeof(uint64_t) : sizeof(uint32_t);
    if (bytes->size < prefix)
        return mc_fail(err, MC_BAD_REQUEST, "its %zu bytes are too few for %s", bytes->size, codec);
    uint64_t sizes[2] = {big_endian(bytes->data, prefix)};
    sizes[1] = is_shuffled ? UINT64_MAX : __builtin_bswap32((uint32_t)sizes[0]);
    mc_status status =
        mc_fail(err, MC_TOO_LARGE,
                "its %s header does not give whole elements of at most %zu bytes", codec, most);
    for (size_t i = 0; status && i < MC_COUNT(sizes); i++) {
        if (sizes[i] > most || sizes[i] % element_bytes)
            continue;
        mc_compressed input = {.compression = is_shuffled ? MC_BSLZ4 : MC_LZ4,
                               .data = bytes->data,
                               .size = bytes->size,
                               .array_bytes = sizes[i],
                               .element_bytes = element_bytes};
        mc_bytes plain;
        if ((status = mc_compressed_check(&input, err)))
            continue;
        MC_TRY(mc_arena_bytes(arena, sizes[i], &plain, err));
        if ((status = mc_decompress(&input, plain.data, err)) == MC_OK)
            *bytes = plain;
    }
    return status;
}

/* ---- The headers ---- */

static mc_status read_htype(mc_value header, const char *prefix, mc_error *err) {
    const char *htype;
    MC_TRY(mc_as_text(mc_map_get(header, "htype"), "htype", &htype, err));
    if (strncmp(htype, prefix, strlen(prefix)) != 0)
        return mc_fail(err, MC_BAD_REQUEST, "htype is '%.40s', not %s1", htype, prefix);
    return MC_OK;
}

static mc_status read_main_header(mc_arena *arena, mc_bytes frame, mc_value *out,
                                  const char **codec, mc_error *err) {
    MC_TRY(mc_read_json_map(arena, frame, out, err));
    MC_TRY(read_htype(*out, "bsr_m-1.", err));
    return read_codec(*out, "dh_compression", codec, err);
}

static mc_status read_description(channel *out, mc_error *err) {
    mc_value type = mc_map_get(out->description, "type");
    mc_value shape = mc_map_get(out->description, "shape"), one = mc_int(1);
    mc_value encoding = mc_map_get(out->description, "encoding");
    bool is_string = mc_value_is(type, "string");
    if (type.kind == MC_NIL || is_string)
        type = mc_str(is_string ? "uint8" : "float64");
    if (shape.kind == MC_NIL || is_string)
        shape = mc_list_over(&one, 1);
    mc_tensor *layout = &out->array.layout;
    out->array.is_big_endian = mc_value_is(encoding, "big");
    MC_TRY(read_codec(out->description, "compression", &out->array.codec, err));
    MC_TRY(mc_read_layout(type, shape, MC_FASTEST_AXIS_FIRST, layout, err));
    bool is_scalar = layout->ndim <= 1 && mc_tensor_count(layout) == 1;
    out->kind = is_string ? CHANNEL_STRING : is_scalar ? CHANNEL_SCALAR : CHANNEL_ARRAY;
    return MC_OK;
}

/* A channel of an unknown type or compression is a fault only when it is picked. */
static mc_status read_data_header(mc_arena *arena, mc_bytes frame, const char *codec,
                                  data_header *out, mc_error *err) {
    mc_value map;
    MC_TRY(restore(arena, codec, 1, MC_MOST_JSON_BYTES, &frame, err));
    MC_TRY(mc_read_json_map(arena, frame, &map, err));
    MC_TRY(read_htype(map, "bsr_d-1.", err));
    mc_value list = mc_map_get(map, "channels");
    MC_TRY(mc_as_kind(list, "channels", MC_LIST, err));
    if (list.size > MC_MAX_FRAMES / FRAMES_IN_CHANNEL)
        return mc_fail(err, MC_TOO_LARGE, "it lists more than %d channels",
                       MC_MAX_FRAMES / FRAMES_IN_CHANNEL);
    *out = (data_header){.channels = mc_arena_alloc(arena, list.size + 1, sizeof(channel)),
                         .count = list.size};
    MC_TRY(mc_arena_check(arena, err));
    for (uint32_t i = 0; i < list.size; i++) {
        channel *each = &out->channels[i];
        each->description = list.items[i];
        each->name = mc_map_get(each->description, "name");
        MC_TRY(mc_as_kind(each->name, "each channel's name", MC_STR, err));
        if (read_description(each, err))
            each->kind = CHANNEL_UNREADABLE;
    }
    return MC_OK;
}

static void clear_state(void *state_bytes) {
    bsread_state *state = state_bytes;
    mc_arena_destroy(&state->arena);
}

/* It compares the bytes, as nothing vouches for the main header's `hash` of them. */
static mc_status keep_data_header(bsread_state *state, mc_bytes frame, const char *codec,
                                  mc_error *err) {
    if (state->arena && state->codec == codec && mc_bytes_equal(state->frame, frame))
        return MC_OK;
    clear_state(state);
    *state = (bsread_state){.arena = mc_arena_new(), .frame = frame, .codec = codec};
    if (!state->arena)
        return mc_fail_memory(err);
    mc_status status = mc_arena_adopt(state->arena, mc_bytes_ref(frame), err);
    if (status == MC_OK)
        status = read_data_header(state->arena, frame, codec, &state->header, err);
    if (status)
        clear_state(state);
    return status;
}

/* ---- Values ---- */

static mc_status read_scalar(mc_arena *arena, const channel *from, mc_bytes bytes, mc_value *out,
                             mc_error *err) {
    mc_tensor scalar = from->array.layout;
    size_t width = scalar.data.size;
    if (from->kind == CHANNEL_STRING) {
        MC_TRY(restore(arena, from->array.codec, 1, MOST_STRING_BYTES, &bytes, err));
        *out = mc_text_or_bytes(arena, bytes.data, bytes.size);
        return MC_OK;
    }
    MC_TRY(restore(arena, from->array.codec, width, MOST_STRING_BYTES, &bytes, err));
    if (bytes.size != width)
        return mc_fail(err, MC_BAD_REQUEST, "one %s has %zu bytes, and there are %zu",
                       mc_dtype_name(scalar.dtype), width, bytes.size);
    uint8_t element[sizeof(uint64_t)];
    for (size_t i = 0; i < width; i++)
        element[i] = bytes.data[from->array.is_big_endian ? width - 1 - i : i];
    scalar.ndim = 0;
    scalar.data.data = element;
    *out = mc_coerce(arena, mc_tensor_over(&scalar), MC_INT);
    if (out->kind == MC_TENSOR) /* no plain value holds it */
        *out = mc_nil();
    return MC_OK;
}

static mc_status in_channel(const channel *faulty, uint32_t frame, mc_status status,
                            mc_error *err) {
    if (status)
        mc_error_prefix(err, "channel '%.80s'", faulty->name.bytes);
    return mc_in_frame(frame, status, err);
}

static uint32_t frame_of_channel(uint32_t index) {
    return HEADER_FRAMES + FRAMES_IN_CHANNEL * index;
}

/* A channel without a value in this pulse is nil. */
static mc_status read_scalars(mc_arena *arena, const data_header *header,
                              mc_stream_message *message, mc_error *err) {
    mc_value scalars = mc_map(arena, header->count);
    size_t string_bytes = 0;
    for (uint32_t i = 0; i < header->count; i++) {
        const channel *each = &header->channels[i];
        uint32_t frame = frame_of_channel(i);
        mc_bytes bytes = mc_msg_frames(&message->frames)[frame];
        mc_value value = mc_nil();
        if (each->kind != CHANNEL_SCALAR && each->kind != CHANNEL_STRING)
            continue;
        if (bytes.size)
            MC_TRY(in_channel(each, frame, read_scalar(arena, each, bytes, &value, err), err));
        string_bytes += each->kind == CHANNEL_STRING ? value.size : 0;
        if (string_bytes > MOST_BYTES_OF_STRINGS)
            return mc_fail(err, MC_TOO_LARGE,
                           "frame %u: a pulse's strings may have %d bytes in all", frame,
                           MOST_BYTES_OF_STRINGS);
        /* The message may outlive the data header, so the name is copied. */
        mc_map_add_pair(&scalars,
                        (mc_pair){.key = mc_value_copy(arena, each->name), .value = value});
    }
    message->meta = mc_merge_maps(arena, message->meta, scalars, NULL);
    return MC_OK;
}

static mc_status find_channel(mc_arena *arena, const data_header *header, const char *pick,
                              uint32_t *index, mc_error *err) {
    uint32_t arrays = 0;
    mc_value names = mc_list(arena, header->count);
    MC_TRY(mc_arena_check(arena, err));
    for (uint32_t i = 0; i < header->count; i++) {
        mc_list_add(&names, header->channels[i].name);
        if (header->channels[i].kind == CHANNEL_ARRAY) {
            arrays++;
            *index = i;
        }
    }
    return !pick && arrays == 1 ? MC_OK
                                : mc_find_choice(names, pick, "pick", "channel", index, err);
}

static mc_status take_channel(const mc_format_reader *reader, mc_arena *arena, channel picked,
                              mc_bytes bytes, mc_stream_message *message, mc_error *err) {
    if (picked.kind == CHANNEL_UNREADABLE)
        return read_description(&picked, err);
    if (picked.kind == CHANNEL_STRING)
        return mc_fail(err, MC_BAD_REQUEST, "it is a string, and pick must name numbers");
    if (bytes.size == 0)
        return mc_fail(err, MC_BAD_REQUEST, "it has no value in this pulse");
    picked.array.bytes = bytes;
    return mc_take_array(reader, arena, &picked.array, message, err);
}

/* ---- The format ---- */

static mc_status read_message(mc_format_reader *reader, mc_arena *arena, mc_stream_message *message,
                              mc_error *err) {
    const bsread_options *options = reader->options;
    bsread_state *state = reader->state;
    const mc_bytes *frames = mc_msg_frames(&message->frames);
    mc_value main_header;
    const char *codec;
    MC_TRY(mc_in_frame(0, read_main_header(arena, frames[0], &main_header, &codec, err), err));
    message->meta = mc_map(arena, 2);
    mc_map_add(&message->meta, "pulse_id", mc_map_get(main_header, "pulse_id"));
    mc_map_add(&message->meta, "global_timestamp", mc_map_get(main_header, "global_timestamp"));
    if (message->frames.count < HEADER_FRAMES)
        return mc_fail(err, MC_BAD_REQUEST, "frame 1, the data header, is missing");
    MC_TRY(mc_in_frame(1, keep_data_header(state, frames[1], codec, err), err));

    const data_header *header = &state->header;
    if (message->frames.count != frame_of_channel(header->count))
        return mc_fail(err, MC_BAD_REQUEST,
                       "frame 1: its %u channels take %u frames in all, and the message has %u",
                       header->count, frame_of_channel(header->count), message->frames.count);
    uint32_t index;
    MC_TRY(read_scalars(arena, header, message, err));
    MC_TRY(find_channel(arena, header, options->pick, &index, err));
    const channel *picked = &header->channels[index];
    uint32_t frame = frame_of_channel(index);
    return in_channel(picked, frame,
                      take_channel(reader, arena, *picked, frames[frame], message, err), err);
}

static bool starts_with_brace(mc_bytes frame) {
    return frame.size && frame.data[0] == '{';
}

/* Its senders add none, but a proxy may. */
static bool has_topic(mc_msg *frames) {
    const mc_bytes *frame = mc_msg_frames(frames);
    return frames->count > 1 && frames->count % 2 && !starts_with_brace(frame[0]) &&
           starts_with_brace(frame[1]);
}

static bool recognizes(mc_arena *arena, mc_msg *frames) {
    mc_value header;
    const char *codec;
    return read_main_header(arena, *mc_msg_frames(frames), &header, &codec, &(mc_error){0}) ==
           MC_OK;
}

static mc_value list_choices(mc_arena *arena, mc_msg *frames) {
    const mc_bytes *frame = mc_msg_frames(frames);
    mc_error err;
    mc_value main_header;
    const char *codec;
    data_header header;
    if (frames->count < HEADER_FRAMES ||
        read_main_header(arena, frame[0], &main_header, &codec, &err) ||
        read_data_header(arena, frame[1], codec, &header, &err))
        return mc_nil();
    mc_value choices = mc_list(arena, header.count);
    for (const channel *each = header.channels; each < header.channels + header.count; each++)
        if (each->kind == CHANNEL_ARRAY || each->kind == CHANNEL_SCALAR)
            mc_list_add(&choices,
                        mc_choice_value(arena, mc_nil(), each->name, &each->array.layout));
    return choices;
}

const mc_stream_format mc_bsread_format = {
    .name = "bsread",
    .help = "a pulse of one of PSI's beam-synchronous streams. Inputs only",
    .has_meta = true,
    .may_be_compressed = true,
    .input_keys = input_keys,
    .options_bytes = sizeof(bsread_options),
    .has_topic = has_topic,
    .read = read_message,
    .state_bytes = sizeof(bsread_state),
    .clear_state = clear_state,
    .recognizes = recognizes,
    .list_choices = list_choices,
};
