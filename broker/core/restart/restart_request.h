/* `broker.restart`: the rolling restart of one mesh, or of each in turn, and its one reply. */
#ifndef MC_BROKER_CORE_RESTART_RESTART_REQUEST_H
#define MC_BROKER_CORE_RESTART_RESTART_REQUEST_H

#include "broker/core/clients/requester.h"

struct mc_mesh;

/* With NULL for `only`, every mesh whose workers the broker launches. If this succeeds, a later
 * tick sends the reply. */
mc_status mc_restart_request_begin(mc_core *core, const mc_requester *requester,
                                   struct mc_mesh *only, bool force, mc_error *err);

/* Ends the restart of one mesh or of all, whoever began it. Gives how many were running. */
int64_t mc_restart_requests_cancel(mc_core *core, const struct mc_mesh *only);

void mc_restart_requests_tick(mc_core *core);
void mc_restart_requests_clear(mc_core *core);

#endif
