#include "codec/buffer.h"

#include <stdlib.h>
#include <string.h>

static void release_heap(mc_buffer *buffer) {
    free(buffer);
}

bool mc_bytes_alloc(size_t size, mc_bytes *out) {
    mc_buffer *buffer = size < SIZE_MAX / 2 ? malloc(sizeof *buffer + size) : NULL;
    if (!buffer)
        return false;
    *buffer = (mc_buffer){1, release_heap};
    *out = (mc_bytes){buffer, (uint8_t *)(buffer + 1), size};
    return true;
}

bool mc_bytes_copy(const void *data, size_t size, mc_bytes *out) {
    if (!mc_bytes_alloc(size, out))
        return false;
    if (size)
        memcpy(out->data, data, size);
    return true;
}

mc_bytes mc_bytes_ref(mc_bytes bytes) {
    if (bytes.owner)
        __atomic_fetch_add(&bytes.owner->refs, 1, __ATOMIC_RELAXED);
    return bytes;
}

void mc_buffer_unref(mc_buffer *buffer) {
    if (buffer && __atomic_sub_fetch(&buffer->refs, 1, __ATOMIC_ACQ_REL) == 0)
        buffer->release(buffer);
}

void mc_bytes_unref(mc_bytes *bytes) {
    mc_buffer_unref(bytes->owner);
    *bytes = (mc_bytes){0};
}
