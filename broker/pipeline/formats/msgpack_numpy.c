/* One array as the msgpack-numpy library packs it. mc_decode reads that form as a tensor. */
#include "broker/pipeline/formats/format.h"

static mc_status read_message(mc_format_reader *reader, mc_arena *arena, mc_stream_message *message,
                              mc_error *err) {
    (void)reader;
    MC_TRY(mc_decode(arena, mc_msg_frames(&message->frames), 1, &message->x, err));
    return mc_as_kind(message->x, "a msgpack-numpy message", MC_TENSOR, err);
}

static bool recognizes(mc_arena *arena, mc_msg *frames) {
    return read_message(NULL, arena, &(mc_stream_message){.frames = *frames}, &(mc_error){0}) ==
           MC_OK;
}

/* The library looks for keys that are bytes. */
static mc_pair field(const char *key, mc_value value) {
    return (mc_pair){.key = mc_bin(key, strlen(key)), .value = value};
}

static mc_status write_message(const void *options, mc_arena *arena, mc_value x, mc_value meta,
                               mc_msg *out, mc_error *err) {
    (void)options, (void)meta;
    const mc_tensor *tensor = x.tensor;
    const char *type = mc_dtype_numpy(tensor->dtype);
    if (!type)
        return mc_fail(err, MC_UNSUPPORTED, "NumPy has no name for %s",
                       mc_dtype_name(tensor->dtype));
    mc_value map = MC_MAP_OF(
        field("nd", mc_bool(true)), field("type", mc_str(type)), field("kind", mc_bin("", 0)),
        field("shape", mc_int_list(arena, tensor->shape, (size_t)tensor->ndim)),
        field("data", mc_bin(tensor->data.data, tensor->data.size)));
    MC_TRY(mc_arena_check(arena, err));
    return mc_encode(map, MC_FRAMES_NEVER, out, err);
}

const mc_stream_format mc_msgpack_numpy_format = {
    .name = "msgpack-numpy",
    .help = "one array in that library's form. It has no `meta`",
    .frame_count = 1,
    .read = read_message,
    .write = write_message,
    .recognizes = recognizes,
};
