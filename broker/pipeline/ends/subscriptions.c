#include "broker/pipeline/ends/subscriptions.h"

#include "transport/frames.h"

#include <stdlib.h>
#include <utlist.h>

enum { TURN_MESSAGES = 256 };

struct mc_subscription {
    struct mc_subscription *next;
    size_t size;
    uint8_t prefix[];
};

/* The socket passes on only the first subscription to a prefix, and the last cancellation. */
static void note_subscription(mc_subscription **list, bool subscribes, mc_bytes prefix) {
    mc_subscription *entry = *list;
    while (entry &&
           (entry->size != prefix.size || memcmp(entry->prefix, prefix.data, prefix.size) != 0))
        entry = entry->next;
    if (entry && !subscribes) {
        LL_DELETE(*list, entry);
        free(entry);
    } else if (!entry && subscribes) {
        entry = malloc(sizeof *entry + prefix.size);
        if (!entry)
            return;
        entry->size = prefix.size;
        memcpy(entry->prefix, prefix.data, prefix.size);
        LL_PREPEND(*list, entry);
    }
}

void mc_subscriptions_read(mc_subscription **list, void *socket) {
    mc_msg msg = {0};
    for (int turn = 0; turn < TURN_MESSAGES && mc_frames_receive(socket, &msg); turn++) {
        mc_bytes frame = *mc_msg_frames(&msg);
        if (msg.count == 1 && frame.size && *frame.data <= 1)
            note_subscription(list, *frame.data, mc_bytes_part(frame, 1, frame.size - 1));
        mc_msg_clear(&msg);
    }
}

bool mc_subscriptions_match(const mc_subscription *list, mc_bytes first) {
    for (const mc_subscription *entry = list; entry; entry = entry->next)
        if (entry->size == 0 ||
            (entry->size <= first.size && memcmp(entry->prefix, first.data, entry->size) == 0))
            return true;
    return false;
}

void mc_subscriptions_clear(mc_subscription **list) {
    for (mc_subscription *next; *list; *list = next) {
        next = (*list)->next;
        free(*list);
    }
}
