/* An admitted request, from its start to its one ending. It has a task for each of its workers.
 *
 * A request goes NEW -> WAITING -> DISPATCHED -> ENDED, and may end in any of those states. As a
 * member of a batch it is BATCHED instead of DISPATCHED. With `retries` it may be WAITING again.
 *
 * A task is NEW until its request is dispatched, and then goes QUEUED -> SENT -> DONE. It may skip
 * to DONE, or be ABANDONED after SENT.
 *
 * A request can end, by its deadline say, while workers still run it. Its tasks there are then
 * ABANDONED: each keeps its place and its credit until the worker answers the abort. So a request
 * is freed only once it has ended and all its tasks are DONE. */
#ifndef MC_BROKER_CORE_REQUESTS_REQUEST_H
#define MC_BROKER_CORE_REQUESTS_REQUEST_H

#include "broker/core/calls/shared_header.h"
#include "broker/core/clients/requester.h"

typedef struct {
    mc_status code;
    const char *message;
    const char *detail; /* from a worker, or NULL */
} mc_fault;

/* It borrows the text. */
static inline mc_fault mc_fault_of(const mc_error *err) {
    return (mc_fault){.code = err->code, .message = err->text};
}

typedef enum {
    MC_TASK_NEW,
    MC_TASK_QUEUED,
    MC_TASK_SENT,
    MC_TASK_ABANDONED,
    MC_TASK_DONE
} mc_task_state;

/* One request on one worker. */
typedef struct mc_task {
    struct mc_request *request;
    struct mc_worker *worker;
    mc_task_state state; /* changed only by mc_task_move */
    bool aborted;        /* the worker has been told to stop it */
    bool is_blameless;   /* if its worker was lost, it is not known to have been running */
    mc_value result;
    mc_arena *result_arena;  /* holds the result, */
    mc_buffer *result_frame; /* or this does, if it is packed */
    mc_fault fault;
    int64_t queue_us, compute_us; /* -1 until it is answered; the second unless its worker says */
    mc_value steps_us;            /* of a timed `run` */

    /* call_records.c */
    mc_msg call; /* from its dispatch until it is sent */
    size_t call_bytes;

    /* room.c */
    size_t reserved_bytes;
    bool reserves_result;

    /* partials.c */
    struct mc_partials *partials;

    /* workers/queue.c */
    struct mc_task *prev, *next;
    int64_t expected_us, sent_us;

    /* rendezvous.c */
    struct mc_exchange *exchange;
    mc_slice *watched; /* the group of its last `watch` record, or NULL */

    /* collective_op.c */
    bool is_inside;
    uint32_t exchanges_inside;
} mc_task;

typedef enum {
    MC_REQUEST_CLIENT, /* from a client or a pipeline */
    MC_REQUEST_BATCH,  /* stands for several of those */
    MC_REQUEST_INIT,   /* a step of `init`, on one starting worker */
    MC_REQUEST_REPLAY  /* a kept request that runs again, likewise */
} mc_request_kind;

typedef enum {
    MC_REQUEST_NEW,
    MC_REQUEST_WAITING,
    MC_REQUEST_BATCHED,
    MC_REQUEST_DISPATCHED,
    MC_REQUEST_ENDED
} mc_request_state;

/* dispatch/lines.c */
typedef struct {
    struct mc_lane *lane;           /* NULL unless it is in a line */
    struct mc_request *prev, *next; /* in the line */
    struct mc_request *prev_in_lane, *next_in_lane;
} mc_wait_place;

/* dispatch/batch.c and batch_gather.c */
typedef struct {
    mc_batch_rule rule;
    mc_value signature; /* equal for requests that can run together; nil if it can with none */
    int32_t size;       /* of the batch, or of the one that it last ran in; or 0 */
    int32_t index;      /* of a member */
    struct mc_request *runs_in;  /* while it is BATCHED */
    struct mc_request **members; /* of a batch; NULL for each that has left */
    int32_t members_left;
} mc_batch_place;

/* calls/collective_op.c: the collective op that its ranks last entered. */
typedef struct {
    int32_t inside;      /* tasks */
    bool uses_exchanges; /* the handler does */
    bool is_uneven;      /* not all that are out have failed alike */
    bool is_restarting;
    const mc_task *failed; /* the first to, or NULL */
    mc_fault fault;
    int64_t restart_at_ms; /* if not 0, it is in the list `failing_collectives` */
    struct mc_request *next;
} mc_collective_op;

typedef struct mc_request {
    /* admit.c sets these while it is NEW. */
    mc_arena *arena; /* holds it */
    mc_request_kind kind;
    const mc_config *config; /* a reference to the one that admitted it, whose limits it keeps */
    mc_requester requester;
    struct mc_mesh *mesh;
    struct mc_workload *workload; /* NULL for a worker's start */
    int64_t arrival;              /* counts admissions */
    int64_t deadline_ms, admitted_us;
    size_t bytes; /* what it costs, without its results */
    int32_t count;
    bool keeps_place;       /* in the order of admission, among all clients' requests */
    bool is_answered_early; /* at admission: a cast, unless it must first reach state_dir */

    /* dispatch/choice.c. Until a `?` is bound, the header and the tasks name some choice. */
    mc_shared_header *header;
    bool is_bound;

    /* call_records.c */
    int64_t number; /* the id of its calls; it counts dispatches */
    mc_msg
        *packed_args; /* while it may yet be dispatched: one, or with `split` one for each task */
    int32_t packed_count;
    int64_t awaited_copy; /* by those; see actions.h */

    mc_request_state state; /* changed only by mc_request_move */
    int32_t unfinished;     /* tasks that have neither a result nor a fault */
    int32_t refs;           /* one for each task in a queue, and one until it ends */
    size_t result_bytes;
    mc_task *first_fault;

    /* retry.c */
    mc_fault loss; /* that ended its last attempt, if it has had one */
    int64_t retries_used;
    bool runs_alone; /* on idle workers, so that another death would be known to be its fault */

    mc_wait_place wait;
    mc_batch_place batch;
    mc_collective_op collective;
    struct mc_request *prev, *next;         /* clients/client.c */
    struct mc_request *prev_due, *next_due; /* deadlines.c */
    size_t heap_index;                      /* deadlines.c */
    struct mc_replay_entry *kept; /* replay_log.c: with `keep`, what to remember if it succeeds */
    size_t reserved_result_bytes; /* room.c */
    struct mc_request *prev_with_id, *next_with_id; /* clients/id_index.c */
    struct mc_id_entry *id_entry;                   /* clients/id_index.c */
    int32_t exchanging; /* rendezvous.c: tasks that wait for their group */
    bool has_watchers;  /* rendezvous.c: some task has sent `watch` */

    mc_task tasks[]; /* by cast rank */
} mc_request;

typedef struct {
    int64_t last_arrival, last_number, last_choice, last_sweep;
    size_t bytes;                         /* of all that are not yet freed, with their results */
    size_t reserved_bytes;                /* room.c */
    struct mc_partials *awaiting_readers; /* partials.c */
    mc_request *failing_collectives;      /* collective_op.c */
    int64_t log_second, log_lines;        /* of failed casts */
} mc_requests;

static inline size_t mc_request_size(int32_t count) {
    return sizeof(mc_request) + (size_t)count * sizeof(mc_task);
}

static inline bool mc_request_is_of_start(const mc_request *request) {
    return request->kind == MC_REQUEST_INIT || request->kind == MC_REQUEST_REPLAY;
}

static inline bool mc_task_has_outcome(const mc_task *task) {
    return task->state == MC_TASK_ABANDONED || task->state == MC_TASK_DONE;
}

/* These assert that it is one of the moves above. */
void mc_request_move(mc_request *request, mc_request_state to);
void mc_task_move(mc_task *task, mc_task_state to);

/* Keeps the worker's count of the tasks that name it. Either worker may be NULL. */
void mc_task_set_worker(mc_task *task, struct mc_worker *worker);

/* With a task for each rank of `ranks`. NULL when there is no memory. */
mc_request *mc_request_new(mc_request_kind kind, struct mc_mesh *mesh, const mc_slice *ranks);

/* Makes it pending, and WAITING. If that fails, or is not tried, discard it. */
mc_status mc_request_start(mc_core *core, mc_request *request, mc_error *err);
void mc_request_discard(mc_core *core, mc_request *request);

/* Keeps its memory, and its results, after it has ended. */
mc_request *mc_request_ref(mc_request *request);
void mc_request_unref(mc_core *core, mc_request *request);

/* Puts its tasks, which have their records, in their workers' queues. */
void mc_request_enqueue(mc_core *core, mc_request *request);

/* Ends it now. Each task that has no outcome yet gets this fault. */
void mc_request_stop(mc_core *core, mc_request *request, mc_status code, const char *message);

/* These end one that no worker has seen, as if it had not been admitted: with a refusal, or with no
 * reply at all. */
void mc_request_refuse(mc_core *core, mc_request *request, const mc_error *why);
void mc_request_withdraw(mc_core *core, mc_request *request);

/* A copy that lasts as long as the request. */
mc_fault mc_request_copy_fault(mc_request *request, mc_fault fault);

/* Frees what a task holds of its result. */
void mc_task_drop_result(mc_task *task);

/* Tells the worker to stop a task that it was sent. It will still answer. */
void mc_task_abort(mc_core *core, mc_task *task, mc_fault fault);

/* A worker's answer to a call. */
typedef struct {
    mc_fault fault;
    mc_value result;
    mc_arena **arena;   /* holds the result, and is taken if that is needed; */
    mc_buffer *frame;   /* or this does, and is referenced */
    int64_t compute_us; /* -1 unless it says */
    mc_value steps_us;
} mc_answer;

void mc_task_answered(mc_core *core, mc_task *task, const mc_answer *answer);

/* For a member of a batch. The answer is borrowed, so give the last of its tasks' right after. */
void mc_task_answered_in_batch(mc_core *core, mc_task *task, const mc_answer *answer);

/* What `timings` says of the task. */
void mc_task_note_times(mc_task *task, const mc_answer *answer, int64_t began_us);

/* Its worker was lost while its request waited. */
void mc_task_lost_waiting(mc_core *core, mc_task *task, mc_fault fault);

/* For a worker that was lost. */
void mc_tasks_fail_all(mc_core *core, struct mc_worker *worker, mc_fault fault);

#endif
