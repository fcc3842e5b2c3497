/* Where a waiting request could go now. */
#ifndef MC_BROKER_CORE_DISPATCH_CHOICE_H
#define MC_BROKER_CORE_DISPATCH_CHOICE_H

#include "broker/core/dispatch/rank_set.h"
#include "broker/core/requests/request.h"

typedef struct {
    bool found;     /* there is a choice that is up and not barred; the rest is about that */
    int32_t offset; /* of its slice */
    bool has_room, is_idle;
} mc_choice;

/* The best of a request's choices: one with room, then the least work, then the longest since `?`
 * took it. A bound request has one choice. `barred` may be NULL. */
mc_choice mc_choose(const mc_core *core, const mc_request *request, const mc_rank_set *barred);

/* For a request that is bound before its turn comes. Its workers may be held. */
mc_choice mc_choose_at_admission(const mc_core *core, const mc_request *request);

/* In an ordered mesh, nothing of its priority may pass a bound request. So holding it back gains
 * little, and it counts as having room, or as idle, when any one of its workers does. */
bool mc_request_goes_eagerly(const mc_request *request);

/* The worker that the task would have if its request took this choice. */
struct mc_worker *mc_choice_worker(const mc_task *task, mc_choice choice);

/* Makes the choice the request's own, with its header and its tasks' workers. */
mc_status mc_choice_take(mc_core *core, mc_request *request, mc_choice choice, mc_error *err);

#endif
