/* The stream of GNU Radio's ZeroMQ blocks with `pass_tags`: one frame, with a header and samples.
 *
 * The header gives the offset of the first item, so lost items show as a jump. With `block`, each
 * tag waits under the index of its sample until every block that has that sample has been cut. */
#include "broker/pipeline/formats/parts/fields.h"
#include "broker/pipeline/formats/parts/gnuradio_tags.h"
#include "broker/pipeline/formats/parts/samples.h"

#include <inttypes.h>
#include <stdlib.h>
#include <utlist.h>

enum { MOST_WAITING_BYTES = 4 << 20 };

typedef struct {
    mc_sample_options samples;
    int64_t vlen; /* values in an item */
} gnuradio_options;

typedef struct waiting_tag {
    struct waiting_tag *prev, *next;
    uint64_t index;
    mc_gnuradio_tag tag; /* it points at `pmts` */
    uint8_t pmts[];
} waiting_tag;

typedef struct {
    mc_sample_stream samples;
    bool has_started;
    uint64_t last_offset, next_offset; /* of the last message's first item, and of the one due */

    /* What turns an index, in items, into an offset: since the last gap, and before it. */
    uint64_t shift, shift_before_gap, gap_index;

    waiting_tag *tags; /* by index */
    size_t waiting_bytes;
} gnuradio_stream;

/* ---- Options ---- */

static mc_status check_vlen(mc_loader *in, const mc_yaml *node, void *section) {
    (void)node;
    const gnuradio_options *options = section;
    if (options->samples.block % options->vlen || options->samples.overlap % options->vlen)
        return mc_config_fault(in, "block and overlap count values, and must be multiples of vlen");
    return MC_OK;
}

static const mc_config_key input_keys[] = {
    MC_SAMPLE_KEYS,
    {.name = "vlen",
     MC_INT_FIELD(gnuradio_options, vlen),
     .min = 1,
     .max = INT32_MAX,
     .read = check_vlen,
     .default_text = "1",
     .help = "the sink's vector length: the values in each of the items that offsets count"},
    {0}};

static const mc_config_key output_keys[] = {
    {.name = "vlen",
     MC_INT_FIELD(gnuradio_options, vlen),
     .min = 1,
     .max = INT32_MAX,
     .default_text = "1",
     .help = "the source's vector length: the values in each of the items that offsets count"},
    {0}};

/* ---- Tags that wait for their block ---- */

static int compare_indices(const waiting_tag *a, const waiting_tag *b) {
    return (a->index > b->index) - (a->index < b->index);
}

static void drop_tags_before(gnuradio_stream *stream, uint64_t index) {
    while (stream->tags && stream->tags->index < index) {
        waiting_tag *first = stream->tags;
        DL_DELETE(stream->tags, first);
        stream->waiting_bytes -= sizeof *first + first->tag.pmts.size;
        free(first);
    }
}

/* Keeps all of the header's tags, or none. */
static mc_status keep_tags(gnuradio_stream *stream, const mc_gnuradio_header *header,
                           uint64_t items, uint64_t vlen, mc_error *err) {
    size_t bytes = 0;
    for (size_t i = 0; i < header->tag_count; i++)
        bytes += sizeof(waiting_tag) + header->tags[i].pmts.size;
    if (stream->waiting_bytes + bytes > MOST_WAITING_BYTES)
        return mc_fail(err, MC_TOO_LARGE, "one block's tags would take more than %d bytes",
                       MOST_WAITING_BYTES);
    waiting_tag *added = NULL, *each, *next;
    for (const mc_gnuradio_tag *tag = header->tags; tag < header->tags + header->tag_count; tag++) {
        if (!(each = malloc(sizeof *each + tag->pmts.size))) {
            DL_FOREACH_SAFE(added, each, next) {
                free(each);
            }
            return mc_fail_memory(err);
        }
        uint64_t item = mc_gnuradio_nearest_item(tag->offset, header->offset, items);
        *each = (waiting_tag){
            .index = stream->samples.fed + item * vlen,
            .tag = {.offset = tag->offset, .pmts = {.data = each->pmts, .size = tag->pmts.size}}};
        memcpy(each->pmts, tag->pmts.data, tag->pmts.size);
        DL_APPEND(added, each);
    }
    DL_SORT(added, compare_indices);
    DL_CONCAT(stream->tags, added);
    stream->waiting_bytes += bytes;
    return MC_OK;
}

/* ---- Reading ---- */

static mc_status set_meta(mc_arena *arena, uint64_t offset, const mc_gnuradio_tag *tags,
                          size_t count, mc_stream_message *message, mc_error *err) {
    mc_value list = mc_list(arena, count), tag;
    for (size_t i = 0; i < count; i++) {
        MC_TRY(mc_gnuradio_tag_value(arena, &tags[i], &tag, err));
        mc_list_add(&list, tag);
    }
    message->meta = mc_map(arena, 2);
    mc_map_add(&message->meta, "offset", mc_unsigned(offset));
    mc_map_add(&message->meta, "tags", list);
    return MC_OK;
}

/* An offset that does not rise is taken for a flowgraph that has started again. One that rises too
 * little shows items that are larger than the config says. Any jump breaks the stream. */
static mc_status follow_offset(mc_format_reader *reader, gnuradio_stream *stream, uint64_t offset,
                               uint64_t items, mc_error *err) {
    const gnuradio_options *options = reader->options;
    uint64_t last = stream->last_offset, due = stream->next_offset;
    bool has_jumped = stream->has_started && offset != due;
    stream->has_started = true;
    stream->last_offset = offset;
    stream->next_offset = offset + items;
    if (!has_jumped)
        return MC_OK;
    stream->samples.is_broken = true;
    if (offset > due)
        mc_count_missed(&reader->missed, offset - due);
    if (options->samples.block && offset > last && offset < due)
        return mc_fail(err, MC_BAD_REQUEST,
                       "the offset rose by %" PRIu64 " after %" PRIu64
                       " items; dtype and vlen must be the sink's",
                       offset - last, due - last);
    return MC_OK;
}

static mc_status keep_for_cutting(mc_format_reader *reader, gnuradio_stream *stream,
                                  const mc_gnuradio_header *header, mc_bytes samples,
                                  uint64_t items, mc_stream_message *message, mc_error *err) {
    const gnuradio_options *options = reader->options;
    uint64_t vlen = (uint64_t)options->vlen, fed = stream->samples.fed;
    if (keep_tags(stream, header, items, vlen, err)) {
        stream->samples.is_broken = true;
        return err->code;
    }
    if (items && (stream->samples.is_broken || fed == 0)) {
        stream->shift_before_gap = stream->shift;
        stream->shift = header->offset - fed / vlen;
        stream->gap_index = fed;
    }
    mc_cutter_feed(reader->state, &options->samples, &stream->samples, samples, message);
    return MC_OK;
}

static mc_status read_frame(mc_format_reader *reader, mc_arena *arena, mc_stream_message *message,
                            mc_error *err) {
    const gnuradio_options *options = reader->options;
    mc_dtype dtype = options->samples.unit.dtype;
    size_t item_bytes = (size_t)options->vlen * mc_dtype_bytes(dtype);
    mc_bytes frame = *mc_msg_frames(&message->frames);
    mc_gnuradio_header header;
    MC_TRY(mc_gnuradio_header_read(arena, frame, &header, err));
    if (!options->samples.block)
        MC_TRY(set_meta(arena, header.offset, header.tags, header.tag_count, message, err));
    mc_bytes samples = mc_bytes_part(frame, header.bytes, frame.size - header.bytes);
    if (mc_samples_check_size(dtype, samples, item_bytes, false, err))
        return mc_fail(err, MC_BAD_REQUEST, "%s after its tags", err->text);

    mc_sample_stream *found;
    MC_TRY(mc_cutter_stream(reader->state, &message->topic, sizeof(gnuradio_stream), &found, err));
    gnuradio_stream *stream = (gnuradio_stream *)found;
    uint64_t items = samples.size / item_bytes;
    MC_TRY(follow_offset(reader, stream, header.offset, items, err));
    if (!options->samples.block)
        return mc_samples_view(&options->samples, arena, samples, &message->x, err);
    return keep_for_cutting(reader, stream, &header, samples, items, message, err);
}

static mc_status read_message(mc_format_reader *reader, mc_arena *arena, mc_stream_message *message,
                              mc_error *err) {
    return mc_in_frame(0, read_frame(reader, arena, message, err), err);
}

static mc_status set_block_meta(const gnuradio_options *options, mc_block_span span,
                                mc_arena *arena, mc_stream_message *message, mc_error *err) {
    gnuradio_stream *stream = (gnuradio_stream *)span.stream;
    size_t count = 0;
    drop_tags_before(stream, span.start);
    for (const waiting_tag *each = stream->tags; each && each->index < span.end; each = each->next)
        count++;
    mc_gnuradio_tag *tags = mc_arena_alloc(arena, count + 1, sizeof *tags);
    MC_TRY(mc_arena_check(arena, err));
    const waiting_tag *each = stream->tags;
    for (size_t i = 0; i < count; i++, each = each->next)
        tags[i] = each->tag;
    uint64_t shift = span.start < stream->gap_index ? stream->shift_before_gap : stream->shift;
    MC_TRY(
        set_meta(arena, shift + span.start / (uint64_t)options->vlen, tags, count, message, err));
    drop_tags_before(stream, stream->samples.start);
    return MC_OK;
}

static mc_status read_kept(mc_format_reader *reader, bool ending, mc_arena *arena,
                           mc_stream_message *message, mc_error *err) {
    const gnuradio_options *options = reader->options;
    mc_block_span span;
    mc_status status =
        mc_cutter_next(reader->state, &options->samples, ending, arena, message, &span, err);
    if (span.stream)
        MC_TRY(set_block_meta(options, span, arena, message, err));
    return status;
}

static void clear_state(void *state) {
    mc_block_cutter *cutter = state;
    for (mc_topic_entry *entry = cutter->streams.first; entry; entry = entry->next)
        drop_tags_before((gnuradio_stream *)entry, UINT64_MAX);
    mc_cutter_clear(cutter);
}

static bool recognizes(mc_arena *arena, mc_msg *frames) {
    mc_gnuradio_header header;
    return mc_gnuradio_header_read(arena, *mc_msg_frames(frames), &header, &(mc_error){0}) == MC_OK;
}

/* ---- Writing ---- */

/* A flowgraph's source throws on a frame that ends inside an item. */
static mc_status write_message(const void *own_options, mc_arena *arena, mc_value x, mc_value meta,
                               mc_msg *out, mc_error *err) {
    const gnuradio_options *options = own_options;
    int64_t values = mc_tensor_count(x.tensor);
    if (values % options->vlen)
        return mc_fail(err, MC_UNSUPPORTED, "%s is not whole items of vlen %" PRId64,
                       mc_tensor_text(x.tensor).text, options->vlen);
    uint64_t offset = 0;
    mc_bytes frame;
    mc_value given = mc_map_get(meta, "offset");
    if ((given.kind != MC_NIL && mc_as_unsigned(given, "offset", &offset, err)) ||
        mc_gnuradio_frame_write(arena, offset, mc_map_get(meta, "tags"), x.tensor->data,
                                (uint64_t)(values / options->vlen), &frame, err)) {
        mc_error_prefix(err, "meta");
        return err->code;
    }
    return mc_msg_add(out, frame, err);
}

const mc_stream_format mc_gnuradio_format = {
    .name = "gnuradio",
    .help = "the items of a GNU Radio block with `pass_tags`, after a header that gives `meta`'s "
            "`offset` and `tags`",
    .has_meta = true,
    .own_sequence = "offset",
    .input_keys = input_keys,
    .output_keys = output_keys,
    .options_bytes = sizeof(gnuradio_options),
    .frame_count = 1,
    .read = read_message,
    .state_bytes = sizeof(mc_block_cutter),
    .clear_state = clear_state,
    .read_kept = read_kept,
    .write = write_message,
    .recognizes = recognizes,
};
