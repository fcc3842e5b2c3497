/* A block that lies inside one frame is a view of it. One that crosses frames is copied into its
 * topic's partial block, which the next frame of that topic goes on filling. After a gap the
 * partial block is passed on first, as a tail, so no block has samples from both sides. */
#include "broker/pipeline/formats/parts/samples.h"

#include "codec/value/typed.h"

#include <inttypes.h>

/* ---- Options ---- */

const char *const mc_tail_names[] = {
    [MC_TAIL_SHORT] = "short", [MC_TAIL_PAD] = "pad", [MC_TAIL_ERROR] = "error", NULL};

mc_status mc_read_sample_dtype(mc_loader *in, const mc_yaml *node, void *section) {
    mc_sample_options *options = section;
    if (!node)
        return mc_config_fault(in, "format raw needs the dtype of its items, as does gnuradio");
    return mc_as_dtype(mc_config_at(in, node), "dtype", &options->unit.dtype, in->err);
}

mc_status mc_read_sample_shape(mc_loader *in, const mc_yaml *node, void *section) {
    mc_sample_options *options = section;
    int64_t sizes[MC_TENSOR_DIMS];
    int32_t ndim;
    mc_value shape = mc_typed_numbers(in->arena, mc_config_at(in, node));
    MC_TRY(mc_as_ints(shape, "shape", MC_TENSOR_DIMS, sizes, &ndim, in->err));
    options->open_axis = -1;
    for (int32_t i = 0; i < ndim; i++) {
        if (sizes[i] == -1 && options->open_axis < 0) {
            options->open_axis = i;
            sizes[i] = 1;
        }
        if (sizes[i] < 1)
            return mc_config_fault(in,
                                   "the sizes in shape are positive, but for one that may be -1");
    }
    return mc_tensor_init(&options->unit, options->unit.dtype, ndim, sizes, in->err);
}

mc_status mc_read_sample_block(mc_loader *in, const mc_yaml *node, void *section) {
    mc_sample_options *options = section;
    mc_dtype dtype = options->unit.dtype;
    int64_t most = in->config->limits.message_bytes / (int64_t)mc_dtype_bytes(dtype);
    MC_TRY(mc_config_int(in, node, "block", 1, most, &options->block));
    int64_t unit_items = mc_tensor_count(&options->unit);
    bool is_open = options->open_axis >= 0;
    if (is_open ? options->block % unit_items != 0 : options->block != unit_items)
        return mc_config_fault(in, "block counts %s values, and shape needs %s%" PRId64 " of them",
                               mc_dtype_name(dtype), is_open ? "a multiple of " : "", unit_items);
    return MC_OK;
}

mc_status mc_check_sample_overlap(mc_loader *in, const mc_yaml *node, void *section) {
    (void)node;
    const mc_sample_options *options = section;
    if (options->overlap >= options->block)
        return mc_config_fault(in, "overlap must be less than block, which is %" PRId64,
                               options->block);
    int64_t row = mc_tensor_count(&options->unit);
    if (options->open_axis == 0 && options->overlap % row)
        return mc_config_fault(in, "overlap must be whole rows of shape: a multiple of %" PRId64,
                               row);
    return MC_OK;
}

/* ---- Whole frames ---- */

mc_status mc_samples_check_size(mc_dtype dtype, mc_bytes samples, size_t unit_bytes, bool exactly,
                                mc_error *err) {
    if (exactly ? samples.size == unit_bytes : samples.size % unit_bytes == 0)
        return MC_OK;
    return mc_fail(err, MC_BAD_REQUEST, "expected %s%zu bytes of %s, and the frame has %zu",
                   exactly ? "" : "a multiple of ", unit_bytes, mc_dtype_name(dtype), samples.size);
}

mc_status mc_samples_view(const mc_sample_options *options, mc_arena *arena, mc_bytes samples,
                          mc_value *out, mc_error *err) {
    mc_tensor tensor = options->unit;
    size_t unit_bytes = (size_t)mc_tensor_count(&tensor) * mc_dtype_bytes(tensor.dtype);
    bool is_open = options->open_axis >= 0;
    MC_TRY(mc_samples_check_size(tensor.dtype, samples, unit_bytes, !is_open, err));
    tensor.data = samples;
    if (is_open)
        tensor.shape[options->open_axis] = (int64_t)(samples.size / unit_bytes);
    *out = mc_tensor_value(arena, &tensor);
    return MC_OK;
}

/* ---- Re-cutting ---- */

static size_t bytes_of(const mc_sample_options *options, int64_t values) {
    return (size_t)values * mc_dtype_bytes(options->unit.dtype);
}

mc_status mc_cutter_stream(mc_block_cutter *cutter, mc_msg *topic, size_t stream_bytes,
                           mc_sample_stream **out, mc_error *err) {
    mc_topic_entry *entry;
    assert(stream_bytes >= sizeof **out);
    MC_TRY(mc_topic_table_find(&cutter->streams, topic, stream_bytes, &entry, err));
    *out = (mc_sample_stream *)entry;
    return MC_OK;
}

void mc_cutter_feed(mc_block_cutter *cutter, const mc_sample_options *options,
                    mc_sample_stream *stream, mc_bytes samples, mc_stream_message *message) {
    assert(cutter->uncut.size == 0 && samples.size % bytes_of(options, 1) == 0);
    cutter->continued = stream;
    stream->fed += samples.size / bytes_of(options, 1);
    if (samples.size)
        cutter->uncut = mc_bytes_ref(samples);
    mc_msg_clear(&message->topic);
    mc_msg_clear(&message->frames);
}

static void pass_over(mc_block_cutter *cutter, size_t bytes) {
    cutter->uncut = mc_bytes_part(cutter->uncut, bytes, cutter->uncut.size - bytes);
    if (cutter->uncut.size == 0)
        mc_bytes_unref(&cutter->uncut);
}

static mc_bytes take_partial(mc_sample_stream *stream) {
    mc_bytes block = stream->partial;
    block.size = stream->filled;
    stream->partial = (mc_bytes){0};
    stream->filled = 0;
    return block;
}

/* Takes the block's reference. */
static mc_status emit(const mc_sample_options *options, mc_sample_stream *stream, mc_bytes block,
                      mc_arena *arena, mc_stream_message *message, mc_error *err) {
    MC_TRY(mc_msg_add(&message->frames, block, err));
    MC_TRY(mc_msg_share(&stream->entry.topic, &message->topic, err));
    return mc_samples_view(options, arena, block, &message->x, err);
}

/* Passes on what the partial block has, unless an earlier block had all of that. */
static mc_status end_run(const mc_sample_options *options, mc_sample_stream *stream,
                         const char *ending, mc_arena *arena, mc_stream_message *message,
                         mc_block_span *span, mc_error *err) {
    uint64_t start = stream->start, values = stream->filled / bytes_of(options, 1);
    bool has_news = stream->filled > stream->repeated;
    stream->start += values;
    stream->repeated = 0;
    if (has_news && options->tail == MC_TAIL_PAD) {
        memset(stream->partial.data + stream->filled, 0, stream->partial.size - stream->filled);
        stream->filled = stream->partial.size;
    }
    mc_bytes block = take_partial(stream);
    if (!has_news) {
        mc_bytes_unref(&block);
        return MC_OK;
    }
    *span = (mc_block_span){.stream = stream, .start = start, .end = start + values};
    mc_status status = emit(options, stream, block, arena, message, err);
    if (status == MC_OK && options->tail == MC_TAIL_ERROR)
        status = mc_fail(err, MC_BAD_REQUEST, "`tail: short` or `pad` would pass them on");
    if (status)
        mc_error_prefix(err, "the stream %s %" PRIu64 " items into a block of %" PRId64, ending,
                        values, options->block);
    return status;
}

/* The rest of the frame goes to `errors`, and the stream starts anew after it. */
static mc_status lose_uncut(mc_block_cutter *cutter, mc_stream_message *message, mc_error *err) {
    mc_sample_stream *stream = cutter->continued;
    mc_bytes_unref(&stream->partial);
    stream->filled = stream->repeated = 0;
    stream->start = stream->fed;
    mc_bytes rest = cutter->uncut;
    cutter->uncut = (mc_bytes){0};
    MC_TRY(mc_msg_add(&message->frames, rest, err));
    return mc_fail_memory(err);
}

/* Leaves the message empty if `uncut` ends before the block is full. */
static mc_status cut_block(mc_block_cutter *cutter, const mc_sample_options *options,
                           mc_arena *arena, mc_stream_message *message, mc_block_span *span,
                           mc_error *err) {
    mc_sample_stream *stream = cutter->continued;
    size_t block_bytes = bytes_of(options, options->block);
    size_t overlap_bytes = bytes_of(options, options->overlap);
    assert(stream->filled < block_bytes);
    size_t wanted = block_bytes - stream->filled;
    size_t taken = wanted < cutter->uncut.size ? wanted : cutter->uncut.size;

    /* The overlap is read from the frame again if it lies there, and is copied otherwise. */
    bool rereads = taken >= overlap_bytes;
    mc_bytes block, next = {0};
    if (taken == block_bytes) {
        block = mc_bytes_ref(mc_bytes_part(cutter->uncut, 0, taken));
    } else {
        if ((!stream->partial.size && !mc_bytes_alloc(block_bytes, &stream->partial)) ||
            (taken == wanted && !rereads && !mc_bytes_alloc(block_bytes, &next)))
            return lose_uncut(cutter, message, err);
        memcpy(stream->partial.data + stream->filled, cutter->uncut.data, taken);
        stream->filled += taken;
        if (taken < wanted) {
            pass_over(cutter, taken);
            return MC_OK;
        }
        block = take_partial(stream);
    }
    if (next.data) {
        memcpy(next.data, block.data + block_bytes - overlap_bytes, overlap_bytes);
        stream->partial = next;
        stream->filled = overlap_bytes;
    }
    pass_over(cutter, rereads ? taken - overlap_bytes : taken);

    *span = (mc_block_span){
        .stream = stream, .start = stream->start, .end = stream->start + (uint64_t)options->block};
    stream->start += (uint64_t)(options->block - options->overlap);
    stream->repeated = overlap_bytes;
    return emit(options, stream, block, arena, message, err);
}

mc_status mc_cutter_next(mc_block_cutter *cutter, const mc_sample_options *options, bool ending,
                         mc_arena *arena, mc_stream_message *message, mc_block_span *span,
                         mc_error *err) {
    *span = (mc_block_span){0};
    if (cutter->uncut.size && cutter->continued->is_broken) {
        cutter->continued->is_broken = false;
        MC_TRY(end_run(options, cutter->continued, "has a gap", arena, message, span, err));
    }
    if (cutter->uncut.size && !span->stream)
        MC_TRY(cut_block(cutter, options, arena, message, span, err));
    for (mc_topic_entry *entry = cutter->streams.first; ending && entry && !span->stream;
         entry = entry->next)
        MC_TRY(end_run(options, (mc_sample_stream *)entry, "ended", arena, message, span, err));
    return MC_OK;
}

void mc_cutter_clear(mc_block_cutter *cutter) {
    for (mc_topic_entry *entry = cutter->streams.first; entry; entry = entry->next)
        mc_bytes_unref(&((mc_sample_stream *)entry)->partial);
    mc_topic_table_clear(&cutter->streams);
    mc_bytes_unref(&cutter->uncut);
}
