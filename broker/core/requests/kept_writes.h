/* With `state_dir`, a change to the kept requests counts once it is on the disk, and its reply
 * waits for that. The core's caller makes the writes, one at a time and in this order. */
#ifndef MC_BROKER_CORE_REQUESTS_KEPT_WRITES_H
#define MC_BROKER_CORE_REQUESTS_KEPT_WRITES_H

#include "broker/core/requests/replay_log.h"

/* For a request with `keep` that has succeeded on its workers. On success its reply is sent later.
 */
mc_status mc_kept_write(mc_core *core, mc_request *request, mc_error *err);

/* The same for `broker.forget`. */
mc_status mc_kept_write_removal(mc_core *core, const mc_requester *requester,
                                const struct mc_mesh *mesh, const char *name, mc_error *err);

/* Fails the writes that remain. */
void mc_kept_writes_clear(mc_core *core);

#endif
