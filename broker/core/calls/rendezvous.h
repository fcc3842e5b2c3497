/* Exchanges: the members of a group each send a value, and each gets all of them. Workers build
 * collectives on this. As the broker sees who waits for whom, a rank that ends its request fails
 * the ranks that wait for it, and nobody waits for ever.
 *
 * Workers on one host exchange on a board in shared memory instead, and come here only when one of
 * them is late. Their values stay on the board, and each sends just its token. */
#ifndef MC_BROKER_CORE_CALLS_RENDEZVOUS_H
#define MC_BROKER_CORE_CALLS_RENDEZVOUS_H

#include "broker/core/requests/request.h"

/* A worker's `exchange` record, which `arena` holds. That is taken while the task waits. */
void mc_exchange_enter(mc_core *core, mc_task *task, mc_arena **arena, mc_value record);

/* A worker's `watch` record: it has met a group in shared memory, and gone on to NCCL. */
void mc_exchange_watch(mc_core *core, mc_task *task, mc_value record);

/* The task has its outcome: aborts those who need it. */
void mc_exchange_leave(mc_core *core, mc_task *gone);

bool mc_exchange_is_waiting(const mc_task *task);

/* Forgets its part, and tells nobody. */
void mc_exchange_drop(mc_task *task);

#endif
