/* The recipe of pyzmq's manual: a JSON header, then the array's bytes. imagezmq sends that, with
 * a `msg` in the header, and so does PSI's Array-1.0, with `type` in place of `dtype`. */
#include "broker/pipeline/formats/parts/fields.h"
#include "codec/msgpack/tensor_map.h"
#include "codec/value/json.h"

enum { MOST_HEADER_BYTES = 1 << 20 };

typedef struct {
    const char *msg; /* or NULL */
} pyzmq_options;

static const mc_config_key output_keys[] = {
    {.name = "msg",
     MC_TEXT_FIELD(pyzmq_options, msg),
     .help = "the header's `msg` if `meta` has none. An imagezmq hub needs one, the camera's name"},
    {0}};

/* The header's other fields, or nil if it has none. */
static mc_value meta_of(mc_arena *arena, mc_value header, const char *dtype_key) {
    if (header.kind != MC_MAP)
        return mc_nil();
    mc_value meta = mc_map(arena, header.size);
    for (uint32_t i = 0; i < header.size; i++) {
        mc_pair field = header.pairs[i];
        if (!mc_value_is(field.key, dtype_key) && !mc_value_is(field.key, "shape"))
            mc_map_add(&meta, field.key.bytes, field.value);
    }
    return meta.size ? meta : mc_nil();
}

static mc_status read_message(mc_format_reader *reader, mc_arena *arena, mc_stream_message *message,
                              mc_error *err) {
    (void)reader;
    const mc_bytes *frames = mc_msg_frames(&message->frames);
    mc_value header;
    if (frames[0].size > MOST_HEADER_BYTES)
        return mc_fail(err, MC_TOO_LARGE, "the JSON frame has more than %d bytes",
                       MOST_HEADER_BYTES);
    MC_TRY(mc_in_frame(0, mc_json_decode(arena, frames[0], &header, err), err));
    mc_value shape = mc_map_get(header, "shape");
    bool is_array_1_0 = mc_map_get(header, "dtype").kind == MC_NIL && shape.kind != MC_NIL;
    const char *dtype_key = is_array_1_0 ? "type" : "dtype";
    mc_value dtype = mc_map_get(header, dtype_key);
    message->meta = meta_of(arena, header, dtype_key);
    if (dtype.kind == MC_NIL && frames[1].size > 2 &&
        memcmp(frames[1].data, "\xff\xd8\xff", 3) == 0)
        return mc_fail(err, MC_BAD_REQUEST,
                       "the JSON frame has no dtype, and frame 1 is a JPEG; use format frames");
    if (is_array_1_0 && mc_value_is(mc_map_get(header, "endianness"), "big"))
        return mc_fail(err, MC_BAD_REQUEST, "the array is big-endian; convert to little-endian");
    if (dtype.kind == MC_NIL || shape.kind == MC_NIL)
        return mc_fail(err, MC_BAD_REQUEST, "the JSON frame has no %s",
                       dtype.kind == MC_NIL ? "dtype" : "shape");
    mc_value x =
        MC_MAP_OF(mc_entry("dtype", dtype), mc_entry("shape", shape), mc_entry("data", mc_int(1)));
    mc_frame_set frame_set = {.frames = frames, .count = message->frames.count};
    MC_TRY(mc_tensor_from_map(arena, &frame_set, &x, err));
    message->x = x;
    return MC_OK;
}

static bool recognizes(mc_arena *arena, mc_msg *frames) {
    return read_message(NULL, arena, &(mc_stream_message){.frames = *frames}, &(mc_error){0}) ==
           MC_OK;
}

static mc_status write_message(const void *own_options, mc_arena *arena, mc_value x, mc_value meta,
                               mc_msg *out, mc_error *err) {
    const pyzmq_options *options = own_options;
    const mc_tensor *tensor = x.tensor;
    mc_value shape = mc_int_list(arena, tensor->shape, (size_t)tensor->ndim);
    mc_value header = mc_map_with(arena, meta, "dtype", mc_str(mc_dtype_name(tensor->dtype)));
    header = mc_map_with(arena, header, "shape", shape);
    if (mc_value_is(mc_map_get(meta, "htype"), "array-1.0"))
        header = mc_map_with(arena, header, "type", mc_map_get(header, "dtype"));
    if (options->msg && mc_map_get(meta, "msg").kind == MC_NIL)
        header = mc_map_with(arena, header, "msg", mc_str(options->msg));
    MC_TRY(mc_arena_check(arena, err));
    mc_bytes text;
    if (mc_json_encode(header, &text, err)) {
        mc_error_prefix(err, "meta");
        return err->code;
    }
    MC_TRY(mc_msg_add(out, text, err));
    return mc_msg_add(out, mc_bytes_ref(tensor->data), err);
}

const mc_stream_format mc_pyzmq_format = {
    .name = "pyzmq",
    .help = "a JSON frame `{dtype, shape}` of at most 1 MiB, whose other fields are `meta`, then "
            "the bytes. Without `dtype`, `type` is read",
    .has_meta = true,
    .output_keys = output_keys,
    .options_bytes = sizeof(pyzmq_options),
    .frame_count = 2,
    .read = read_message,
    .write = write_message,
    .recognizes = recognizes,
};
