/* What the parts of a pipeline share.
 *
 * Each message that comes in becomes an item, with the next number and a slot in a ring:
 *   pipeline.c  takes items in while there is room;
 *   steps.c     sends each through the steps as a request to the core, whose id is its number;
 *   deliver.c   passes the oldest to the outputs, or to `errors`, and only then frees its slot;
 *   drain.c     decides when a broker that stops has taken and passed on all that it can.
 * Replies may come in any order, but each step, and then the outputs, take items by number. */
#ifndef MC_BROKER_PIPELINE_INTERNAL_H
#define MC_BROKER_PIPELINE_INTERNAL_H

#include "broker/pipeline/pipeline.h"

enum { MC_PIPELINE_RING = 1024 };

/* One message inside the pipeline. It lives in its own arena. */
typedef struct {
    mc_arena *arena, *result; /* the second holds message.x once a step has replaced it */
    mc_stream_message message;
    mc_error *failure;          /* once set, it skips the remaining steps and goes to `errors` */
    const char *failure_detail; /* from a worker, or NULL */
    uint32_t step;              /* the one that it is in, or waits for */
    bool running;               /* the core has its request, and will reply once */
    int64_t started_ms;
    size_t bytes, result_bytes;

    mc_msg *written; /* a message for each output, once they have been written */
    size_t next_output;
    bool dropped;
} mc_pipeline_item;

typedef struct {
    int64_t cursor;      /* the first message that has not been through, or into, this step */
    int32_t running;     /* requests that have no reply yet */
    int32_t window;      /* the most that may be running */
    size_t result_bytes; /* of its last result, which the next is expected to match */
    mc_step_link link;
} mc_step_progress;

/* A failed message, written for the `errors` socket, that waits for its consumer. */
typedef struct mc_dead_letter {
    struct mc_dead_letter *prev, *next;
    mc_msg msg;
    size_t bytes;
} mc_dead_letter;

/* In a drain: what an output has not delivered, and when that last changed. */
typedef struct {
    size_t bytes;
    int64_t changed_ms;
} mc_output_flow;

/* It only moves down this list. */
typedef enum { MC_PIPELINE_RUNNING, MC_PIPELINE_DRAINING, MC_PIPELINE_DRAINED } mc_pipeline_state;

struct mc_pipeline {
    const mc_pipeline_config *config;
    int64_t timeout_ms;
    mc_core *core;
    mc_step_source *source;   /* what the core knows it as */
    int64_t now_ms, moved_ms; /* when a message last moved */

    mc_ports ports;
    mc_output_flow flows[MC_MOST_PIPELINE_OUTPUTS + 1]; /* `errors` is last */
    mc_dead_letter *dead_letters;
    size_t dead_letter_bytes;

    mc_step_progress *progress; /* for each step */
    mc_pipeline_item *ring[MC_PIPELINE_RING];
    int64_t first, next; /* the oldest item, and the count of all that came in */
    size_t bytes;        /* of the items and their results */
    bool blocked;        /* by something that no poll will announce */

    int64_t out, failed, dropped; /* how the items before `first` ended */
    int64_t log_at_ms;
    mc_error stopped; /* MC_OK, or the restart of a worker that has closed its input */

    mc_pipeline_state state;
    int64_t drain_ms;    /* when the drain began, or its input was last excused for not ending */
    int64_t input_at_ms; /* when the input was last busy */
    int64_t first_at_drain, received_at_drain;
    int64_t queued_until_bytes; /* the input's count of bytes, where a producer's queue would end */
    bool waits_for_consumer;
};

static inline mc_pipeline_item **mc_pipeline_slot(mc_pipeline *pipeline, int64_t number) {
    assert(number >= pipeline->first && number < pipeline->next);
    return &pipeline->ring[number % MC_PIPELINE_RING];
}

/* No message is lost uncounted: in = out + errors + dropped + pending. */
static inline void mc_pipeline_assert_balance(const mc_pipeline *pipeline) {
    int64_t pending = pipeline->next - pipeline->first;
    assert(pending >= 0 && pending <= MC_PIPELINE_RING);
    assert(pipeline->next == pipeline->out + pipeline->failed + pipeline->dropped + pending);
    assert((pending == 0) == (pipeline->bytes == 0));
}

/* pipeline.c */
bool mc_pipeline_has_room(const mc_pipeline *pipeline);
void mc_pipeline_item_fail(mc_pipeline_item *item, const mc_error *why);
void mc_pipeline_remove_first(mc_pipeline *pipeline);
void mc_pipeline_close_input(mc_pipeline *pipeline);

/* steps.c */
void mc_pipeline_submit(mc_pipeline *pipeline);

/* deliver.c */
void mc_pipeline_deliver(mc_pipeline *pipeline);
void mc_pipeline_clear_dead_letters(mc_pipeline *pipeline);

/* drain.c */
void mc_pipeline_advance_drain(mc_pipeline *pipeline);

#endif
