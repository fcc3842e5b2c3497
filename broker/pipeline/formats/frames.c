/* Any message, as the list of its frames. A worker's own op then makes sense of them. */
#include "broker/pipeline/formats/parts/fields.h"

/* Nothing tells a topic from any other frame, so it stays in the list. */
static bool has_topic(mc_msg *frames) {
    (void)frames;
    return false;
}

static mc_status read_message(mc_format_reader *reader, mc_arena *arena, mc_stream_message *message,
                              mc_error *err) {
    (void)reader;
    const mc_bytes *frames = mc_msg_frames(&message->frames);
    mc_value list = mc_list(arena, message->frames.count);
    for (uint32_t i = 0; i < message->frames.count; i++) {
        if (frames[i].size > UINT32_MAX)
            return mc_fail(err, MC_TOO_LARGE, "frame %u has 4 GiB or more", i);
        mc_list_add(&list, frames[i].size ? mc_bin(frames[i].data, frames[i].size) : mc_bin("", 0));
    }
    message->x = list;
    return MC_OK;
}

static mc_status write_frame(mc_value item, mc_msg *out, mc_error *err) {
    mc_bytes copy;
    if (item.kind == MC_TENSOR && item.tensor->scaling)
        return mc_fail(err, MC_UNSUPPORTED, "format frames would lose a tensor's scales");
    if (item.kind == MC_TENSOR)
        return mc_msg_add(out, mc_bytes_ref(item.tensor->data), err);
    if (item.kind != MC_BIN && item.kind != MC_STR)
        return mc_fail(err, MC_UNSUPPORTED, "a frame is bytes, text or a tensor, and this is %s",
                       mc_value_kind_name(item));
    if (!mc_bytes_copy(item.bytes, item.size, &copy))
        return mc_fail_memory(err);
    return mc_msg_add(out, copy, err);
}

static mc_status write_message(const void *options, mc_arena *arena, mc_value x, mc_value meta,
                               mc_msg *out, mc_error *err) {
    (void)options, (void)arena, (void)meta;
    if (x.kind != MC_LIST)
        return mc_fail(err, MC_UNSUPPORTED, "format frames carries a list, and the result is %s",
                       mc_value_kind_name(x));
    if (x.size == 0 || x.size > MC_MAX_FRAMES)
        return mc_fail(err, MC_UNSUPPORTED, "a message has 1 to %d frames, and the result has %u",
                       MC_MAX_FRAMES, x.size);
    for (uint32_t i = 0; i < x.size; i++)
        MC_TRY(mc_in_frame(i, write_frame(x.items[i], out, err), err));
    return MC_OK;
}

const mc_stream_format mc_frames_format = {
    .name = "frames",
    .help = "anything: `x` is the list of all its frames as bytes, a topic among them. It has no "
            "`meta`",
    .carries_lists = true,
    .has_topic = has_topic,
    .read = read_message,
    .write = write_message,
};
