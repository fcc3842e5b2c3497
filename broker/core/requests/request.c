#include "broker/core/calls/call_records.h"
#include "broker/core/calls/collective_op.h"
#include "broker/core/calls/partials.h"
#include "broker/core/calls/rendezvous.h"
#include "broker/core/clients/reply.h"
#include "broker/core/dispatch/batch.h"
#include "broker/core/dispatch/dispatch.h"
#include "broker/core/dispatch/workload.h"
#include "broker/core/requests/kept_writes.h"
#include "broker/core/requests/retry.h"
#include "broker/core/requests/room.h"
#include "broker/core/state.h"
#include "codec/protocol/worker_link.h"

enum { USUAL_EXTRA_BYTES = 48 + sizeof(mc_msg) }; /* for an id, an envelope and packed_args */

enum { CAST_LOG_LINES = 10 }; /* a second */

void mc_task_move(mc_task *task, mc_task_state to) {
    static const unsigned allowed_from[] = {[MC_TASK_NEW] = 1 << MC_TASK_DONE,
                                            [MC_TASK_QUEUED] = 1 << MC_TASK_NEW,
                                            [MC_TASK_SENT] = 1 << MC_TASK_QUEUED,
                                            [MC_TASK_ABANDONED] = 1 << MC_TASK_SENT,
                                            [MC_TASK_DONE] = ~(1U << MC_TASK_DONE)};
    assert(allowed_from[to] & 1U << task->state);
    task->state = to;
}

void mc_request_move(mc_request *request, mc_request_state to) {
    static const unsigned allowed_from[] = {
        [MC_REQUEST_WAITING] = ~(1U << MC_REQUEST_ENDED),
        [MC_REQUEST_BATCHED] = 1 << MC_REQUEST_WAITING,
        [MC_REQUEST_DISPATCHED] = 1 << MC_REQUEST_WAITING | 1 << MC_REQUEST_BATCHED,
        [MC_REQUEST_ENDED] = ~(1U << MC_REQUEST_NEW | 1U << MC_REQUEST_ENDED)};
    assert(allowed_from[to] & 1U << request->state);
    assert(!request->wait.lane && request->exchanging == 0);
    request->state = to;
}

void mc_task_set_worker(mc_task *task, mc_worker *worker) {
    if (task->worker)
        task->worker->task_refs--;
    if (worker)
        worker->task_refs++;
    task->worker = worker;
}

/* ---- Beginning ---- */

mc_request *mc_request_new(mc_request_kind kind, mc_mesh *mesh, const mc_slice *ranks) {
    int32_t count = mc_slice_count(ranks);
    mc_arena *arena = mc_arena_new_sized(mc_request_size(count) + USUAL_EXTRA_BYTES);
    mc_request *request = arena ? mc_arena_alloc(arena, 1, mc_request_size(count)) : NULL;
    if (!request) {
        mc_arena_destroy(&arena);
        return NULL;
    }
    request->arena = arena;
    request->kind = kind;
    request->mesh = mesh;
    request->count = count;
    request->deadline_ms = MC_NEVER;
    for (int32_t i = 0; i < count; i++) {
        mc_task *task = &request->tasks[i];
        task->request = request;
        mc_task_set_worker(task, mesh->workers[mc_slice_rank(ranks, i)]);
        task->queue_us = task->compute_us = -1;
    }
    return request;
}

void mc_task_drop_result(mc_task *task) {
    mc_buffer_unref(task->result_frame);
    task->result_frame = NULL;
    if (task->result_arena)
        mc_arena_destroy(&task->result_arena);
    task->result = mc_nil();
}

static void free_request(mc_request *request) {
    assert(!request->kept);
    for (mc_task *task = request->tasks; task < request->tasks + request->count; task++) {
        assert((task->state == MC_TASK_NEW || task->state == MC_TASK_DONE) && !task->exchange);
        mc_msg_clear(&task->call);
        mc_task_drop_result(task);
        mc_task_set_worker(task, NULL);
    }
    mc_call_records_drop_args(request);
    mc_shared_header_destroy(&request->header);
    mc_config_unref(&request->config);
    mc_arena *arena = request->arena;
    mc_arena_destroy(&arena);
}

void mc_request_discard(mc_core *core, mc_request *request) {
    assert(request->state == MC_REQUEST_NEW);
    mc_replay_log_release(&core->replay_log, request);
    free_request(request);
}

/* A batch ends when its members do, so it needs no deadline of its own. */
mc_status mc_request_start(mc_core *core, mc_request *request, mc_error *err) {
    request->arrival = ++core->requests.last_arrival;
    if (!request->config)
        request->config = mc_config_ref(core->config);
    if (request->kind != MC_REQUEST_BATCH && !mc_deadlines_add(&core->deadlines, request))
        return mc_fail_memory(err);
    mc_request_move(request, MC_REQUEST_WAITING);
    request->unfinished = request->count;
    request->refs = 1;
    request->mesh->change.requests += request->kind == MC_REQUEST_CLIENT;
    core->requests.bytes += request->bytes;
    if (request->kind == MC_REQUEST_CLIENT)
        mc_client_add_request(request->requester.client, request);
    return MC_OK;
}

void mc_request_enqueue(mc_core *core, mc_request *request) {
    mc_request_move(request, MC_REQUEST_DISPATCHED);
    for (mc_task *task = request->tasks; task < request->tasks + request->count; task++) {
        if (task->state != MC_TASK_NEW)
            continue;
        request->refs++;
        mc_queue_add(core, task);
    }
}

/* ---- Ending ---- */

mc_request *mc_request_ref(mc_request *request) {
    assert(request->refs > 0);
    request->refs++;
    return request;
}

void mc_request_unref(mc_core *core, mc_request *request) {
    assert(request->refs > 0);
    request->refs--;
    if (request->refs)
        return;
    size_t bytes = request->bytes + request->result_bytes;
    assert(request->state == MC_REQUEST_ENDED && core->requests.bytes >= bytes);
    core->requests.bytes -= bytes;
    free_request(request);
}

static void log_failed_cast(mc_core *core, const mc_request *request) {
    const mc_task *task = request->first_fault;
    mc_requests *requests = &core->requests;
    core->counters.cast_failures++;
    if (requests->log_second != core->now_ms / 1000) {
        requests->log_second = core->now_ms / 1000;
        requests->log_lines = 0;
    }
    if (requests->log_lines++ < CAST_LOG_LINES)
        mc_core_log(core, MC_LOG_WARNING, task->worker, "cast %.40s.%.40s failed on %s/%d: %s: %s",
                    request->header->actor, request->header->op, task->worker->mesh->config->name,
                    task->worker->rank, mc_status_name(task->fault.code), task->fault.message);
}

/* Takes it off every list of pending requests. The caller drops its last reference but the tasks'.
 */
static void retire(mc_core *core, mc_request *request) {
    if (request->wait.lane)
        mc_lines_remove(request);
    if (request->batch.runs_in)
        mc_batch_leave(core, request);
    mc_request_move(request, MC_REQUEST_ENDED);
    if (request->kind != MC_REQUEST_BATCH)
        mc_deadlines_remove(&core->deadlines, request);
    if (request->kind != MC_REQUEST_CLIENT)
        return;
    mc_client_remove_request(request->requester.client, request);
    mc_mesh_change *change = &request->mesh->change;
    change->requests--;
    change->old_requests -= request->arrival <= change->last_old;
    assert(change->old_requests >= 0 && change->requests >= change->old_requests);
}

static void answer_once_stored(mc_core *core, mc_request *request) {
    mc_error err;
    if (mc_kept_write(core, request, &err) == MC_OK)
        return;
    mc_replay_log_release(&core->replay_log, request);
    mc_reply_failure(core, &request->requester, &err);
}

static void answer_client(mc_core *core, mc_request *request) {
    mc_latency_add(&request->mesh->request_latency, mc_core_now_us(core) - request->admitted_us);
    bool is_kept = request->kept && !request->first_fault;
    if (is_kept && core->config->state_dir) {
        answer_once_stored(core, request);
        return;
    }
    if (is_kept)
        mc_replay_log_confirm(&core->replay_log, mc_replay_log_propose(&core->replay_log, request));
    mc_replay_log_release(&core->replay_log, request); /* now, as a worker may hold it for long */
    if (!request->is_answered_early)
        mc_reply_final(core, request);
    else if (request->first_fault)
        log_failed_cast(core, request);
}

static void end(mc_core *core, mc_request *request) {
    assert(request->unfinished == 0);
    retire(core, request);
    switch (request->kind) {
    case MC_REQUEST_CLIENT:
        answer_client(core, request);
        break;
    case MC_REQUEST_BATCH:
        mc_batch_finish(core, request);
        break;
    case MC_REQUEST_INIT:
    case MC_REQUEST_REPLAY:
        mc_worker_continue_start(core, request->tasks->worker, request->tasks->fault);
        break;
    }
    mc_request_unref(core, request);
}

void mc_request_withdraw(mc_core *core, mc_request *request) {
    assert(request->state == MC_REQUEST_WAITING);
    retire(core, request);
    mc_replay_log_release(&core->replay_log, request);
    mc_request_unref(core, request);
}

void mc_request_refuse(mc_core *core, mc_request *request, const mc_error *why) {
    mc_reply_refusal(core, &request->requester, why);
    mc_request_withdraw(core, request);
}

mc_fault mc_request_copy_fault(mc_request *request, mc_fault fault) {
    const char *copy = mc_arena_text(request->arena, fault.message, strlen(fault.message));
    return (mc_fault){.code = fault.code, .message = copy ? copy : "(no memory for the message)"};
}

/* A detail takes room as a result does, and is dropped where a result would be refused. */
static const char *copy_detail(mc_core *core, mc_request *request, const char *detail) {
    size_t bytes = strnlen(detail, MC_ERROR_DETAIL_BYTES);
    mc_error no_room;
    if (mc_room_check_result(core, request, bytes, &no_room))
        return NULL;
    request->result_bytes += bytes;
    core->requests.bytes += bytes;
    return mc_error_detail_copy(request->arena, detail);
}

/* `fault` lasts as long as the request. */
static void set_outcome(mc_task *task, mc_fault fault) {
    mc_request *request = task->request;
    assert(request->unfinished > 0);
    request->unfinished--;
    task->fault = fault;
    if (fault.code && !request->first_fault)
        request->first_fault = task;
}

void mc_task_abort(mc_core *core, mc_task *task, mc_fault fault) {
    assert(task->state == MC_TASK_SENT || task->state == MC_TASK_ABANDONED);
    if (task->aborted)
        return;
    task->aborted = true;
    mc_pair pairs[2];
    mc_value record =
        MC_MAP_OF(mc_entry("type", mc_str("abort")), mc_entry("id", mc_int(task->request->number)),
                  mc_entry("error", mc_error_to_value(pairs, fault.code, fault.message)));
    if (task->worker->hello.control.size) /* this one may overtake its call, so both are needed */
        mc_send_record_to(core, task->worker->hello.control, record);
    if (!mc_send_record(core, task->worker, record))
        mc_worker_missed_record(core, task->worker);
}

static void stop_task(mc_core *core, mc_task *task, mc_fault fault) {
    set_outcome(task, fault);
    if (task->state == MC_TASK_NEW) {
        mc_task_move(task, MC_TASK_DONE);
    } else if (task->state == MC_TASK_SENT) {
        mc_task_move(task, MC_TASK_ABANDONED);
        if (!mc_collective_op_shields(task) || mc_exchange_is_waiting(task))
            mc_task_abort(core, task, fault);
        else /* so that a handler without end counts as stuck */
            task->request->deadline_ms = mc_sooner(task->request->deadline_ms, core->now_ms);
    } else {
        mc_queue_remove(task);
        task->request->refs--; /* never the last, as it has not ended */
        mc_queue_send(core, task->worker);
    }
}

void mc_request_stop(mc_core *core, mc_request *request, mc_status code, const char *message) {
    mc_fault fault = mc_request_copy_fault(request, (mc_fault){.code = code, .message = message});
    for (mc_task *task = request->tasks; task < request->tasks + request->count; task++) {
        if (!mc_task_has_outcome(task))
            stop_task(core, task, fault);
        mc_exchange_drop(task);
    }
    end(core, request);
}

/* ---- Results ---- */

static bool wants_result(const mc_task *task) {
    const mc_request *request = task->request;
    if (request->kind != MC_REQUEST_CLIENT)
        return request->kind == MC_REQUEST_BATCH; /* whose members' errors are in it */
    return mc_mode_wants_result(request->header->mode, (int32_t)(task - request->tasks));
}

static mc_status take_result(mc_core *core, mc_task *task, const mc_answer *answer, mc_error *err) {
    mc_request *request = task->request;
    if (task->partials && mc_partials_take_result(task))
        return MC_OK;
    size_t bytes =
        answer->result.kind == MC_PACKED ? answer->result.size : mc_value_bytes(answer->result);
    MC_TRY(mc_room_check_result(core, request, bytes, err));
    if (request->kind == MC_REQUEST_BATCH)
        MC_TRY(mc_batch_check_result(request, answer->result, err));
    else if (request->header->mode == MC_MODE_STREAM)
        return mc_reply_part(core, task, answer->result, (mc_fault){.code = MC_OK}, err);
    task->result = answer->result;
    if (answer->result.kind == MC_PACKED) {
        task->result_frame = mc_buffer_ref(answer->frame);
    } else if (answer->arena) {
        task->result_arena = *answer->arena;
        *answer->arena = NULL;
    }
    request->result_bytes += bytes;
    core->requests.bytes += bytes;
    return MC_OK;
}

static void take_answer(mc_core *core, mc_task *task, const mc_answer *answer) {
    mc_request *request = task->request;
    mc_fault fault = answer->fault;
    mc_error err;
    if (!fault.code && wants_result(task) && take_result(core, task, answer, &err))
        fault = mc_fault_of(&err);
    set_outcome(task, fault.code ? mc_request_copy_fault(request, fault) : fault);
    if (fault.detail)
        task->fault.detail = copy_detail(core, request, fault.detail);
    if (fault.code && request->header->mode == MC_MODE_STREAM && request->kind == MC_REQUEST_CLIENT)
        mc_reply_part(core, task, mc_nil(), task->fault, &err); /* the final reply has it too */
    mc_exchange_leave(core, task);
    if (task->partials)
        mc_partials_drop(core, task);
    if (request->unfinished == 0 && !mc_retry(core, request))
        end(core, request);
}

static void finish_task(mc_core *core, mc_task *task, const mc_answer *answer) {
    bool is_awaited = !mc_task_has_outcome(task);
    if (task->is_inside)
        mc_collective_op_leave(core, task, answer->fault);
    mc_queue_remove(task);
    if (task->reserved_bytes)
        mc_room_release(core, task);
    if (is_awaited)
        take_answer(core, task, answer);
    else if (task->partials)
        mc_partials_drop(core, task);
    mc_request_unref(
        core, task->request); // NOLINT(clang-analyzer-unix.Malloc): this task's reference kept it
}

void mc_task_note_times(mc_task *task, const mc_answer *answer, int64_t began_us) {
    mc_request *request = task->request;
    task->compute_us = answer->compute_us;
    task->queue_us = began_us > request->admitted_us ? began_us - request->admitted_us : 0;
    if (request->header->timed && answer->steps_us.kind == MC_LIST &&
        mc_value_depth(answer->steps_us) == 1)
        task->steps_us = mc_value_copy(request->arena, answer->steps_us);
    if (request->kind == MC_REQUEST_CLIENT)
        mc_latency_add(&request->mesh->queue_latency, task->queue_us);
}

void mc_task_answered(mc_core *core, mc_task *task, const mc_answer *answer) {
    mc_worker *worker = task->worker;
    bool is_timed = answer->compute_us >= 0 || task == worker->queue.tasks;
    int64_t began_us = mc_queue_note_answer(core, task, answer->compute_us);
    mc_fault fault = answer->fault;
    mc_error of_each;
    if (task->request->kind == MC_REQUEST_BATCH && mc_batch_fails_all(answer->result, &of_each))
        fault = mc_fault_of(&of_each);
    mc_workload_learn(core, task, fault, is_timed ? mc_core_now_us(core) - began_us : -1);
    mc_task_note_times(task, answer, began_us);
    finish_task(core, task, answer);
    mc_queue_send(core, worker);
}

void mc_task_answered_in_batch(mc_core *core, mc_task *task, const mc_answer *answer) {
    mc_task_move(task, MC_TASK_DONE);
    take_answer(core, task, answer);
}

void mc_task_lost_waiting(mc_core *core, mc_task *task, mc_fault fault) {
    task->is_blameless = true;
    mc_task_move(task, MC_TASK_DONE);
    take_answer(core, task, &(mc_answer){.fault = fault});
}

/* A worker that had done its part of a pending `keep` comes back without it, and serves later
 * requests from older constants. So that request must not succeed. */
static void void_finished_part(mc_request *request, const mc_worker *worker, mc_fault fault) {
    for (mc_task *task = request->tasks; task < request->tasks + request->count; task++) {
        if (task->worker != worker || !mc_task_has_outcome(task) || task->fault.code)
            continue;
        task->result = mc_nil();
        task->fault = mc_request_copy_fault(request, fault);
        if (!request->first_fault)
            request->first_fault = task;
    }
}

void mc_tasks_fail_all(mc_core *core, mc_worker *worker, mc_fault fault) {
    assert(fault.code != MC_OK);
    for (mc_replay_entry *entry = core->replay_log.reserved; entry; entry = entry->next)
        void_finished_part(entry->request, worker, fault);
    for (mc_task *task = worker->queue.tasks; task; task = task->next)
        task->is_blameless = task != worker->queue.tasks || task->state == MC_TASK_QUEUED;
    while (worker->queue.tasks)
        finish_task(core, worker->queue.tasks, &(mc_answer){.fault = fault});
    if (!worker->is_spare && !worker->is_held)
        mc_dispatch_worker_lost(core, worker, fault);
}
