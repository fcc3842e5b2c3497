#include "codec/message.h"

#include <stdlib.h>

static bool grow(mc_msg *msg) {
    uint32_t capacity = 4 * msg->count;
    mc_bytes *many = capacity > msg->count ? reallocarray(msg->many, capacity, sizeof *many) : NULL;
    if (!many)
        return false;
    if (!msg->many)
        memcpy(many, msg->few, sizeof msg->few);
    msg->many = many;
    msg->capacity = capacity;
    return true;
}

mc_status mc_msg_add(mc_msg *msg, mc_bytes frame, mc_error *err) {
    if (msg->count == (msg->many ? msg->capacity : MC_COUNT(msg->few)) && !grow(msg)) {
        mc_bytes_unref(&frame);
        return mc_fail_memory(err);
    }
    mc_msg_frames(msg)[msg->count++] = frame;
    return MC_OK;
}

mc_status mc_msg_share(mc_msg *from, mc_msg *to, mc_error *err) {
    for (uint32_t i = 0; i < from->count; i++)
        MC_TRY(mc_msg_add(to, mc_bytes_ref(mc_msg_frames(from)[i]), err));
    return MC_OK;
}

void mc_msg_clear(mc_msg *msg) {
    for (uint32_t i = 0; i < msg->count; i++)
        mc_bytes_unref(&mc_msg_frames(msg)[i]);
    free(msg->many);
    msg->many = NULL;
    msg->count = 0;
}

size_t mc_msg_bytes(mc_msg *msg) {
    size_t bytes = 0;
    for (uint32_t i = 0; i < msg->count; i++)
        bytes += mc_msg_frames(msg)[i].size;
    return bytes;
}
