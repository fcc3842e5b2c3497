/* Admission. The broker accepts a request, which then waits for dispatch, or refuses it. */
#ifndef MC_BROKER_CORE_REQUESTS_ADMIT_H
#define MC_BROKER_CORE_REQUESTS_ADMIT_H

#include "broker/core/requests/replay_log.h"
#include "broker/core/requests/request.h"

/* Refuses a request for which the limits leave no room. `split` changes its arguments. */
mc_status mc_admit(mc_core *core, mc_requester *requester, const mc_target *target, mc_error *err);

/* For a starting worker: a step of its mesh's `init`, or its part of a kept request. */
mc_status mc_admit_init(mc_core *core, struct mc_worker *worker, mc_value step, mc_error *err);
mc_status mc_admit_replay(mc_core *core, struct mc_worker *worker, mc_replay_entry *entry,
                          mc_error *err);

#endif
