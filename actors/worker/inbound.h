/* A record from the broker, or a batch of calls that are not yet decoded. It lives in its own
 * arena.
 */
#ifndef MC_ACTORS_WORKER_INBOUND_H
#define MC_ACTORS_WORKER_INBOUND_H

#include "actors/worker/call_header.h"
#include "codec/msgpack/message.h"

typedef struct mc_inbound {
    struct mc_inbound *prev, *next;
    mc_arena *arena;
    mc_value record, id;
    const mc_call_header *header; /* of a call or a batch */
    mc_value args, meta;
    mc_value members; /* in their place, for requests that run together: a list of {args, meta} */
    const mc_error *fault; /* what was wrong inside the record, or NULL */
    mc_bytes unread;       /* a batch's calls, or the one call taken from it */
    bool is_call_batch, is_running;
    int64_t incarnation;
    int64_t started_us;       /* of a call whose compute time the broker wants; else 0 */
    mc_value steps_us;        /* of a timed `worker.run`, once it has ended */
    const char *error_detail; /* of a call that has failed, or NULL */
} mc_inbound;

/* Reads what lies at *offset in the message's first frame, and moves past it. `header` is that of
 * the last call, or NULL, and a call with its own replaces it.
 *
 * Short calls come as one batch, and each is decoded only when it runs, in memory that the one
 * before has just freed. A shortcut: without it the benchmark's row fanout-64 loses 8%. */
mc_status mc_inbound_read(mc_msg *msg, size_t *offset, int32_t rank, mc_call_header **header,
                          mc_inbound **out, mc_error *err);

/* A batch's first call, with only its id read. NULL when there is no memory. */
mc_inbound *mc_inbound_take(mc_inbound *batch);

/* Decodes a call, if it was taken from a batch. Fails with what is wrong inside it. */
mc_status mc_inbound_open(mc_inbound *call, mc_error *err);

/* NULL is allowed. */
void mc_inbound_free(mc_inbound *item);

#endif
