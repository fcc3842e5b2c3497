/* What a reload does to the meshes.
 *
 *   kept       nothing but live keys differ.
 *   resized    only its first dimension differs, so its ranks keep their coordinates and their
 *              processes. Ranks are added or removed at the end.
 *   restarted  its workers must start otherwise: a rolling restart (restart/rolling.h).
 *   new        it is added, or reshaped. A reshaped mesh gets a twin, which takes its place.
 *
 * Workers that are joining or leaving lie where no new request finds them: in `mesh->workers` from
 * `count` on, or in a mesh of the list `reload.unlisted`. Those that leave serve until every
 * request that was admitted before the switch has ended. */
#ifndef MC_BROKER_CORE_RELOAD_MESH_CHANGES_H
#define MC_BROKER_CORE_RELOAD_MESH_CHANGES_H

#include "broker/core/core.h"

struct mc_mesh;
struct mc_worker;

typedef enum { MC_MESH_LISTED, MC_MESH_JOINING, MC_MESH_LEAVING } mc_mesh_standing;

typedef struct {
    mc_mesh_standing standing;
    bool is_claimed;    /* the reload under way changes or removes it */
    bool is_restarting; /* and has begun a rolling restart */
    bool rolls_back;    /* some of its workers may run the config of a reload that failed */
    bool is_superseded; /* it has, or is about to get, a twin. It launches nothing, since the hellos
                           of the two would look alike */
    int32_t joining, leaving;       /* ranks from `count` on; never both */
    int64_t requests;               /* that have not ended; requests/request.c */
    int64_t old_requests, last_old; /* those that the leaving wait for, and the last's arrival */
} mc_mesh_change;

/* The stages of reload.h, for `core->reload.next`. */
mc_status mc_mesh_changes_check(mc_core *core, const mc_config *next, mc_error *err);
mc_status mc_mesh_changes_prepare(mc_core *core, mc_error *err);
void mc_mesh_changes_abort(mc_core *core, const mc_error *why);
void mc_mesh_changes_commit(mc_core *core);

/* Stops and frees what has drained, and rolls back. */
void mc_mesh_changes_tick(mc_core *core);

/* Fails if the reload under way could no longer be applied with a request kept on this mesh. */
mc_status mc_mesh_check_may_keep(const mc_core *core, const struct mc_mesh *mesh, mc_error *err);

/* As mc_find_mesh, for a worker's hello, which may be for a mesh that is not listed. */
mc_status mc_mesh_for_hello(mc_core *core, const char *name, mc_value hello, struct mc_mesh **out,
                            mc_error *err);

#endif
