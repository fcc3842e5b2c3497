/* The bounds check that runs before msgpack-c, which allocates for any size that it is told. */
#ifndef MC_CODEC_SCAN_H
#define MC_CODEC_SCAN_H

#include "codec/message.h"

typedef struct {
    size_t bytes, values;
    size_t text; /* room for every string, each with a terminator */
    bool at_depth_limit;
} mc_extent;

/* Measures the first msgpack value in `data`, allocating nothing. */
mc_status mc_scan(const uint8_t *data, size_t size, size_t max_values, mc_extent *out,
                  mc_error *err);

#endif
