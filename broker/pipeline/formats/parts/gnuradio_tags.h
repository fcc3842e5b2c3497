/* The header that GNU Radio's ZeroMQ blocks put before the samples when `pass_tags` is on.
 *
 * A tag is read as a map {offset, key, value, source} of plain values. GNU Radio has more types
 * than that, so a tag that would not be written back the same also has `pmt`: its bytes in hex. */
#ifndef MC_BROKER_PIPELINE_FORMATS_PARTS_GNURADIO_TAGS_H
#define MC_BROKER_PIPELINE_FORMATS_PARTS_GNURADIO_TAGS_H

#include "codec/value/value.h"

enum { MC_MOST_GNURADIO_TAGS = 1 << 16 };

typedef struct {
    uint64_t offset;
    mc_bytes pmts; /* its key, value and source as they were sent */
} mc_gnuradio_tag;

typedef struct {
    uint64_t offset; /* of the first item */
    mc_gnuradio_tag *tags;
    size_t tag_count;
    size_t bytes;
} mc_gnuradio_header;

/* Whether the frame starts with the header's three fixed bytes. Samples may, by chance. */
bool mc_gnuradio_has_magic(mc_bytes frame);

/* The tags borrow from the frame. */
mc_status mc_gnuradio_header_read(mc_arena *arena, mc_bytes frame, mc_gnuradio_header *out,
                                  mc_error *err);

/* Of `items` items from offset `first`, the index of the one that is nearest to a tag's offset. */
static inline uint64_t mc_gnuradio_nearest_item(uint64_t offset, uint64_t first, uint64_t items) {
    if (offset <= first || items == 0)
        return 0;
    return offset - first < items ? offset - first : items - 1;
}

/* The map for a tag that a header has given. It borrows nothing. */
mc_status mc_gnuradio_tag_value(mc_arena *arena, const mc_gnuradio_tag *tag, mc_value *out,
                                mc_error *err);

/* Gives one reference to a frame with a header and then `items` items, which are `samples`. `tags`
 * is nil or a list of such maps. One that lies outside the items moves to the nearest of them, as a
 * flowgraph would ignore it. */
mc_status mc_gnuradio_frame_write(mc_arena *arena, uint64_t offset, mc_value tags, mc_bytes samples,
                                  uint64_t items, mc_bytes *out, mc_error *err);

#endif
