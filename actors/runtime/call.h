/* What a handler works with: one call, and the worker that hosts it. */
#ifndef MC_ACTORS_RUNTIME_CALL_H
#define MC_ACTORS_RUNTIME_CALL_H

#include "actors/runtime/store.h"
#include "backend/backend.h"
#include "codec/expression/cache.h"
#include "codec/mesh/select.h"

/* The way to the broker, for the call that is running. Each fails with the broker's reason once the
 * call has been aborted. */
typedef struct {
    mc_interrupt interrupt;
    mc_status (*sleep)(void *context, double ms, mc_error *err);
    /* Sends the keys of an `exchange` record, and blocks for the answer, which goes in `arena`. */
    mc_status (*exchange)(void *context, mc_arena *arena, mc_value keys, mc_value *answer,
                          mc_error *err);
    /* Sends a partial result, whose tensors are on the host. Blocks while its reader is slow. */
    mc_status (*emit)(void *context, mc_value value, mc_error *err);
    /* Says that the handler of a collective op has returned. */
    mc_status (*leave)(void *context, mc_error *err);
    /* Asks to be aborted if a member of the group fails. It does not block. */
    mc_status (*watch)(void *context, mc_value group, mc_error *err);
    _Atomic bool shares_memory; /* so a result that lies in a shared block needs no copy */
} mc_broker_calls;

/* The actors that a call may name. */
typedef struct mc_actor_set {
    const struct mc_actor *const *builtin; /* and a host's own. Ends with NULL */
    struct mc_actor *plugins;              /* linked through `next` */
} mc_actor_set;

/* What a worker needs to meet others in shared memory; see tensor/collective/board_exchange.h. */
typedef struct {
    int64_t id;
    bool is_kept, is_watched;
} mc_board_call;

typedef struct {
    bool are_offered;  /* by the broker */
    size_t most_bytes; /* from one member */
    struct mc_cached_board *cached;
    mc_board_call call; /* the one that is running */
    mc_slice watched;   /* if it is watched, the group that the broker was last told of */
} mc_boards;

/* A worker's lasting state. Only its compute thread touches it. */
typedef struct {
    mc_backend *backend;
    /* NULL with no broker: then only a slice of one worker can be called. */
    const mc_broker_calls *broker;
    int32_t rank;
    mc_store resident;
    mc_expression_cache expressions;
    struct mc_nccl_group *nccl_groups;
    mc_boards boards;
    mc_actor_set actors;

    /* collective_op.c */
    const struct mc_op *collective_op; /* whose handler runs, or NULL */
    bool has_exchanged;                /* the broker knows that it uses exchanges */
    const struct mc_op *exchanging_ops[32];

    /* From the broker's welcome. */
    bool restarts_together;
    mc_arena *settings;
    const char *data_dir;
    mc_value read_dirs, programs;
    int64_t memory_bytes;
} mc_runtime;

/* The names that the steps of one `worker.run` share. A step's use of the memory limit is the
 * resident tensors, plus `made`, plus its own device_bytes, which start at `previous_bytes`. */
typedef struct {
    mc_arena *arena; /* the run's own, which outlasts its steps' */
    mc_value inputs;
    mc_store made;         /* by `out` */
    mc_value previous;     /* the last step's tensor, with its data even if it had `out`; or nil */
    size_t previous_bytes; /* what it takes of the memory limit, and no name counts */
    mc_value previous_other; /* its result if that is no tensor, which only a Python op takes */
} mc_scope;

typedef struct {
    mc_runtime *runtime;
    mc_arena *arena;            /* lasts until the result has been sent, or the step ends */
    const mc_actor_set *actors; /* where `actor` is looked for, if not among the runtime's */
    const char *actor, *op;
    mc_value args, meta;
    const mc_slice *slice;
    int32_t cast_rank;
    bool chosen;         /* the selection used `?` */
    bool timed;          /* the request asked for timings */
    bool drops_result;   /* the request's mode does not want this rank's */
    mc_scope *scope;     /* NULL outside `run` */
    size_t device_bytes; /* allocated for this call so far */

    /* What the handler gives. */
    mc_value result;
    /* The tensor that the next step's omitted `x` means, if `result` is not that tensor itself: the
     * first of several results, or one that `result` only describes. */
    mc_value first_result;
    bool result_is_stored; /* by `out` */
    mc_value steps_us;     /* of a timed `run`: a list, with the time of each step that ended */
    /* Optional, with a failure: from mc_error_detail_copy, in `arena`. */
    const char *error_detail;
} mc_call;

/* Takes the settings from a `welcome` record, copying them. */
mc_status mc_runtime_configure(mc_runtime *runtime, mc_value welcome, mc_error *err);

/* Frees all but the back end and the plugins. */
void mc_runtime_clear(mc_runtime *runtime);

/* Finds the call's actor and op, checks the arguments, and runs the actor's `handle`. Tensors in
 * the result may still be on the device. */
mc_status mc_call_run(mc_call *call, mc_error *err);

/* The same for a batch, which is a list of {args, meta}. The result is {results, errors}, with an
 * item for each request, and without `errors` if none failed. */
mc_status mc_call_run_batch(mc_call *call, mc_value batch, mc_error *err);

/* Starts the download of the result's tensors. They may be read once the back end has finished. */
mc_status mc_call_fetch_result(mc_call *call, mc_error *err);

/* Fails if the broker has aborted the call. */
mc_status mc_call_check(const mc_call *call, mc_error *err);

#endif
