/* The ops that workers list in their hellos. Workers that list the same share one copy.
 *
 * A mesh offers every op that one of its connected workers lists, as the newest list describes it.
 * While none is connected it offers what it last did. */
#ifndef MC_BROKER_CORE_WORKERS_OP_LISTS_H
#define MC_BROKER_CORE_WORKERS_OP_LISTS_H

#include "broker/core/core.h"

struct mc_mesh;
struct mc_worker;

typedef struct mc_op_list {
    struct mc_op_list *prev, *next;
    mc_arena *arena; /* holds it */
    mc_value actors;
    int32_t refs;
    int32_t offered_by; /* connected workers that are not spare */
} mc_op_list;

typedef struct {
    mc_op_list *all;     /* oldest first */
    mc_op_list *offered; /* holds the mesh's `actors` */
} mc_op_lists;

/* A reference to the list that has these actors. NULL when there is no memory. */
mc_op_list *mc_op_list_for(struct mc_mesh *mesh, mc_value actors);
void mc_op_list_unref(struct mc_mesh *mesh, mc_op_list **list);

/* The ops of the worker's hello start, or cease, to count for its mesh. */
void mc_op_lists_offer(mc_core *core, const struct mc_worker *worker);
void mc_op_lists_withdraw(mc_core *core, const struct mc_worker *worker);

void mc_op_lists_clear(struct mc_mesh *mesh);

#endif
