/* The core's life, and its clock. */
#include "broker/core/state.h"

#include "broker/core/calls/partials.h"
#include "broker/core/clients/deferred_reply.h"
#include "broker/core/dispatch/dispatch.h"
#include "broker/core/dispatch/workload.h"
#include "broker/core/requests/expiry.h"
#include "broker/core/requests/kept_writes.h"
#include "broker/core/workers/hello.h"

static void lay_out_workers(mc_core *core) {
    mc_worker *workers = core->workers;
    for (size_t i = 0; i < core->config->mesh_count; i++) {
        const mc_mesh_config *config = &core->config->meshes[i];
        mc_mesh *mesh = &core->meshes[i];
        *mesh = (mc_mesh){
            .config = config, .workers = workers, .count = mc_slice_count(&config->shape)};
        for (int32_t rank = 0; rank < mesh->count; rank++)
            workers[rank] = (mc_worker){.mesh = mesh, .rank = rank};
        workers += mesh->count;
    }
    core->worker_count = (int32_t)(workers - core->workers);
}

mc_core *mc_core_new(const mc_config *config, int64_t now_ms) {
    int32_t worker_count = mc_config_workers(config);
    assert(worker_count > 0);
    mc_core *core = malloc(sizeof *core);
    if (!core)
        return NULL;
    *core = (mc_core){.config = config,
                      .now_ms = now_ms,
                      .born_ms = now_ms,
                      .meshes = calloc(config->mesh_count, sizeof *core->meshes),
                      .workers = calloc((size_t)worker_count, sizeof *core->workers),
                      .request_arena = mc_arena_new(),
                      .reply_arena = mc_arena_new()};
    if (!core->meshes || !core->workers || !core->request_arena || !core->reply_arena ||
        !mc_clients_init(&core->clients)) {
        mc_core_destroy(&core);
        return NULL;
    }
    mc_arena_set_copy_queue(core->reply_arena, &core->actions.copies);
    lay_out_workers(core);
    mc_supervisor_start(core);
    mc_watchdog_start(core);
    return core;
}

void mc_core_destroy(mc_core **core_at) {
    mc_core *core = *core_at;
    if (!core)
        return;
    mc_core_drain(core);
    for (int32_t i = 0; i < core->worker_count; i++)
        mc_worker_lose(core, &core->workers[i], "was stopped");
    mc_core_cancel_all(core, core->now_ms);
    mc_kept_writes_clear(core);
    assert(core->requests.bytes == 0 && core->requests.reserved_bytes == 0);

    mc_replay_log_clear(&core->replay_log);
    mc_deadlines_clear(&core->deadlines);
    mc_actions_clear(core);
    mc_clients_clear(&core->clients);
    mc_request_cache_clear(&core->request_cache);
    for (size_t i = 0; core->meshes && i < core->config->mesh_count; i++) {
        assert(!core->meshes[i].lines.by_key);
        mc_mesh_forget_actors(&core->meshes[i]);
        mc_workloads_clear(&core->meshes[i]);
    }
    mc_arena_destroy(&core->request_arena);
    mc_arena_destroy(&core->reply_arena);
    free(core->workers);
    free(core->meshes);
    free(core);
    *core_at = NULL;
}

int64_t mc_core_tick(mc_core *core, int64_t now_ms) {
    core->now_ms = now_ms;
    mc_expire_requests(core);
    int64_t next_ms = mc_watchdog_tick(core);
    next_ms = mc_sooner(next_ms, mc_supervisor_tick(core));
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
