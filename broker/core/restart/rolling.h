/* A rolling restart replaces a mesh's processes, a team at a time (teams.h), and fails no request.
 *
 * Each rank of the team gets a successor: a spare worker, which runs `init` and the kept requests
 * while the old process serves. Then the ranks are held, so that new requests wait in the broker.
 * Once the old processes have finished their queues, and the successors have run what was kept
 * meanwhile, the ranks take over the new processes in one step. The next team's turn comes when the
 * old ones have exited.
 *
 * With `drain_first`, and for external workers, the ranks are held, drained and stopped before the
 * successors start. */
#ifndef MC_BROKER_CORE_RESTART_ROLLING_H
#define MC_BROKER_CORE_RESTART_ROLLING_H

#include "broker/core/core.h"

struct mc_mesh;
struct mc_worker;

typedef enum {
    MC_RESTART_IDLE,
    MC_RESTART_CHOOSING,  /* the next team */
    MC_RESTART_CLEARING,  /* old processes that cannot stay beside the new ones are ending */
    MC_RESTART_LOADING,   /* the successors are starting */
    MC_RESTART_SWITCHING, /* the ranks are held */
    MC_RESTART_LEAVING    /* the old processes are ending, or after a fault the new ones */
} mc_restart_phase;

typedef struct {
    mc_restart_phase phase;
    const mc_mesh_config *config; /* of the new processes */
    int64_t phase_began_ms;
    int32_t wanted, replaced; /* ranks */
    mc_error fault;
} mc_restart;

typedef struct {
    bool is_due;     /* the restart has yet to replace it */
    bool is_in_turn; /* and is doing so now */
    struct mc_worker *successor;
    bool is_successor;
} mc_worker_replacement;

/* Fails if a client's restart could not begin now. `force` goes on although a pipeline would stop.
 */
mc_status mc_restart_check(const mc_core *core, const struct mc_mesh *mesh, bool force,
                           mc_error *err);

/* Replaces the workers that do not suit `config`, or with NULL all of them. It has as
 * many ranks as the mesh. The mesh's own config is left as it is. */
mc_status mc_restart_begin(mc_core *core, struct mc_mesh *mesh, const mc_mesh_config *config,
                           bool force, mc_error *err);

/* Of the last restart: MC_UNAVAILABLE while it runs. After a failure, the ranks that were replaced
 * stay so. */
mc_status mc_restart_outcome(const struct mc_mesh *mesh, mc_error *err);

/* Makes a running restart end as `cancelled`, once its new processes have gone. */
void mc_restart_cancel(mc_core *core, struct mc_mesh *mesh, const char *why);

void mc_restart_tick(mc_core *core, struct mc_mesh *mesh);

/* "waiting", "loading" or "draining" for a worker that is being replaced; else NULL. */
const char *mc_restart_stage(const struct mc_worker *worker);

#endif
