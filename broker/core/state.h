/* The inside of the core. Each part of it has its own header, and only the .c file beside that
 * header writes the part's fields. Any file of the core may read them.
 *
 * A request passes through clients/intake.c (parsed), requests/target.c (workers found),
 * requests/admit.c (accepted), dispatch/dispatch.c (bound, and perhaps batched), workers/queue.c
 * (sent), workers/worker_records.c (result read), requests/request.c (ended) and clients/reply.c
 * (answered). */
#ifndef MC_BROKER_CORE_STATE_H
#define MC_BROKER_CORE_STATE_H

#include "broker/core/actions.h"
#include "broker/core/clients/client.h"
#include "broker/core/clients/request_cache.h"
#include "broker/core/counters.h"
#include "broker/core/reload/reload_state.h"
#include "broker/core/requests/deadlines.h"
#include "broker/core/requests/replay_log.h"
#include "broker/core/requests/request.h"
#include "broker/core/workers/start.h"
#include "broker/core/workers/watchdog.h"
#include "broker/core/workers/worker.h"

struct mc_core {
    /* core.c, though each event sets `now_ms` */
    const mc_config *config;       /* the one in force; reload/reload.c replaces it */
    const mc_config *first_config; /* see reload/programs.h */
    int64_t now_ms, fine_us, born_ms, longest_turn_us;
    bool draining;
    mc_status_reporter reporter;
    mc_value share_token;
    mc_mesh *meshes;                       /* a list, in the config's order */
    mc_arena *request_arena, *reply_arena; /* scratch, reset after each use */

    /* workers/worker.c */
    mc_worker *workers;   /* a list */
    int32_t worker_count; /* without the spare ones */
    mc_worker_numbers worker_numbers;

    mc_actions actions;
    mc_clients clients;
    mc_request_cache request_cache;
    mc_requests requests;
    mc_deadlines deadlines;
    mc_replay_log replay_log;
    mc_supervisor supervisor;
    mc_watchdog watchdog;
    struct mc_restart_request *restart_requests;
    mc_ciphertext ciphertext;
    mc_counters counters;
    mc_reload reload;
};

static inline int64_t mc_core_now_us(const mc_core *core) {
    return core->fine_us > core->now_ms * 1000 ? core->fine_us : core->now_ms * 1000;
}

static inline int64_t mc_nesting_limit(const mc_core *core) {
    return core->config->limits.nesting ? core->config->limits.nesting : MC_MAX_DEPTH;
}

/* All that counts against limits.queue_bytes. */
size_t mc_core_held_bytes(const mc_core *core);

#endif
