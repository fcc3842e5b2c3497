/* The core's life, its clock and its queue of actions. */
#include "broker/core/state.h"

#include <stdarg.h>
#include <stdio.h>

static void lay_out_workers(mc_core *core) {
    mc_worker *worker = core->workers;
    for (size_t i = 0; i < core->config->mesh_count; i++) {
        const mc_mesh_config *config = &core->config->meshes[i];
        mc_mesh *mesh = &core->meshes[i];
        *mesh = (mc_mesh){config, worker, mc_slice_count(&config->shape)};
        int64_t start_at_ms = config->launch == MC_LAUNCH_EXTERNAL ? MC_NEVER : core->now_ms;
        for (int32_t rank = 0; rank < mesh->count; rank++)
            *worker++ = (mc_worker){.mesh = mesh, .rank = rank, .start_at_ms = start_at_ms};
    }
}

mc_core *mc_core_new(const mc_config *config, int64_t now_ms) {
    mc_core *core = malloc(sizeof *core);
    if (!core)
        return NULL;
    *core = (mc_core){.config = config, .now_ms = now_ms, .born_ms = now_ms};
    core->supervise_at_ms = core->beat_at_ms = now_ms;
    core->meshes = calloc(config->mesh_count, sizeof *core->meshes);
    int32_t count = mc_config_workers(config);
    core->workers = count ? calloc((size_t)count, sizeof *core->workers) : NULL;
    core->unread = mc_meter_new(NULL);
    core->pipelines = calloc(config->pipeline_count + 1, sizeof *core->pipelines);
    if (!core->meshes || !core->workers || !core->pipelines || !core->unread) {
        mc_core_destroy(&core);
        return NULL;
    }
    core->worker_count = count;
    for (size_t i = 0; i < config->pipeline_count; i++)
        core->pipelines[i].pipeline = (int32_t)i;
    lay_out_workers(core);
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
    mc_kept_clear(core);
    for (mc_action action; mc_core_next_action(core, &action);)
        mc_action_clear(&action);
    for (size_t i = 0; core->meshes && i < core->config->mesh_count; i++)
        mc_arena_destroy(&core->meshes[i].actors_arena);
    mc_clients_destroy(core);
    mc_meter_destroy(&core->unread);
    free(core->actions);
    free(core->heap);
    free(core->pipelines);
    free(core->workers);
    free(core->meshes);
    free(core);
    *core_at = NULL;
}

int64_t mc_core_tick(mc_core *core, int64_t now_ms) {
    core->now_ms = now_ms;
    while (core->pending && core->heap->at_ms <= now_ms) {
        char message[80];
        snprintf(message, sizeof message, "no result within the deadline of %lld ms",
                 (long long)core->heap->request->origin.spec.timeout_ms);
        mc_request_stop(core, core->heap->request, MC_TIMEOUT, message);
    }
    while (core->supervise_at_ms <= now_ms) { /* supervising can itself make more of it due */
        core->supervise_at_ms = MC_NEVER;
        int64_t next_ms = mc_supervise(core);
        core->supervise_at_ms = next_ms < core->supervise_at_ms ? next_ms : core->supervise_at_ms;
    }
    int64_t deadline_ms = core->pending ? core->heap->at_ms : MC_NEVER;
    return deadline_ms < core->supervise_at_ms ? deadline_ms : core->supervise_at_ms;
}

mc_status mc_core_started(const mc_core *core, mc_error *err) {
    if (core->started)
        return MC_OK;
    if (core->start_fault.code)
        return mc_fail(err, MC_FAILED, "%s", core->start_fault.text);
    return MC_UNAVAILABLE;
}

void mc_core_set_reporter(mc_core *core, mc_pipeline_reporter reporter) {
    core->report = reporter;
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
    while (core->pending)
        mc_request_stop(core, core->heap->request, MC_CANCELLED, "the broker is stopping");
}

size_t mc_core_pending(const mc_core *core) {
    return core->pending;
}

size_t mc_core_held_bytes(const mc_core *core) {
    return core->held_bytes + core->kept_bytes + mc_meter_bytes(core->unread);
}

void mc_action_clear(mc_action *action) {
    mc_bytes_unref(&action->address);
    mc_msg_clear(&action->msg);
}

bool mc_core_emit(mc_core *core, mc_action action) {
    if (core->action_count == core->action_capacity) {
        size_t capacity = 2 * core->action_capacity + 64;
        mc_action *actions = reallocarray(core->actions, capacity, sizeof *actions);
        if (!actions) {
            mc_action_clear(&action);
            return false;
        }
        core->actions = actions;
        core->action_capacity = capacity;
    }
    core->actions[core->action_count++] = action;
    return true;
}

bool mc_core_next_action(mc_core *core, mc_action *out) {
    if (core->first_action == core->action_count) {
        core->first_action = core->action_count = 0;
        return false;
    }
    *out = core->actions[core->first_action++];
    return true;
}

bool mc_core_tell(mc_core *core, const mc_worker *worker, mc_msg *msg) {
    int32_t index = worker->mesh ? (int32_t)(worker - core->workers) : -1;
    mc_action action = {MC_TO_WORKER, index, worker->batches, mc_bytes_ref(worker->address), *msg};
    *msg = (mc_msg){0};
    return mc_core_emit(core, action);
}

bool mc_core_tell_value(mc_core *core, const mc_worker *worker, mc_value record) {
    mc_msg msg = {0};
    mc_error err;
    if (mc_encode(record, MC_FRAMES_LARGE, &msg, &err) == MC_OK)
        return mc_core_tell(core, worker, &msg);
    mc_msg_clear(&msg);
    return false;
}

void mc_core_log(mc_core *core, const char *format, ...) {
    char line[800];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    mc_action action = {.kind = MC_LOG, .worker = -1, .msg.count = 1};
    if (mc_bytes_copy(line, strlen(line) + 1, &action.msg.few[0]))
        mc_core_emit(core, action);
}
