/* Collective ops: users' handlers that may talk to each other behind the broker's back, as through
 * torch.distributed. Such a library pairs each rank's next message with its peers', whichever
 * request it belongs to. So all ranks of a request must run the handler equally far.
 *
 * They enter it by one exchange, which fails unless all come. Each then says when it leaves, or
 * fails its call. In between they are not aborted, as each would notice that at another place.
 *
 * If all leave, or all fail alike, nothing is left half sent. After any other ending the ranks are
 * restarted. The exception is a handler that is seen to use the broker's own exchanges, in a mesh
 * without `restart: together`: rendezvous.h mends that. */
#ifndef MC_BROKER_CORE_CALLS_COLLECTIVE_OP_H
#define MC_BROKER_CORE_CALLS_COLLECTIVE_OP_H

#include "broker/core/requests/request.h"

/* All the request's ranks enter. `uses_exchanges` is what they remember of this op. */
void mc_collective_op_enter(mc_request *request, bool uses_exchanges);

/* Call it for each exchange that a task begins. */
void mc_collective_op_note_exchange(mc_core *core, mc_task *task);

/* The handler has returned, or with a fault its call has ended. Does nothing unless it is inside.
 */
void mc_collective_op_leave(mc_core *core, mc_task *task, mc_fault fault);

/* Whether the task must not be aborted now. */
bool mc_collective_op_shields(const mc_task *task);

/* Restarts the ranks that have been waited for long enough. Gives the time of the next. */
int64_t mc_collective_ops_tick(mc_core *core);

#endif
