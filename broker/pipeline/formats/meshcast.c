/* Our own format: a msgpack map {x, meta}, then the frames that its tensors name. */
#include "broker/pipeline/formats/format.h"
#include "codec/msgpack/packed.h"

static bool has_topic(mc_msg *frames) {
    return frames->count > 1 && !mc_starts_with_map(*mc_msg_frames(frames));
}

static mc_status decode(mc_arena *arena, mc_stream_message *message, mc_error *err) {
    mc_value map, fields[2];
    mc_status status =
        mc_decode(arena, mc_msg_frames(&message->frames), message->frames.count, &map, err);
    mc_value meta = mc_map_get(map, "meta");
    if (meta.kind == MC_MAP)
        message->meta = meta;
    MC_TRY(status);
    if (mc_map_get(map, "x").kind == MC_NIL)
        return mc_fail(err, MC_BAD_REQUEST, "format meshcast is a map {x, meta}, and this is %s%s",
                       mc_value_kind_name(map), map.kind == MC_MAP ? " without x" : "");
    MC_TRY(mc_map_pick(map, (const char *[]){"x", "meta"}, MC_COUNT(fields), "key", fields, err));
    message->x = fields[0];
    return meta.kind == MC_NIL ? MC_OK : mc_as_kind(meta, "meta", MC_MAP, err);
}

/* Several tensors may name one frame, and `errors` would copy it for each of those in `meta`. So
 * the size is checked again once they are known. */
static mc_status read_message(mc_format_reader *reader, mc_arena *arena, mc_stream_message *message,
                              mc_error *err) {
    mc_status status = decode(arena, message, err);
    if (message->frames.count == 1)
        return status;
    size_t bytes = mc_value_bytes(message->x) + mc_value_bytes(message->meta);
    if (bytes <= reader->message_bytes)
        return status;
    message->meta = mc_nil();
    return mc_fail(err, MC_TOO_LARGE,
                   "the message's tensors have %zu bytes; limits.message_bytes is %zu", bytes,
                   reader->message_bytes);
}

static bool recognizes(mc_arena *arena, mc_msg *frames) {
    return decode(arena, &(mc_stream_message){.frames = *frames}, &(mc_error){0}) == MC_OK;
}

static mc_status write_message(const void *options, mc_arena *arena, mc_value x, mc_value meta,
                               mc_msg *out, mc_error *err) {
    (void)options, (void)arena;
    if (meta.kind == MC_NIL)
        meta = mc_map_over(NULL, 0);
    return mc_encode(MC_MAP_OF(mc_entry("x", x), mc_entry("meta", meta)), MC_FRAMES_ALWAYS, out,
                     err);
}

const mc_stream_format mc_meshcast_format = {
    .name = "meshcast",
    .help = "a msgpack map `{x, meta}`, then the frames that its tensors name, counting the map as "
            "frame 0. Outputs put every tensor's data in a frame",
    .has_meta = true,
    .carries_any_value = true,
    .carries_meta_alone = true,
    .has_topic = has_topic,
    .read = read_message,
    .write = write_message,
    .recognizes = recognizes,
};
