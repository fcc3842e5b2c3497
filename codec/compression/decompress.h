/* Arrays as detectors and HDF5 compress them. The caller says how large the array is, and no size
 * in the data is used before it has been checked against that and against the data's own end. */
#ifndef MC_CODEC_COMPRESSION_DECOMPRESS_H
#define MC_CODEC_COMPRESSION_DECOMPRESS_H

#include "codec/base/arena.h"

/* A header is the array's size (8 bytes) and a block's size (4), both in bytes. Each block is then
 * its compressed length (4) and a bare LZ4 block. All of these are big-endian. */
typedef enum {
    /* A header and blocks of shuffled bits. The last block holds what is left in whole groups of 8
     * elements, and the final 0 to 7 follow as they are. */
    MC_BSLZ4,
    /* A header and blocks, of which those that did not shrink are stored as they are. Or one bare
     * block, which may follow the array's size in 4 bytes of either order. */
    MC_LZ4,
    /* The array's own bytes. */
    MC_UNCOMPRESSED
} mc_compression;

typedef struct {
    mc_compression compression;
    const uint8_t *data;
    size_t size;
    size_t array_bytes, element_bytes;
} mc_compressed;

/* Refuses what its header and its length show to be wrong. Call it before allocating the array. */
mc_status mc_compressed_check(const mc_compressed *input, mc_error *err);

/* Fills all `array_bytes` of `to`, or fails: with MC_BAD_ARGUMENT, or for want of a block's worth
 * of memory. */
mc_status mc_decompress(const mc_compressed *input, uint8_t *to, mc_error *err);

/* Reverses the bytes of each element in place. `width` is 1, 2, 4 or 8. */
void mc_swap_bytes(uint8_t *data, size_t size, size_t width);

#endif
