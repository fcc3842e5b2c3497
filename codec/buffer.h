/* Shared bytes. Frames, tensors and device memory are all views of reference-counted buffers, so
 * fan-out, `split` and replies pass them on without copying. */
#ifndef MC_CODEC_BUFFER_H
#define MC_CODEC_BUFFER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An owner of memory embeds this as its first member, and starts `refs` at 1. `release` runs once,
 * on whichever thread drops the last reference. */
typedef struct mc_buffer {
    int32_t refs;
    void (*release)(struct mc_buffer *);
    bool watched; /* its owner times the release, so it is sent by reference however small */
} mc_buffer;

/* A view. It has no alignment, and `data` may be device memory. Only the code that allocated the
 * bytes writes to them, and only before it shares them. A NULL owner means static storage. */
typedef struct {
    mc_buffer *owner;
    uint8_t *data;
    size_t size;
} mc_bytes;

/* Uninitialised host memory, holding one reference. False when there is none. */
bool mc_bytes_alloc(size_t size, mc_bytes *out);
bool mc_bytes_copy(const void *data, size_t size, mc_bytes *out);

/* The same view, with a reference of its own. */
mc_bytes mc_bytes_ref(mc_bytes bytes);

/* Drops the view's reference and clears it. */
void mc_bytes_unref(mc_bytes *bytes);

void mc_buffer_unref(mc_buffer *buffer);

/* A part of a view, borrowing its reference. */
static inline mc_bytes mc_bytes_part(mc_bytes bytes, size_t start, size_t size) {
    mc_bytes part = {bytes.owner, bytes.data + start, size};
    return part;
}

#ifdef __cplusplus
}
#endif
#endif
