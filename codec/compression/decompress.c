#include "codec/compression/decompress.h"

#include "codec/compression/bitshuffle.h"

#include <assert.h>
#include <inttypes.h>
#include <limits.h>
#include <lz4.h>
#include <stdlib.h>
#include <string.h>

enum {
    HEADER_BYTES = 12,
    LENGTH_BYTES = 4,
    GROUP = 8,        /* elements that are shuffled together */
    MOST_GROWTH = 255 /* each further byte of a match's length stands for so many */
};

/* What is still to be read. */
typedef struct {
    const uint8_t *at;
    size_t left;
    size_t block; /* counts from 1, for messages */
} reader;

static uint64_t big_endian(const uint8_t *at, size_t bytes) {
    uint64_t number = 0;
    for (size_t i = 0; i < bytes; i++)
        number = number << 8 | at[i];
    return number;
}

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

static size_t block_bytes(const mc_compressed *input) {
    return big_endian(input->data + 8, 4);
}

/* No bare block starts with a zero byte, as its first match would have nothing to repeat, and no
 * size before one is zero, unless the array is empty. */
static bool has_header(const mc_compressed *input) {
    if (input->compression == MC_BSLZ4)
        return true;
    return input->size >= HEADER_BYTES &&
           (big_endian(input->data, 4) == 0 || big_endian(input->data, 8) == input->array_bytes);
}

static mc_status check_header(const mc_compressed *input, mc_error *err) {
    if (input->size < HEADER_BYTES)
        return mc_fail(err, MC_BAD_ARGUMENT, "it has %zu bytes, and its header alone takes %d",
                       input->size, HEADER_BYTES);
    uint64_t declared = big_endian(input->data, 8);
    if (declared != input->array_bytes)
        return mc_fail(err, MC_BAD_ARGUMENT,
                       "its header gives %" PRIu64 " bytes, but dtype and shape give %zu", declared,
                       input->array_bytes);
    size_t block = block_bytes(input);
    if (declared && block == 0)
        return mc_fail(err, MC_BAD_ARGUMENT, "its header gives blocks of 0 bytes");
    if (input->compression == MC_BSLZ4 && block % (GROUP * input->element_bytes))
        return mc_fail(err, MC_BAD_ARGUMENT,
                       "its blocks of %zu bytes are not whole groups of %d elements of %zu", block,
                       GROUP, input->element_bytes);
    return MC_OK;
}

mc_status mc_compressed_check(const mc_compressed *input, mc_error *err) {
    assert(input->element_bytes && input->array_bytes % input->element_bytes == 0);
    if (input->compression == MC_UNCOMPRESSED && input->size != input->array_bytes)
        return mc_fail(err, MC_BAD_ARGUMENT, "it has %zu bytes, but dtype and shape give %zu",
                       input->size, input->array_bytes);
    if (input->compression == MC_UNCOMPRESSED)
        return MC_OK;
    if (has_header(input))
        MC_TRY(check_header(input, err));
    if (input->size == 0 || input->array_bytes / MOST_GROWTH > input->size)
        return mc_fail(err, MC_BAD_ARGUMENT, "its %zu bytes are too few to give %zu", input->size,
                       input->array_bytes);
    return MC_OK;
}

/* Whether that bare block gives exactly `size` bytes. */
static bool expand(const uint8_t *from, size_t length, uint8_t *to, size_t size) {
    return length <= INT_MAX && size <= LZ4_MAX_INPUT_SIZE &&
           LZ4_decompress_safe((const char *)from, (char *)to, (int)length, (int)size) == (int)size;
}

static const uint8_t *take(reader *from, size_t bytes) {
    assert(bytes <= from->left);
    from->at += bytes;
    from->left -= bytes;
    return from->at - bytes;
}

static mc_status read_block(reader *from, bool may_be_stored, uint8_t *to, size_t size,
                            mc_error *err) {
    from->block++;
    if (from->left < LENGTH_BYTES)
        return mc_fail(err, MC_BAD_ARGUMENT, "it ends before block %zu", from->block);
    size_t length = big_endian(take(from, LENGTH_BYTES), LENGTH_BYTES);
    if (length > from->left)
        return mc_fail(err, MC_BAD_ARGUMENT, "block %zu has %zu bytes, but only %zu are left",
                       from->block, length, from->left);
    const uint8_t *block = take(from, length);
    if (may_be_stored && length == size)
        memcpy(to, block, size);
    else if (!expand(block, length, to, size))
        return mc_fail(err, MC_BAD_ARGUMENT, "block %zu is not LZ4 that gives %zu bytes",
                       from->block, size);
    return MC_OK;
}

/* Fills `size` bytes. With `shuffled`, which has room for a block, their bits are put in order. */
static mc_status read_blocks(const mc_compressed *input, reader *from, uint8_t *shuffled,
                             uint8_t *to, size_t size, mc_error *err) {
    size_t width = input->element_bytes;
    for (size_t done = 0, step; done < size; done += step) {
        step = least(block_bytes(input), size - done);
        MC_TRY(read_block(from, !shuffled, shuffled ? shuffled : to + done, step, err));
        if (shuffled)
            mc_bit_unshuffle(shuffled, step / width, width, to + done);
    }
    return MC_OK;
}

static mc_status read_framed(const mc_compressed *input, uint8_t *to, mc_error *err) {
    reader from = {.at = input->data + HEADER_BYTES, .left = input->size - HEADER_BYTES};
    bool is_shuffled = input->compression == MC_BSLZ4;
    size_t tail = is_shuffled ? input->array_bytes % (GROUP * input->element_bytes) : 0;
    size_t in_blocks = input->array_bytes - tail;
    uint8_t *shuffled = NULL;
    if (is_shuffled && in_blocks) {
        shuffled = malloc(least(block_bytes(input), in_blocks));
        if (!shuffled)
            return mc_fail_memory(err);
    }
    mc_status status = read_blocks(input, &from, shuffled, to, in_blocks, err);
    free(shuffled);
    MC_TRY(status);
    if (from.left != tail)
        return mc_fail(err, MC_BAD_ARGUMENT, "%zu bytes follow its blocks, and %zu should",
                       from.left, tail);
    if (tail)
        memcpy(to + in_blocks, from.at, tail);
    return MC_OK;
}

static bool starts_with_size(const mc_compressed *input) {
    if (input->size <= LENGTH_BYTES)
        return false;
    uint32_t size = (uint32_t)big_endian(input->data, LENGTH_BYTES);
    return size == input->array_bytes || __builtin_bswap32(size) == input->array_bytes;
}

/* A bare block may start with its own size by chance, so it is tried in any case. */
static mc_status read_bare(const mc_compressed *input, uint8_t *to, mc_error *err) {
    if (starts_with_size(input) &&
        expand(input->data + LENGTH_BYTES, input->size - LENGTH_BYTES, to, input->array_bytes))
        return MC_OK;
    if (expand(input->data, input->size, to, input->array_bytes))
        return MC_OK;
    if (input->size >= 4 && memcmp(input->data, "\x04\x22\x4D\x18", 4) == 0)
        return mc_fail(err, MC_BAD_ARGUMENT, "it is an LZ4 frame, as in a .lz4 file; send a block");
    return mc_fail(err, MC_BAD_ARGUMENT, "it is not an LZ4 block that gives %zu bytes",
                   input->array_bytes);
}

mc_status mc_decompress(const mc_compressed *input, uint8_t *to, mc_error *err) {
    MC_TRY(mc_compressed_check(input, err));
    if (input->compression != MC_UNCOMPRESSED)
        return has_header(input) ? read_framed(input, to, err) : read_bare(input, to, err);
    if (input->size)
        memcpy(to, input->data, input->size);
    return MC_OK;
}

#define SWAP_EACH(bits)                                                                            \
    for (size_t at = 0; at < size; at += (bits) / 8) {                                             \
        uint##bits##_t element;                                                                    \
        memcpy(&element, data + at, sizeof element);                                               \
        element = __builtin_bswap##bits(element);                                                  \
        memcpy(data + at, &element, sizeof element);                                               \
    }

void mc_swap_bytes(uint8_t *data, size_t size, size_t width) {
    assert(width <= 8 && size % width == 0);
    if (width == 2)
        SWAP_EACH(16)
    if (width == 4)
        SWAP_EACH(32)
    if (width == 8)
        SWAP_EACH(64)
}
