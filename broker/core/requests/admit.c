#include "broker/core/requests/admit.h"

#include "broker/core/calls/call_records.h"
#include "broker/core/clients/reply.h"
#include "broker/core/dispatch/batch.h"
#include "broker/core/dispatch/dispatch.h"
#include "broker/core/reload/programs.h"
#include "broker/core/requests/room.h"
#include "broker/core/state.h"
#include "codec/protocol/step.h"

static mc_status describe(mc_request *request, const mc_requester *requester,
                          const mc_target *target, mc_error *err) {
    const mc_request_keys *keys = &requester->keys;
    request->workload = target->workload;
    request->batch.rule = target->batch;
    request->is_bound = !target->chosen;
    request->header = mc_shared_header_for(request->tasks->worker->queue.last_header, keys, target);
    if (!request->header)
        return mc_fail_memory(err);
    return mc_requester_copy(requester, request->arena, &request->requester, err);
}

/* Whether it leaves something that a later request may read. A run's `out` is only an input. */
static bool stores(const mc_request_keys *keys, const mc_target *target) {
    return keys->keep || target->saves ||
           (mc_map_get(keys->args, "out").kind && !mc_step_is_run(keys->actor, keys->op));
}

/* A cast is bound now, as its reply names its ranks. */
static mc_status start(mc_core *core, mc_request *request, const mc_requester *requester,
                       const mc_target *target, mc_error *err) {
    const mc_request_keys *keys = &requester->keys;
    MC_TRY(describe(request, requester, target, err));
    if (target->chosen && keys->mode == MC_MODE_CAST)
        MC_TRY(mc_choice_take(core, request, mc_choose_at_admission(core, request), err));
    request->keeps_place =
        !mc_mesh_is_fair(request->mesh) && (request->is_bound || stores(keys, target));
    request->is_answered_early =
        keys->mode == MC_MODE_CAST && !(keys->keep && core->config->state_dir);
    if (target->batch.max)
        MC_TRY(mc_batch_prepare(request, keys, err));
    MC_TRY(mc_call_records_pack_args(core, request, requester, err));
    if (keys->keep)
        MC_TRY(mc_replay_log_reserve(core, request, err));
    MC_TRY(mc_request_start(core, request, err));
    return mc_dispatch_later(request, err);
}

static mc_status abandon(mc_core *core, mc_request *request, const mc_error *err) {
    if (request->state == MC_REQUEST_NEW)
        mc_request_discard(core, request);
    else
        mc_request_withdraw(core, request);
    return err->code;
}

/* Decoded values take far more than their bytes, but only `meta` stays so. */
static size_t cost_of(const mc_requester *requester, int32_t workers) {
    enum { OVERHEAD_BYTES = 1024 };
    return requester->bytes + mc_request_size(workers) +
           (requester->keys.meta.kind ? mc_arena_size(requester->arena) : OVERHEAD_BYTES);
}

mc_status mc_admit(mc_core *core, mc_requester *requester, const mc_target *target, mc_error *err) {
    MC_TRY(mc_program_spell_out(core, requester, err));
    if (requester->keys.keep)
        MC_TRY(mc_mesh_check_may_keep(core, target->mesh, err));
    size_t cost = cost_of(requester, mc_slice_count(&target->slice));
    MC_TRY(mc_room_check_request(core, requester->client, requester->bytes, cost, err));
    mc_request *request = mc_request_new(MC_REQUEST_CLIENT, target->mesh, &target->slice);
    if (!request)
        return mc_fail_memory(err);
    request->bytes = cost;
    request->admitted_us = mc_core_now_us(core);
    if (__builtin_add_overflow(core->now_ms, requester->keys.timeout_ms, &request->deadline_ms))
        request->deadline_ms = MC_NEVER;
    if (start(core, request, requester, target, err))
        return abandon(core, request, err);
    if (request->is_answered_early)
        mc_reply_admitted(core, request);
    else if (request->wait.lane)
        mc_shed_newest(core, request->wait.lane);
    return MC_OK;
}

static mc_request *new_request_for(const mc_core *core, mc_request_kind kind, mc_worker *worker) {
    assert(worker->life.state == MC_WORKER_STARTING);
    mc_request *request = mc_request_new(kind, worker->mesh, &(mc_slice){.offset = worker->rank});
    if (!request)
        return NULL;
    mc_task_set_worker(request->tasks, worker); /* which may be spare */
    request->admitted_us = mc_core_now_us(core);
    return request;
}

/* The worker sees the whole mesh as its slice, though only it gets the request. */
mc_status mc_admit_init(mc_core *core, mc_worker *worker, mc_value step, mc_error *err) {
    mc_step call;
    MC_TRY(mc_step_read(core->request_arena, step, &call, err));
    mc_request *request = new_request_for(core, MC_REQUEST_INIT, worker);
    if (!request)
        return mc_fail_memory(err);
    mc_requester broker = {.keys = {.actor = call.actor, .op = call.op, .args = call.args},
                           .arena = request->arena};
    mc_target whole_mesh = {.mesh = worker->mesh, .slice = worker->config->shape};
    if (describe(request, &broker, &whole_mesh, err) ||
        mc_call_records_encode(core, request, &call.args, err) ||
        mc_request_start(core, request, err))
        return abandon(core, request, err);
    mc_request_enqueue(core, request);
    return MC_OK;
}

/* The record goes out as it did the first time, number and all: this is a new worker. */
mc_status mc_admit_replay(mc_core *core, mc_worker *worker, mc_replay_entry *entry, mc_error *err) {
    mc_request *request = new_request_for(core, MC_REQUEST_REPLAY, worker);
    if (!request)
        return mc_fail_memory(err);
    request->number = entry->number;
    request->header = mc_shared_header_ref(entry->header);
    mc_msg *call = &entry->calls[mc_slice_cast_rank(&entry->header->slice, worker->rank)];
    request->tasks->call_bytes = mc_msg_bytes(call);
    if (mc_msg_share(call, &request->tasks->call, err) || mc_request_start(core, request, err))
        return abandon(core, request, err);
    mc_request_enqueue(core, request);
    return MC_OK;
}
