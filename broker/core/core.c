/* The core's life, and its clock. */
#include "broker/core/state.h"

#include "broker/core/calls/collective_op.h"
#include "broker/core/calls/partials.h"
#include "broker/core/clients/deferred_reply.h"
#include "broker/core/dispatch/dispatch.h"
#include "broker/core/requests/expiry.h"
#include "broker/core/requests/kept_writes.h"
#include "broker/core/restart/restart_request.h"

static bool add_meshes(mc_core *core) {
    for (size_t i = 0; i < core->config->mesh_count; i++)
        if (!mc_mesh_add(core, &core->meshes, &core->config->meshes[i]))
            return false;
    return true;
}

mc_core *mc_core_new(const mc_config *config, int64_t now_ms) {
    assert(config && mc_config_workers(config) > 0);
    mc_core *core = malloc(sizeof *core);
    if (!core)
        return NULL;
    *core = (mc_core){.config = mc_config_ref(config),
                      .first_config = mc_config_ref(config),
                      .now_ms = now_ms,
                      .born_ms = now_ms,
                      .request_arena = mc_arena_new(),
                      .reply_arena = mc_arena_new()};
    if (!add_meshes(core) || !core->request_arena || !core->reply_arena ||
        !mc_clients_init(&core->clients)) {
        mc_core_destroy(&core);
        return NULL;
    }
    mc_arena_set_copy_queue(core->reply_arena, &core->actions.copies);
    mc_watchdog_start(core);
    return core;
}

void mc_core_destroy(mc_core **core_at) {
    mc_core *core = *core_at;
    if (!core)
        return;
    mc_core_drain(core);
    mc_reload_clear(core);
    for (mc_mesh *mesh = core->meshes; mesh; mesh = mesh->next)
        mc_restart_tick(core, mesh); /* which now ends it */
    for (mc_worker *worker = core->workers; worker; worker = worker->next)
        mc_worker_lose(core, worker, "was stopped");
    mc_core_cancel_all(core, core->now_ms);
    mc_kept_writes_clear(core);
    assert(core->requests.bytes == 0 && core->requests.reserved_bytes == 0);

    mc_replay_log_clear(&core->replay_log);
    mc_restart_requests_clear(core);
    mc_deadlines_clear(&core->deadlines);
    mc_actions_clear(core);
    mc_clients_clear(&core->clients);
    mc_request_cache_clear(&core->request_cache);
    while (core->workers)
        mc_worker_destroy(core, core->workers);
    while (core->meshes)
        mc_mesh_remove(&core->meshes, core->meshes);
    while (core->reload.unlisted)
        mc_mesh_remove(&core->reload.unlisted, core->reload.unlisted);
    mc_arena_destroy(&core->request_arena);
    mc_arena_destroy(&core->reply_arena);
    free(core->worker_numbers.workers);
    mc_config_unref(&core->config);
    mc_config_unref(&core->first_config);
    free(core);
    *core_at = NULL;
}

int64_t mc_core_tick(mc_core *core, int64_t now_ms) {
    core->now_ms = now_ms;
    mc_expire_requests(core);
    int64_t next_ms = mc_watchdog_tick(core);
    next_ms = mc_sooner(next_ms, mc_collective_ops_tick(core));
    next_ms = mc_sooner(next_ms, mc_supervisor_tick(core));
    for (mc_mesh *mesh = core->meshes; mesh; mesh = mesh->next)
        mc_restart_tick(core, mesh);
    mc_restart_requests_tick(core);
    mc_mesh_changes_tick(core);
    if (mc_copies_pending(&core->actions))
        mc_copies_advance(core, MC_COPY_STEP_BYTES / 2); /* a turn may have two ticks */
    next_ms = mc_sooner(next_ms, mc_dispatch_tick(core));
    next_ms = mc_sooner(next_ms, mc_ciphertext_tick(core));
    next_ms = mc_sooner(next_ms, mc_partials_tick(core));
    next_ms = mc_sooner(next_ms, mc_deferred_replies_tick(core));
    if (mc_copies_pending(&core->actions))
        return now_ms;
    return mc_sooner(mc_sooner(next_ms, core->supervisor.due_ms), mc_first_deadline_ms(core));
}

const mc_config *mc_core_config(const mc_core *core) {
    return core->config;
}

void mc_core_set_reporter(mc_core *core, mc_status_reporter reporter) {
    core->reporter = reporter;
}

void mc_core_set_share_token(mc_core *core, uint64_t token) {
    core->share_token = token ? mc_int((int64_t)token) : mc_nil();
}

void mc_core_refine_clock(mc_core *core, int64_t now_us) {
    core->fine_us = now_us;
}

void mc_core_note_turn(mc_core *core, int64_t cpu_us) {
    core->longest_turn_us = cpu_us > core->longest_turn_us ? cpu_us : core->longest_turn_us;
}

void mc_core_drain(mc_core *core) {
    core->draining = true;
}

void mc_core_cancel_all(mc_core *core, int64_t now_ms) {
    core->now_ms = now_ms;
    while (core->deadlines.count)
        mc_request_stop(core, mc_deadlines_first(&core->deadlines), MC_CANCELLED,
                        "the broker is stopping");
    mc_deferred_replies_cancel(core, "the broker is stopping");
    mc_copies_advance(core, SIZE_MAX);
}

size_t mc_core_pending(const mc_core *core) {
    return core->deadlines.count + (core->actions.held || core->clients.deferred);
}

size_t mc_core_held_bytes(const mc_core *core) {
    return core->requests.bytes + core->requests.reserved_bytes + core->ciphertext.bytes +
           core->replay_log.bytes + core->actions.copies.bytes +
           mc_meter_bytes(core->clients.unread);
}
