/* The broker's core. It does no I/O and reads no clock: events and the time go in, actions come
 * out. The caller takes every action, in order, before it next waits.
 *
 * Each worker has a small number, which is given anew only after its process has ended. A message
 * that goes in starts with its ROUTER address, and is cleared. No call blocks. */
#ifndef MC_BROKER_CORE_CORE_H
#define MC_BROKER_CORE_CORE_H

#include "broker/config/config.h"
#include "codec/msgpack/message.h"
#include "meshcast/log.h"

typedef struct mc_core mc_core;

typedef enum {
    MC_TO_CLIENT, /* the reply counts as unread until its frames are released */
    MC_TO_PIPELINE,
    MC_TO_WORKER,
    MC_START_WORKER, /* answer with mc_core_worker_exited when it ends, or cannot start */
    MC_STOP_WORKER,  /* asks it to end */
    MC_KILL_WORKER,
    MC_SEND_PROBE, /* through libzmq's I/O thread, unless one is on its way */
    MC_LOG         /* `msg` is one terminated line, about `rank` of the mesh named in `address` */
} mc_action_kind;

typedef struct {
    mc_action_kind kind;
    int32_t worker; /* -1 for a peer that has no rank */
    struct mc_pipeline *pipeline;
    const mc_mesh_config *mesh; /* of a worker to start */
    int32_t rank;
    mc_log_level level;
    bool may_batch; /* the worker reads several records from one frame */
    mc_bytes address;
    mc_msg msg;
    int64_t id; /* of a pipeline's request; or the same for ranks that start together */
} mc_action;

#define MC_NEVER INT64_MAX

static inline int64_t mc_sooner(int64_t a_ms, int64_t b_ms) {
    return a_ms < b_ms ? a_ms : b_ms;
}

/* Takes a reference to the config. NULL when there is no memory. */
mc_core *mc_core_new(const mc_config *config, int64_t now_ms);
void mc_core_destroy(mc_core **core);

/* The one in force, until a reload. */
const mc_config *mc_core_config(const mc_core *core);

void mc_core_from_client(mc_core *core, mc_msg *msg, int64_t now_ms);
void mc_core_from_worker(mc_core *core, mc_msg *msg, int64_t now_ms);

/* How the `broker` actor reaches a pipeline. On success the first two own the reply, and they copy
 * what they need of the values. `state` is a constant. */
struct mc_deferred_reply;
typedef struct {
    mc_status (*run)(struct mc_pipeline *pipeline, struct mc_deferred_reply *reply, mc_value x,
                     mc_value meta, mc_error *err);
    mc_status (*tap)(struct mc_pipeline *pipeline, struct mc_deferred_reply *reply,
                     int64_t steps_done, mc_error *err);
    mc_status (*preview)(const struct mc_pipeline *pipeline, mc_value *x, mc_error *err);
    mc_status (*set_paused)(struct mc_pipeline *pipeline, bool is_paused, const char **state,
                            mc_error *err);
} mc_pipeline_handlers;

/* A pipeline is a client, whose replies are actions that name it. `name` is borrowed, and means the
 * newest that has it. NULL when there is no memory. */
typedef struct mc_client_entry mc_step_source;
mc_step_source *mc_core_add_pipeline(mc_core *core, const char *name, struct mc_pipeline *pipeline,
                                     const mc_pipeline_handlers *handlers);

/* Ends its request with that id, if that is pending. The reply comes as usual. */
void mc_core_cancel_step(mc_core *core, mc_step_source *source, int64_t id);

/* Cancels its requests. No action names it afterwards. */
void mc_core_remove_pipeline(mc_core *core, mc_step_source **source);

/* What a pipeline and the core tell each other about one step. */
typedef struct {
    /* With this, a stateful op is refused with MC_WORKER_LOST if one of its workers has restarted
     * since the step first ran. */
    bool stops_on_restart;
    int64_t starts;      /* the core's, for that; 0 at first */
    int32_t concurrency; /* the core's: how many of the step's requests can run at one time */
} mc_step_link;

/* Admits a step of a pipeline, even while draining; a refusal is returned, and
 * gets no reply. `split` changes the request's arguments, and `arena` holds the pieces. */
mc_status mc_core_from_pipeline(mc_core *core, mc_step_source *source, mc_arena *arena,
                                mc_value request, mc_step_link *step, int64_t now_ms,
                                mc_error *err);

/* Gives what the core cannot know of `broker.status`: `pipelines`, and two of the `counters`. */
typedef struct {
    mc_value (*status)(void *context, mc_arena *arena);
    void *context;
    int64_t (*refused_connections)(void), (*dropped_log_lines)(void);
} mc_status_reporter;
void mc_core_set_reporter(mc_core *core, mc_status_reporter reporter);

/* What `broker.share` and each `welcome` say; 0, as at first, is no shared memory. */
void mc_core_set_share_token(mc_core *core, uint64_t token);

/* Optional. The first gives the events that follow a finer time, for durations. The second notes
 * the CPU time that one turn of the caller's loop took. */
void mc_core_refine_clock(mc_core *core, int64_t now_us);
void mc_core_note_turn(mc_core *core, int64_t cpu_us);

/* Optional: the caller can perform MC_SEND_PROBE. See workers/watchdog.h. */
void mc_core_use_probe(mc_core *core);
void mc_core_probe_returned(mc_core *core);

/* What the caller needs in order to tell a client that reads slowly from one that has stopped. */
typedef struct {
    size_t unread_bytes;    /* of its replies */
    size_t read_bytes;      /* this only rises */
    int64_t others_refused; /* how often others were refused for room; this too */
} mc_backlog;
mc_backlog mc_core_backlog(const mc_core *core, mc_bytes address);

/* The caller has closed the connection of a client that left replies unread. */
void mc_core_client_dropped(mc_core *core);

/* A kept request, for `state_dir`. One without frames says that its name is forgotten. */
typedef struct {
    char *mesh, *name;
    int64_t number; /* orders them, and is never used again */
    mc_msg frames;
} mc_kept_record;
void mc_kept_record_clear(mc_kept_record *record);

/* Before the first tick, for each stored request in the order of their numbers. */
mc_status mc_core_restore(mc_core *core, mc_kept_record *record, mc_error *err);

/* What must reach the disk next, or NULL. It stays the same, and another thread may read it, until
 * mc_core_written gives the outcome: a NULL fault if it is there. */
mc_kept_record *mc_core_next_write(const mc_core *core);
void mc_core_written(mc_core *core, const mc_error *fault, int64_t now_ms);

/* A send failed. */
void mc_core_client_unreachable(mc_core *core, mc_bytes address);
void mc_core_worker_unreachable(mc_core *core, mc_bytes address, int64_t now_ms);

/* Whether a restart or a reload waits for this worker, and would report its exit to a client. */
bool mc_core_worker_is_on_trial(const mc_core *core, int32_t index);

/* `cause` continues a sentence about the worker: "was killed by signal 9". */
void mc_core_worker_exited(mc_core *core, int32_t index, const char *cause, int64_t now_ms);

/* Does what is due, and gives the time by which to call again. Any event may bring that forward.
 * Requests that wait are dispatched here, and large copies made, a step in each call. */
int64_t mc_core_tick(mc_core *core, int64_t now_ms);

/* The caller owns the action's references. */
bool mc_core_next_action(mc_core *core, mc_action *out);
void mc_action_clear(mc_action *action);

/* MC_OK once each mesh has had its min_workers up, and MC_UNAVAILABLE until then. Any other code
 * is why a launched worker could not start. */
mc_status mc_core_started(const mc_core *core, mc_error *err);

/* From now on, refuses new requests and restarts no worker. */
void mc_core_drain(mc_core *core);

/* Ends every pending request with `cancelled`. */
void mc_core_cancel_all(mc_core *core, int64_t now_ms);

/* How many admitted requests have not ended, and one more while any message is held back. */
size_t mc_core_pending(const mc_core *core);

#endif
