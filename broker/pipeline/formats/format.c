/* The rules that hold for every format. */
#include "broker/pipeline/formats/format.h"

#include <stdlib.h>

mc_status mc_format_reader_open(mc_format_reader *reader, const mc_socket_config *socket,
                                size_t message_bytes, mc_error *err) {
    const mc_stream_format *format = socket->format;
    assert((format->frame_count != 0) != (format->has_topic != NULL));
    *reader = (mc_format_reader){
        .format = format, .options = socket->format_options, .message_bytes = message_bytes};
    if (format->state_bytes == 0)
        return MC_OK;
    reader->state = calloc(1, format->state_bytes);
    return reader->state ? MC_OK : mc_fail_memory(err);
}

void mc_format_reader_close(mc_format_reader *reader) {
    if (reader->state && reader->format->clear_state)
        reader->format->clear_state(reader->state);
    free(reader->state);
    *reader = (mc_format_reader){0};
}

static bool has_topic(const mc_stream_format *format, mc_msg *frames) {
    return format->has_topic ? format->has_topic(frames) : frames->count > format->frame_count;
}

mc_format_guess_result mc_format_guess(mc_arena *arena, mc_msg *frames) {
    assert(frames->count > 0);
    for (size_t i = 0; i < mc_stream_format_count; i++) {
        const mc_stream_format *format = mc_stream_formats[i];
        uint32_t skipped = has_topic(format, frames) ? 1 : 0;
        mc_msg rest = {.count = frames->count - skipped, .many = mc_msg_frames(frames) + skipped};
        if (!format->recognizes || (format->frame_count && rest.count != format->frame_count) ||
            !format->recognizes(arena, &rest))
            continue;
        return (mc_format_guess_result){
            .format = format,
            .has_topic = skipped,
            .choices = format->list_choices ? format->list_choices(arena, &rest) : mc_nil()};
    }
    return (mc_format_guess_result){.format =
                                        frames->count == 1 ? &mc_raw_format : &mc_frames_format};
}

static void split_off_topic(const mc_stream_format *format, mc_stream_message *message) {
    mc_msg *all = &message->frames;
    if (!has_topic(format, all))
        return;
    assert(all->count > 1);
    mc_bytes *frames = mc_msg_frames(all);
    message->topic = (mc_msg){.count = 1, .few = {frames[0]}};
    all->count--;
    memmove(frames, frames + 1, all->count * sizeof *frames);
}

static mc_status check_and_read(mc_format_reader *reader, mc_arena *arena,
                                mc_stream_message *message, mc_error *err) {
    const mc_stream_format *format = reader->format;
    size_t bytes = mc_msg_bytes(&message->frames);
    split_off_topic(format, message);
    if (bytes > reader->message_bytes)
        return mc_fail(err, MC_TOO_LARGE, "the message has %zu bytes; limits.message_bytes is %zu",
                       bytes, reader->message_bytes);
    if (format->frame_count && message->frames.count != format->frame_count)
        return mc_fail(err, MC_BAD_REQUEST,
                       "format %s has %u frames after any topic, and this has %u", format->name,
                       format->frame_count, message->frames.count);
    MC_TRY(format->read(reader, arena, message, err));
    return mc_arena_check(arena, err);
}

mc_status mc_format_read(mc_format_reader *reader, mc_arena *arena, mc_stream_message *message,
                         mc_error *err) {
    mc_status status = check_and_read(reader, arena, message, err);
    if (status && reader->format->note_refusal)
        reader->format->note_refusal(reader, &message->topic);
    return status;
}

mc_status mc_format_read_kept(mc_format_reader *reader, bool ending, mc_arena *arena,
                              mc_stream_message *message, mc_error *err) {
    if (!reader->format->read_kept)
        return MC_OK;
    MC_TRY(reader->format->read_kept(reader, ending, arena, message, err));
    return mc_arena_check(arena, err);
}

mc_status mc_format_write(const mc_socket_config *socket, mc_arena *arena, mc_value x,
                          mc_value meta, mc_msg *out, mc_error *err) {
    const mc_stream_format *format = socket->format;
    bool takes_one_tensor = !format->carries_any_value && !format->carries_lists;
    if (takes_one_tensor && x.kind != MC_TENSOR)
        return mc_fail(err, MC_UNSUPPORTED, "format %s carries one tensor, and the result is %s",
                       format->name, mc_value_kind_name(x));
    if (takes_one_tensor && x.tensor->scaling)
        return mc_fail(err, MC_UNSUPPORTED,
                       "format %s would lose the result's scales; use format meshcast",
                       format->name);
    return format->write(socket->format_options, arena, x, meta, out, err);
}
