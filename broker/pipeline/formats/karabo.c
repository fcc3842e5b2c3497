/* The Karabo bridge of the European XFEL. A message is one train, with the values of some sources.
 *
 * Version 2.2 is pairs of frames, a msgpack header and its payload. A source's first pair has its
 * plain values, and each further pair has one array. Version 1.0 is one frame, a map of source to
 * values, whose arrays are in msgpack-numpy's form. */
#include "broker/pipeline/formats/parts/fields.h"
#include "codec/msgpack/packed.h"
#include "codec/value/coerce.h"

typedef struct {
    const char *source, *pick; /* or NULL */
} karabo_options;

static const mc_config_key input_keys[] = {
    {.name = "source",
     MC_TEXT_FIELD(karabo_options, source),
     .default_note = "the only one",
     .help = "the source that is read"},
    {.name = "pick",
     MC_TEXT_FIELD(karabo_options, pick),
     .default_note = "the only one",
     .help = "the source's array that becomes `x`, such as `image.data`"},
    {0}};

static const mc_config_key output_keys[] = {{.name = "source",
                                             MC_TEXT_FIELD(karabo_options, source),
                                             .default_note = "`meta`'s `source`, or `meshcast`",
                                             .help = "the source's name"},
                                            {.name = "pick",
                                             MC_TEXT_FIELD(karabo_options, pick),
                                             .default_note = "a `karabo` input's, or `image.data`",
                                             .help = "the name of `x`"},
                                            {0}};

static void follow_input(void *output_options, const void *input_options) {
    karabo_options *output = output_options;
    const karabo_options *input = input_options;
    if (!output->pick)
        output->pick = input->pick;
}

/* `meta` has the train's id under a name that an expression can use. */
static mc_value meta_of(mc_arena *arena, mc_value source, mc_value metadata, mc_value values) {
    mc_value meta = MC_MAP_OF(mc_entry("train_id", mc_map_get(metadata, "timestamp.tid")),
                              mc_entry("source", source));
    static const char *const times[] = {"timestamp", "timestamp.sec", "timestamp.frac"};
    for (size_t i = 0; i < MC_COUNT(times); i++)
        if (mc_map_has_key(metadata, times[i]))
            meta = mc_map_with(arena, meta, times[i], mc_map_get(metadata, times[i]));
    return mc_merge_maps(arena, meta, values, NULL);
}

static mc_status decode_map(mc_arena *arena, mc_bytes frame, mc_value *out, mc_error *err) {
    if (!mc_starts_with_map(frame))
        return mc_fail(err, MC_BAD_REQUEST, "it is not a msgpack map");
    MC_TRY(mc_decode(arena, &frame, 1, out, err));
    return mc_as_kind(*out, "it", MC_MAP, err);
}

/* ---- Version 2.2 ---- */

typedef struct {
    mc_value map, source, path;
    bool is_array;
} header;

static mc_status read_header(mc_arena *arena, mc_bytes frame, header *out, mc_error *err) {
    static const char *const contents[] = {"msgpack", "array", NULL};
    int content;
    MC_TRY(decode_map(arena, frame, &out->map, err));
    out->source = mc_map_get(out->map, "source");
    out->path = mc_map_get(out->map, "path");
    MC_TRY(mc_as_kind(out->source, "source", MC_STR, err));
    MC_TRY(mc_as_choice(mc_map_get(out->map, "content"), "content", contents, &content, err));
    out->is_array = content == 1;
    return out->is_array ? mc_as_kind(out->path, "path", MC_STR, err) : MC_OK;
}

/* Header i is frame 2i. */
static mc_status read_headers(mc_arena *arena, mc_msg *frames, header **out, mc_error *err) {
    if (frames->count % 2)
        return mc_fail(err, MC_BAD_REQUEST,
                       "frame %u: format karabo has pairs of frames, and this "
                       "one is left over",
                       frames->count - 1);
    *out = mc_arena_alloc(arena, frames->count / 2, sizeof **out);
    if (!*out)
        return mc_fail_memory(err);
    for (uint32_t i = 0; i < frames->count; i += 2)
        MC_TRY(
            mc_in_frame(i, read_header(arena, mc_msg_frames(frames)[i], *out + i / 2, err), err));
    return MC_OK;
}

static mc_status read_header_layout(const header *array, mc_tensor *out, mc_error *err) {
    return mc_read_layout(mc_map_get(array->map, "dtype"), mc_map_get(array->map, "shape"),
                          MC_SLOWEST_AXIS_FIRST, out, err);
}

/* Finds the first pair of the wanted source or, given a source, the pair of its wanted array. */
static mc_status find_pair(mc_arena *arena, const header *headers, uint32_t count, mc_value source,
                           const char *wanted, size_t *out, mc_error *err) {
    bool wants_array = source.kind != MC_NIL;
    mc_value names = mc_list(arena, count);
    uint32_t *pairs = mc_arena_alloc(arena, count, sizeof *pairs);
    MC_TRY(mc_arena_check(arena, err));
    for (uint32_t i = 0; i < count; i++) {
        if (headers[i].is_array != wants_array ||
            (wants_array && !mc_value_equal(headers[i].source, source)))
            continue;
        pairs[names.size] = i;
        mc_list_add(&names, wants_array ? headers[i].path : headers[i].source);
    }
    uint32_t index;
    MC_TRY(mc_find_choice(names, wanted, wants_array ? "pick" : "source",
                          wants_array ? "array" : "source", &index, err));
    *out = pairs[index];
    return MC_OK;
}

static mc_status read_pairs(const karabo_options *options, mc_arena *arena,
                            mc_stream_message *message, mc_error *err) {
    const mc_bytes *frames = mc_msg_frames(&message->frames);
    uint32_t count = message->frames.count / 2;
    header *headers;
    size_t pair;
    MC_TRY(read_headers(arena, &message->frames, &headers, err));

    MC_TRY(find_pair(arena, headers, count, mc_nil(), options->source, &pair, err));
    mc_value source = headers[pair].source, values;
    MC_TRY(mc_in_frame(2 * pair + 1, decode_map(arena, frames[2 * pair + 1], &values, err), err));
    message->meta = meta_of(arena, source, mc_map_get(headers[pair].map, "metadata"), values);

    mc_tensor layout;
    MC_TRY(find_pair(arena, headers, count, source, options->pick, &pair, err));
    MC_TRY(mc_in_frame(2 * pair, read_header_layout(&headers[pair], &layout, err), err));
    return mc_in_frame(2 * pair + 1,
                       mc_view_array(arena, layout, frames[2 * pair + 1], &message->x, err), err);
}

/* ---- Version 1.0 ---- */

/* NumPy's scalars arrive as tensors without dimensions. */
static bool is_array(mc_value value) {
    return value.kind == MC_TENSOR && value.tensor->ndim > 0;
}

static mc_status read_one_frame(const karabo_options *options, mc_arena *arena,
                                mc_stream_message *message, mc_error *err) {
    mc_bytes frame = *mc_msg_frames(&message->frames);
    mc_value train;
    uint32_t index;
    if (frame.size >= strlen("Error") && memcmp(frame.data, "Error", strlen("Error")) == 0)
        return mc_fail(err, MC_BAD_REQUEST, "frame 0: the server answered '%.*s'",
                       frame.size < 200 ? (int)frame.size : 200, (const char *)frame.data);
    MC_TRY(mc_in_frame(0, decode_map(arena, frame, &train, err), err));

    mc_value sources = mc_list(arena, train.size);
    for (uint32_t i = 0; i < train.size; i++)
        mc_list_add(&sources, train.pairs[i].key);
    MC_TRY(mc_arena_check(arena, err));
    MC_TRY(mc_find_choice(sources, options->source, "source", "source", &index, err));
    mc_value source = train.pairs[index].key, all = train.pairs[index].value;
    MC_TRY(mc_in_frame(0, mc_as_kind(all, "a source's values", MC_MAP, err), err));

    mc_value names = mc_list(arena, all.size), arrays = mc_list(arena, all.size);
    mc_value values = mc_map(arena, all.size);
    for (const mc_pair *pair = all.pairs; pair < all.pairs + all.size; pair++) {
        if (is_array(pair->value)) {
            mc_list_add(&names, pair->key);
            mc_list_add(&arrays, pair->value);
        } else if (!mc_value_is(pair->key, "metadata")) {
            mc_value plain = mc_coerce(arena, pair->value, MC_INT);
            mc_map_add_pair(&values, (mc_pair){.key = pair->key, .value = plain});
        }
    }
    message->meta = meta_of(arena, source, mc_map_get(all, "metadata"), values);
    MC_TRY(mc_arena_check(arena, err));
    MC_TRY(mc_find_choice(names, options->pick, "pick", "array", &index, err));
    message->x = arrays.items[index];
    return MC_OK;
}

/* ---- Reading either ---- */

/* Karabo sends none, but a pipeline's own output passes one on. */
static bool has_topic(mc_msg *frames) {
    const mc_bytes *frame = mc_msg_frames(frames);
    bool has_one_more = frames->count == 2 || (frames->count > 2 && frames->count % 2);
    return has_one_more && !mc_starts_with_map(frame[0]) && mc_starts_with_map(frame[1]);
}

static mc_status read_message(mc_format_reader *reader, mc_arena *arena, mc_stream_message *message,
                              mc_error *err) {
    return message->frames.count == 1 ? read_one_frame(reader->options, arena, message, err)
                                      : read_pairs(reader->options, arena, message, err);
}

static bool recognizes(mc_arena *arena, mc_msg *frames) {
    mc_error err;
    header first;
    mc_value train;
    if (frames->count > 1)
        return read_header(arena, *mc_msg_frames(frames), &first, &err) == MC_OK;
    return decode_map(arena, *mc_msg_frames(frames), &train, &err) == MC_OK && train.size &&
           mc_map_has_key(train.pairs[0].value, "metadata");
}

static mc_value list_choices_of_one_frame(mc_arena *arena, mc_bytes frame) {
    mc_value train;
    size_t count = 0;
    if (decode_map(arena, frame, &train, &(mc_error){0}))
        return mc_nil();
    for (uint32_t i = 0; i < train.size; i++)
        count += train.pairs[i].value.kind == MC_MAP ? train.pairs[i].value.size : 0;
    mc_value choices = mc_list(arena, count);
    for (const mc_pair *source = train.pairs; source < train.pairs + train.size; source++) {
        for (uint32_t i = 0; source->value.kind == MC_MAP && i < source->value.size; i++) {
            mc_pair field = source->value.pairs[i];
            if (is_array(field.value))
                mc_list_add(&choices,
                            mc_choice_value(arena, source->key, field.key, field.value.tensor));
        }
    }
    return choices;
}

static mc_value list_choices(mc_arena *arena, mc_msg *frames) {
    mc_error err;
    header *headers;
    mc_tensor layout;
    if (frames->count == 1)
        return list_choices_of_one_frame(arena, *mc_msg_frames(frames));
    if (read_headers(arena, frames, &headers, &err))
        return mc_nil();
    mc_value choices = mc_list(arena, frames->count / 2);
    for (const header *each = headers; each < headers + frames->count / 2; each++)
        if (each->is_array && read_header_layout(each, &layout, &err) == MC_OK)
            mc_list_add(&choices, mc_choice_value(arena, each->source, each->path, &layout));
    return choices;
}

/* ---- Writing version 2.2 ---- */

static mc_status write_array(mc_arena *arena, mc_value source, mc_value path,
                             const mc_tensor *tensor, mc_msg *out, mc_error *err) {
    if (!mc_dtype_numpy(tensor->dtype))
        return mc_fail(err, MC_UNSUPPORTED, "NumPy has no name for %s",
                       mc_dtype_name(tensor->dtype));
    mc_value map =
        MC_MAP_OF(mc_entry("source", source), mc_entry("content", mc_str("array")),
                  mc_entry("path", path), mc_entry("dtype", mc_str(mc_dtype_name(tensor->dtype))),
                  mc_entry("shape", mc_int_list(arena, tensor->shape, (size_t)tensor->ndim)));
    MC_TRY(mc_arena_check(arena, err));
    MC_TRY(mc_encode(map, MC_FRAMES_NEVER, out, err));
    return mc_msg_add(out, mc_bytes_ref(tensor->data), err);
}

/* `meta`'s times and train id go back into the metadata, and its tensors are further arrays. */
static mc_status write_message(const void *own_options, mc_arena *arena, mc_value x, mc_value meta,
                               mc_msg *out, mc_error *err) {
    const karabo_options *options = own_options;
    const char *pick = options->pick ? options->pick : "image.data";
    mc_value source = options->source ? mc_str(options->source) : mc_map_get(meta, "source");
    if (source.kind != MC_STR)
        source = mc_str("meshcast");

    mc_value metadata = mc_map(arena, (size_t)meta.size + 1);
    mc_value values = mc_map(arena, meta.size), arrays = mc_map(arena, meta.size);
    mc_map_add(&metadata, "source", source);
    for (uint32_t i = 0; i < meta.size; i++) {
        mc_pair pair = meta.pairs[i];
        if (mc_value_is(pair.key, "train_id"))
            mc_map_add(&metadata, "timestamp.tid", pair.value);
        else if (mc_value_is(pair.key, "timestamp") || mc_value_is(pair.key, "timestamp.sec") ||
                 mc_value_is(pair.key, "timestamp.frac"))
            mc_map_add_pair(&metadata, pair);
        else if (!mc_value_is(pair.key, "source") && !mc_value_is(pair.key, pick))
            mc_map_add_pair(pair.value.kind == MC_TENSOR ? &arrays : &values, pair);
    }
    MC_TRY(mc_arena_check(arena, err));

    mc_value first = MC_MAP_OF(mc_entry("source", source), mc_entry("content", mc_str("msgpack")),
                               mc_entry("metadata", metadata));
    MC_TRY(mc_encode(first, MC_FRAMES_NEVER, out, err));
    MC_TRY(mc_encode(values, MC_FRAMES_NEVER, out, err));
    MC_TRY(write_array(arena, source, mc_str(pick), x.tensor, out, err));
    for (const mc_pair *pair = arrays.pairs; pair < arrays.pairs + arrays.size; pair++)
        MC_TRY(write_array(arena, source, pair->key, pair->value.tensor, out, err));
    return MC_OK;
}

const mc_stream_format mc_karabo_format = {
    .name = "karabo",
    .help = "a train of the Karabo bridge, in version 2.2 or 1.0. Outputs write 2.2",
    .has_meta = true,
    .input_keys = input_keys,
    .output_keys = output_keys,
    .options_bytes = sizeof(karabo_options),
    .follow_input = follow_input,
    .has_topic = has_topic,
    .read = read_message,
    .write = write_message,
    .recognizes = recognizes,
    .list_choices = list_choices,
};
