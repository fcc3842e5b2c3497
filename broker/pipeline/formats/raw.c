/* Bare items, whose dtype and shape the config gives. */
#include "broker/pipeline/formats/parts/gnuradio_tags.h"
#include "broker/pipeline/formats/parts/samples.h"

static const mc_config_key input_keys[] = {MC_SAMPLE_KEYS, {0}};

/* They would otherwise pass as samples. */
static mc_status refuse_tags(mc_arena *arena, mc_bytes frame, mc_error *err) {
    mc_gnuradio_header header;
    if (!mc_gnuradio_has_magic(frame) || mc_gnuradio_header_read(arena, frame, &header, err))
        return MC_OK;
    return mc_fail(err, MC_BAD_REQUEST,
                   "the frame's first %zu bytes are GNU Radio's tags, so use format gnuradio",
                   header.bytes);
}

static mc_status suspect_tags(mc_bytes frame, mc_status status, mc_error *err) {
    if (status == MC_OK || !mc_gnuradio_has_magic(frame))
        return status;
    return mc_fail(err, status, "%s; it starts like GNU Radio's tags, so use format gnuradio",
                   err->text);
}

/* A frame that ends inside an item is refused whole, or all later items would be shifted. */
static mc_status keep_for_cutting(mc_format_reader *reader, mc_stream_message *message,
                                  mc_error *err) {
    const mc_sample_options *options = reader->options;
    mc_dtype dtype = options->unit.dtype;
    mc_bytes frame = *mc_msg_frames(&message->frames);
    mc_sample_stream *stream;
    MC_TRY(suspect_tags(
        frame, mc_samples_check_size(dtype, frame, mc_dtype_bytes(dtype), false, err), err));
    MC_TRY(mc_cutter_stream(reader->state, &message->topic, sizeof *stream, &stream, err));
    mc_cutter_feed(reader->state, options, stream, frame, message);
    return MC_OK;
}

static mc_status read_message(mc_format_reader *reader, mc_arena *arena, mc_stream_message *message,
                              mc_error *err) {
    const mc_sample_options *options = reader->options;
    mc_bytes frame = *mc_msg_frames(&message->frames);
    MC_TRY(refuse_tags(arena, frame, err));
    if (options->block)
        return keep_for_cutting(reader, message, err);
    return suspect_tags(frame, mc_samples_view(options, arena, frame, &message->x, err), err);
}

/* It leaves a gap in the samples. */
static void note_refusal(mc_format_reader *reader, mc_msg *topic) {
    mc_block_cutter *cutter = reader->state;
    mc_sample_stream *stream = (mc_sample_stream *)mc_topic_table_get(&cutter->streams, topic);
    if (stream)
        stream->is_broken = true;
}

static mc_status read_kept(mc_format_reader *reader, bool ending, mc_arena *arena,
                           mc_stream_message *message, mc_error *err) {
    mc_block_span span;
    return mc_cutter_next(reader->state, reader->options, ending, arena, message, &span, err);
}

static void clear_state(void *state) {
    mc_cutter_clear(state);
}

static mc_status write_message(const void *options, mc_arena *arena, mc_value x, mc_value meta,
                               mc_msg *out, mc_error *err) {
    (void)options, (void)arena, (void)meta;
    return mc_msg_add(out, mc_bytes_ref(x.tensor->data), err);
}

const mc_stream_format mc_raw_format = {
    .name = "raw",
    .help = "bare items. It has no `meta`",
    .input_keys = input_keys,
    .options_bytes = sizeof(mc_sample_options),
    .frame_count = 1,
    .read = read_message,
    .state_bytes = sizeof(mc_block_cutter),
    .clear_state = clear_state,
    .read_kept = read_kept,
    .note_refusal = note_refusal,
    .write = write_message,
};
