/* Dispatch. An admitted request waits in the broker until workers have room for it. It then gets
 * its number, and joins all their queues in one step. So every worker sees one order, and
 * overlapping collectives cannot wait for each other in a circle.
 *
 * lines.h says who may go next, choice.h where to, batch.h with whom, and shed.h who is refused. */
#ifndef MC_BROKER_CORE_DISPATCH_DISPATCH_H
#define MC_BROKER_CORE_DISPATCH_DISPATCH_H

#include "broker/core/dispatch/choice.h"

/* Dispatches all that can go, and gives the time at which a batch's wait ends. */
int64_t mc_dispatch_tick(mc_core *core);

/* Puts a request that has started in its line, or back there. */
mc_status mc_dispatch_later(mc_request *request, mc_error *err);

/* Dispatches a request that is in no line, whether or not there is room. If that fails, it ends. */
void mc_dispatch_to(mc_core *core, mc_request *request, mc_choice choice);

/* Fails the worker's part of the requests that wait for it, and those left without a choice. */
void mc_dispatch_worker_lost(mc_core *core, const struct mc_worker *worker, mc_fault fault);

/* The worker gets a new process: fails the waiting steps that need the old one's state. */
void mc_dispatch_state_lost(mc_core *core, const struct mc_worker *worker);

#endif
