/* The worker's side of a collective op, which all selected ranks run or none. Its ranks enter the
 * handler together, and tell the broker when they leave it. The broker's side, and the reasons, are
 * in broker/core/calls/collective_op.h. */
#ifndef MC_ACTORS_RUNTIME_COLLECTIVE_OP_H
#define MC_ACTORS_RUNTIME_COLLECTIVE_OP_H

#include "actors/runtime/op.h"

/* Whether this call of the op needs the two functions below around its handler. */
bool mc_collective_op_applies(const mc_call *call, const mc_actor *actor, const mc_op *op);

/* Blocks until all ranks have come. A member of a batch that any rank has refused then has that
 * error on all. A single request has no `members`. */
mc_status mc_collective_op_enter_handler(mc_call *call, const mc_op *op, mc_batch_member *members,
                                         size_t count, mc_error *err);

/* Takes the handler's status, and gives the call's. */
mc_status mc_collective_op_leave_handler(mc_call *call, const mc_op *op, mc_status status,
                                         mc_error *err);

/* The sharing of refusals alone, for an actor that finds more of them by itself. */
mc_status mc_share_refusals(mc_call *call, mc_batch_member *members, size_t count, mc_error *err);

#endif
