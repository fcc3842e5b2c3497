/* What the parts of a pipeline share.
 *
 * Each message that comes in becomes an item, with the next number and a slot in a ring:
 *   pipeline.c  takes items in from the input while there is room;
 *   control.c   adds the values of `broker.run` as items too, and serves `tap`, `preview` and
 * `pause`; steps.c     moves each through the stages, with requests to the core whose id is its
 * number; calls.c     builds those requests, and results.c puts their results into the message;
 *   deliver.c   passes the oldest to the outputs, or to `errors`, and only then frees its slot;
 *   handover.c  switches to a new config between two items;
 *   drain.c     decides when a broker that stops has taken and passed on all that it can.
 * Replies may come in any order, but each stage, and then the outputs, take items by number.
 *
 * Stage 2n + 1 is the step with index n. The even stage before each step, and the one before the
 * outputs, decompresses an `x` that needs it. Most items pass those at once. */
#ifndef MC_BROKER_PIPELINE_INTERNAL_H
#define MC_BROKER_PIPELINE_INTERNAL_H

#include "broker/core/clients/deferred_reply.h"
#include "broker/pipeline/pipeline.h"

enum {
    MC_PIPELINE_MOST_MESSAGES = 1024, /* from the input */
    MC_PIPELINE_MOST_RUNS = 4096,
    MC_PIPELINE_RING = MC_PIPELINE_MOST_MESSAGES + MC_PIPELINE_MOST_RUNS
};

/* One message inside the pipeline. It lives in its own arena. */
typedef struct {
    mc_pipeline *pipeline;
    int64_t number;
    mc_arena *arena, *result; /* the second holds message.x once a step has replaced it */
    mc_stream_message message;
    mc_error *failure;          /* once set, it skips the remaining steps and goes to `errors` */
    const char *failure_detail; /* from a worker, or NULL */
    bool is_filtered;           /* a step has ended it */
    uint32_t stage;             /* the one that it is in, or waits for */
    bool running;               /* the core has its request, and will reply once */
    int64_t started_ms;
    size_t bytes, result_bytes; /* as it came in; and of its results, or reserved for one */
    size_t x_bytes, meta_bytes; /* what the results have left in `x`, and have added to `meta` */

    bool is_run;              /* it goes back to a client, not to the outputs */
    mc_deferred_reply *reply; /* until that client has been answered */

    mc_msg *written;  /* a message for each output, once they have been written */
    uint32_t outputs; /* a bit for each that is yet to take it */
    bool dropped;
} mc_pipeline_item;

typedef struct {
    int64_t cursor;      /* the first message that has not been through, or into, this stage */
    int32_t running;     /* requests that have no reply yet */
    int32_t window;      /* the most that may be running */
    size_t result_bytes; /* of its last result, which the next is expected to match */
    mc_step_link link;
} mc_stage_progress;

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

/* handover.h explains it. */
typedef struct {
    bool is_on, is_hurried, is_ready;
    mc_ports ports; /* the coming ones */
    int64_t
        held_from; /* the first item that waits for the new config; MC_NEVER while input is read */
} mc_pipeline_handover;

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

    mc_stage_progress *progress; /* for each stage that any config could have */
    int64_t first, next;         /* the oldest item, and the count of all that came in */
    size_t bytes;                /* of the items and their results */
    int32_t runs;                /* how many of the items are runs, */
    size_t run_bytes;            /* and their bytes as they came in */
    bool blocked;                /* by something that no poll will announce */
    struct mc_tap *taps;

    int64_t out, failed, dropped, filtered; /* how the items before `first` ended */
    int64_t log_at_ms;
    mc_error last_error; /* MC_OK until a message fails */
    int64_t last_error_ms;
    mc_arena *preview_arena; /* with `preview`, once a message is through the steps */
    mc_value preview;        /* its x */
    mc_error stopped;        /* MC_OK, or the restart of a worker that has closed its input */
    bool is_paused;
    mc_pipeline_handover handover;

    mc_pipeline_state state;
    int64_t drain_ms;    /* when the drain began, or its input was last excused for not ending */
    int64_t input_at_ms; /* when the input was last busy */
    int64_t first_at_drain, received_at_drain;
    int64_t queued_until_bytes; /* the input's count of bytes, where a producer's queue would end */
    bool waits_for_consumer;

    mc_pipeline_item *ring[MC_PIPELINE_RING];
};

static inline mc_pipeline_item **mc_pipeline_slot(mc_pipeline *pipeline, int64_t number) {
    assert(number >= pipeline->first && number < pipeline->next);
    return &pipeline->ring[number % MC_PIPELINE_RING];
}

/* No message is lost uncounted: in = out + errors + dropped + filtered + pending. */
static inline void mc_pipeline_assert_balance(const mc_pipeline *pipeline) {
    int64_t pending = pipeline->next - pipeline->first;
    assert(pipeline->runs >= 0 && pipeline->runs <= pending && pending <= MC_PIPELINE_RING);
    assert(pipeline->first ==
           pipeline->out + pipeline->failed + pipeline->dropped + pipeline->filtered);
    assert((pending == 0) == (pipeline->bytes == 0) && pipeline->run_bytes <= pipeline->bytes);
}

static inline uint32_t mc_pipeline_stage_count(const mc_pipeline *pipeline) {
    return 2 * pipeline->config->steps.size + 1;
}

/* The number of the first item that may not go on yet. */
static inline int64_t mc_pipeline_held_from(const mc_pipeline *pipeline) {
    return pipeline->handover.is_on ? pipeline->handover.held_from : MC_NEVER;
}

static inline bool mc_stage_is_step(uint32_t stage) {
    return stage % 2 == 1;
}

/* Whether no stage is left for it. */
static inline bool mc_pipeline_item_is_through(const mc_pipeline_item *item) {
    return item->failure || item->is_filtered ||
           item->stage == mc_pipeline_stage_count(item->pipeline);
}

/* pipeline.c. An item is filled in between the first two, or dropped by destroying its arena. */
mc_pipeline_item *mc_pipeline_item_new(mc_pipeline *pipeline);
void mc_pipeline_item_add(mc_pipeline_item *item, size_t data_bytes);
void mc_pipeline_item_fail(mc_pipeline_item *item, const mc_error *why);
void mc_pipeline_remove_first(mc_pipeline *pipeline);
bool mc_pipeline_has_room(const mc_pipeline *pipeline);
void mc_pipeline_close_input(mc_pipeline *pipeline);

/* control.c */
extern const mc_pipeline_handlers mc_pipeline_control;
void mc_pipeline_answer_if_through(mc_pipeline_item *item);
bool mc_pipeline_is_tapped(const mc_pipeline *pipeline, uint32_t steps_done);
void mc_pipeline_keep_preview(const mc_pipeline_item *item);
void mc_pipeline_answer_taps(mc_pipeline_item *item, uint32_t steps_done);
void mc_pipeline_dismiss_clients(mc_pipeline *pipeline);

/* steps.c */
void mc_pipeline_submit(mc_pipeline *pipeline);

/* calls.c: the request for the item's stage, without an id; the bytes of its `x` once that is
 * decompressed; and the place of a failed request, put before the error's text. */
mc_value mc_pipeline_request(const mc_pipeline_item *item, mc_arena *arena);
size_t mc_pipeline_decompressed_bytes(const mc_pipeline_item *item);
void mc_pipeline_locate_error(const mc_pipeline_item *item, mc_error *err);

/* results.c. It takes `arena`, which holds the result, if the message needs that. */
mc_status mc_pipeline_take_result(mc_pipeline_item *item, mc_value result, mc_arena **arena,
                                  mc_error *err);

/* deliver.c */
void mc_pipeline_deliver(mc_pipeline *pipeline);
void mc_pipeline_clear_dead_letters(mc_pipeline *pipeline);

/* drain.c */
void mc_pipeline_advance_drain(mc_pipeline *pipeline);
void mc_pipeline_begin_input_drain(mc_pipeline *pipeline, int64_t now_ms);
void mc_pipeline_advance_input_drain(mc_pipeline *pipeline); /* until it closes the input */
bool mc_pipeline_is_delivering(mc_pipeline *pipeline, size_t output); /* `errors` is the last */

/* handover.c */
void mc_pipeline_advance_handover(mc_pipeline *pipeline);

/* status.c */
const char *mc_pipeline_state_name(const mc_pipeline *pipeline);

#endif
