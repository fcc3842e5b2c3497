#include "broker/io/outbox.h"

#include "transport/frames.h"
#include "transport/record_batch.h"

#include <stdlib.h>

typedef struct mc_outbox {
    mc_record_batch batch;
    mc_bytes address;
    bool listed;
    struct mc_outbox *next;
} outbox;

void mc_outboxes_clear(mc_outboxes *outboxes) {
    for (outbox *box = outboxes->in_use; box; box = box->next) {
        mc_bytes_unref(&box->batch.frame);
        mc_bytes_unref(&box->address);
    }
    free(outboxes->boxes);
}

static bool send_batch(mc_outboxes *outboxes, outbox *box, int64_t now_ms) {
    bool sent =
        mc_record_batch_send(&box->batch, outboxes->socket, box->address.data, box->address.size);
    if (!sent)
        mc_core_worker_unreachable(outboxes->core, box->address, now_ms);
    mc_bytes_unref(&box->address);
    return sent;
}

static bool add_to_batch(mc_outboxes *outboxes, outbox *box, mc_action *action) {
    bool is_for_successor = box->batch.used && box->address.data != action->address.data;
    if (!action->may_batch || is_for_successor || !mc_record_batch_add(&box->batch, &action->msg))
        return false;
    if (!box->address.data)
        box->address = mc_bytes_ref(action->address);
    if (!box->listed) {
        box->listed = true;
        box->next = outboxes->in_use;
        outboxes->in_use = box;
    }
    return true;
}

/* A worker that was just given up must hear that after its calls, so that it drops them. */
static void send_batches_for(mc_outboxes *outboxes, mc_bytes address, int64_t now_ms) {
    for (outbox *box = outboxes->in_use; box; box = box->next)
        if (mc_bytes_equal(box->address, address))
            send_batch(outboxes, box, now_ms);
}

/* The boxes may move, so all are emptied first. False when there is no memory. */
static bool make_box(mc_outboxes *outboxes, int32_t worker, int64_t now_ms) {
    if (worker < outboxes->count)
        return true;
    int32_t count = 2 * worker + 16;
    outbox *boxes = calloc((size_t)count, sizeof *boxes);
    if (!boxes)
        return false;
    while (!mc_outboxes_flush(outboxes, now_ms)) {
    }
    free(outboxes->boxes);
    outboxes->boxes = boxes;
    outboxes->count = count;
    return true;
}

void mc_outboxes_add(mc_outboxes *outboxes, mc_action *action, int64_t now_ms) {
    if (action->worker >= 0 && make_box(outboxes, action->worker, now_ms)) {
        outbox *box = &outboxes->boxes[action->worker];
        if (add_to_batch(outboxes, box, action))
            return;
        send_batch(outboxes, box, now_ms);
        if (add_to_batch(outboxes, box, action))
            return;
    } else {
        send_batches_for(outboxes, action->address, now_ms);
    }
    mc_shm_server_lend(outboxes->shm, MC_WORKER_SIDE, action->address, &action->msg);
    if (!mc_frames_send(outboxes->socket, action->address.data, action->address.size, &action->msg))
        mc_core_worker_unreachable(outboxes->core, action->address, now_ms);
}

bool mc_outboxes_flush(mc_outboxes *outboxes, int64_t now_ms) {
    while (outboxes->in_use) {
        outbox *box = outboxes->in_use;
        outboxes->in_use = box->next;
        box->listed = false;
        if (!send_batch(outboxes, box, now_ms))
            return false;
    }
    return true;
}
