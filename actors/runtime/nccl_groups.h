/* The NCCL groups that a worker has joined, cached from one collective to the next. */
#ifndef MC_ACTORS_RUNTIME_NCCL_GROUPS_H
#define MC_ACTORS_RUNTIME_NCCL_GROUPS_H

#include "actors/runtime/call.h"

typedef struct mc_nccl_group {
    struct mc_nccl_group *prev, *next; /* the most recently used first */
    mc_slice ranks;
    mc_group_id id;
    mc_group *group; /* NULL if NCCL could not start for these ranks, whose data is then relayed */
} mc_nccl_group;

/* Selections with other labels or views share a group if they list the same ranks. NULL if there is
 * none. */
mc_nccl_group *mc_nccl_groups_find(const mc_runtime *runtime, const mc_slice *ranks);

/* Leaves the least recently used group if the cache is full. */
void mc_nccl_groups_make_room(mc_runtime *runtime);

/* Caches a group, or NULL. If this fails, the group is left. */
mc_status mc_nccl_groups_add(mc_runtime *runtime, const mc_slice *ranks, const mc_group_id *id,
                             mc_group *group, mc_nccl_group **out, mc_error *err);

void mc_nccl_groups_mark_used(mc_runtime *runtime, mc_nccl_group *cached);
void mc_nccl_groups_leave(mc_runtime *runtime, mc_nccl_group *cached);
void mc_nccl_groups_clear(mc_runtime *runtime);

#endif
