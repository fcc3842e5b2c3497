/* A worker's life: launch, loss and restart. Its way from STARTING to UP is in start.h.
 *
 * Its hello takes it from DOWN to STARTING. It then runs the steps of `init` and the kept requests,
 * one by one, and is UP after the last. Only now is it given clients' requests. When it exits or is
 * given up it is DOWN again: its tasks fail, and a launched one is started anew.
 *
 * A worker whose connection only dropped may say hello again. If it is the same process and had
 * been UP, it has its tensors, so it goes straight to UP: `init` would overwrite newer ones.
 *
 * With `restart: together` the loss of one rank gives up all the others, and they are launched in
 * one go once the last has exited. */
#ifndef MC_BROKER_CORE_WORKERS_SUPERVISE_H
#define MC_BROKER_CORE_WORKERS_SUPERVISE_H

#include "broker/core/requests/request.h"

enum { MC_CRASH_LOOP = 3 }; /* losses in a row */

typedef enum { MC_WORKER_DOWN, MC_WORKER_STARTING, MC_WORKER_UP } mc_worker_state;

typedef struct {
    mc_worker_state state;
    bool launched;           /* started by us, and not yet seen to exit */
    bool given_up;           /* and ordered killed */
    const char *lose_reason; /* why the next tick will give it up, or NULL */
    bool is_excused;         /* its last start took too long, or was ended for another's sake */
    bool is_stopping;        /* on purpose, so its end is no loss */
    bool is_loaded;          /* a successor has run what was kept before its `init` ended */
    bool holds_step_state;   /* a pipeline would stop if this process ended */
    bool was_up;             /* when it was last lost */
    bool resumes;            /* it is STARTING, and needs no steps */
    char fault[400];         /* why it was last lost, or did not start */
    int32_t losses;          /* since it last stayed up */
    int32_t doublings;       /* of the wait before its next launch */
    int32_t starts;          /* how often it has come up */
    uint32_t init_step;      /* the next one */
    int64_t replayed;        /* the number of the last kept request that it was sent again */
    int64_t kept_before;     /* the number of the last call when its `init` ended */
    int64_t start_at_ms, launched_ms, up_at_ms;
    int64_t kill_at_ms;   /* when one that is stopping is killed; else 0 */
    int64_t rejoin_by_ms; /* when a launched worker whose connection dropped is killed; else 0 */
} mc_worker_life;

typedef struct {
    struct mc_worker *by_address; /* those that are not down */
    int64_t epoch;                /* rises whenever a worker comes up or goes down */
    int64_t due_ms;
    int64_t launch_round; /* ranks that are launched together share one */
    bool started;         /* each mesh has had its min_workers up, at one time */
    mc_error start_fault;
} mc_supervisor;

/* Unless it is external. */
void mc_worker_launch_soon(mc_core *core, struct mc_worker *worker);

/* It has been launched or has said hello, and is not yet up. */
bool mc_worker_is_starting(const struct mc_worker *worker);

/* "down", "starting" or "up". */
const char *mc_worker_state_name(const struct mc_worker *worker);

/* Ends its process on purpose: with SIGTERM and later SIGKILL, or an external one's with `stop`. It
 * is down at once, and any task that it has fails. */
void mc_worker_stop(mc_core *core, struct mc_worker *worker);

/* Has the next tick give it up, although it is well. `cause` is a constant. */
void mc_worker_lose_soon(mc_core *core, struct mc_worker *worker, const char *cause);

/* Launches and gives up what is due. Gives the time of the next. */
int64_t mc_supervisor_tick(mc_core *core);

/* Makes the next tick look. */
void mc_supervisor_wake(mc_core *core);

/* NULL if no worker has this address. */
struct mc_worker *mc_worker_at(const mc_core *core, mc_bytes address);

/* Reports its loss, and has its process killed. `cause` continues a sentence about it: "closed its
 * connection". */
void mc_worker_give_up(mc_core *core, struct mc_worker *worker, const char *cause);

/* Gives it up, unless it is down. */
void mc_worker_lose(mc_core *core, struct mc_worker *worker, const char *cause);

/* The same for one that has left in good order. Its process gets some time to clean up and exit. */
void mc_worker_left(mc_core *core, struct mc_worker *worker, const char *cause);

/* Its connection has closed. A launched worker that can rejoin gets some time for that. */
void mc_worker_disconnected(mc_core *core, struct mc_worker *worker);

/* Kills a launched worker that is not up, so that it is started again. */
void mc_worker_abandon_start(mc_core *core, struct mc_worker *worker, const char *cause);

/* Launches at once the workers of a mesh that wait to be started again. */
void mc_mesh_restart_now(mc_core *core, struct mc_mesh *mesh);

/* A record for it could not be queued, so it would hold a credit or wait in a collective for ever.
 * It is given up at the next tick, as a loss now would disturb the request in hand. */
void mc_worker_missed_record(mc_core *core, struct mc_worker *worker);

/* Sends `stop` on each connection of an external worker, as a handler may keep it from hearing
 * some. Does nothing to a launched one. */
void mc_worker_expel(mc_core *core, const struct mc_worker *worker, const mc_error *why);

/* Sends `stop`. */
void mc_worker_dismiss(mc_core *core, mc_bytes address, const mc_error *why);

#endif
