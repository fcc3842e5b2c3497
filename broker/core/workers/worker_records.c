/* The records that workers send. Unknown types and keys are ignored, so that either end can grow.
 */
#include "broker/core/calls/collective_op.h"
#include "broker/core/calls/partials.h"
#include "broker/core/calls/rendezvous.h"
#include "broker/core/clients/reply.h"
#include "broker/core/requests/room.h"
#include "broker/core/state.h"
#include "codec/msgpack/packed.h"
#include "codec/protocol/worker_link.h"

/* A stranger's message may be the request of a client that has the wrong endpoint. */
static void redirect_client(mc_core *core, const mc_bytes *frames, uint32_t count) {
    uint32_t body_at = 1 + mc_envelope_length(frames + 1, count - 1);
    mc_value request;
    mc_error err;
    if (mc_decode(core->request_arena, frames + body_at, count - body_at, &request, &err) ||
        mc_map_get(request, "type").kind || !mc_map_get(request, "actor").kind)
        return;
    mc_pair pairs[2];
    mc_value error =
        mc_error_to_value(pairs, MC_BAD_REQUEST,
                          "this endpoint is for workers; a client connects to the broker's listen");
    mc_value reply = MC_MAP_OF(mc_entry("id", mc_request_id(request)),
                               mc_entry("ok", mc_bool(false)), mc_entry("error", error));
    mc_action action = {.kind = MC_TO_WORKER, .worker = -1, .address = mc_bytes_ref(frames[0])};
    mc_status status = MC_OK;
    for (uint32_t i = 1; status == MC_OK && i < body_at; i++)
        status = mc_msg_add(&action.msg, mc_bytes_ref(frames[i]), &err);
    if (status || mc_encode(reply, MC_FRAMES_NEVER, &action.msg, &err))
        mc_action_clear(&action);
    else
        mc_emit(core, &action);
}

/* A stranger's ping comes from a worker of an earlier broker, or from one that was given up. */
static void on_stranger(mc_core *core, mc_bytes address, mc_value record) {
    mc_value type = mc_map_get(record, "type");
    mc_error err;
    if (mc_value_is(type, "hello") && mc_hello_accept(core, address, record, &err)) {
        mc_core_log(core, MC_LOG_WARNING, NULL, "refused a worker: %s", err.text);
        mc_worker_dismiss(core, address, &err);
    } else if (mc_value_is(type, "alive")) {
        mc_watchdog_alive(core, address, record);
    } else if (mc_value_is(type, "pulse")) {
        mc_watchdog_echoed(core, address, record);
    } else if (mc_value_is(type, "ping")) {
        mc_send_record_to(core, address,
                          MC_MAP_OF(mc_entry("type", mc_str("unknown")),
                                    mc_entry("incarnation", mc_map_get(record, "incarnation"))));
    }
}

/* `otherwise` unless the key holds a count. */
static int64_t read_count(mc_value record, const char *key, int64_t otherwise) {
    mc_value count = mc_map_get(record, key);
    return count.kind == MC_INT && count.integer >= 0 ? count.integer : otherwise;
}

static void on_bye(mc_core *core, mc_worker *worker, mc_value error) {
    mc_error why = {.text = "has left"};
    if (error.kind && mc_error_from_value(error, &why))
        mc_error_prefix(&why, "has left");
    if (error.kind)
        mc_worker_lose(core, worker, why.text);
    else
        mc_worker_left(core, worker, why.text);
}

/* `fault` is what was wrong inside the record, or NULL. */
static void on_result(mc_core *core, mc_task *task, mc_arena **arena, mc_value record,
                      const mc_error *fault) {
    mc_value error = mc_map_get(record, "error");
    mc_error reported;
    mc_answer answer = {.result = mc_map_get(record, "result"),
                        .arena = arena,
                        .compute_us = read_count(record, "compute_us", -1),
                        .steps_us = mc_map_get(record, "steps_us")};
    if (fault) {
        answer.fault = mc_fault_of(fault);
    } else if (error.kind) {
        mc_error_from_value(error, &reported);
        answer.fault = mc_fault_of(&reported);
        answer.fault.detail = mc_error_detail_of(error);
    }
    mc_task_answered(core, task, &answer);
}

static void on_reserve(mc_core *core, mc_task *task, mc_value record) {
    mc_value use = mc_map_get(record, "for");
    size_t bytes = (size_t)read_count(record, "bytes", 0);
    if (task->state == MC_TASK_ABANDONED && !mc_value_is(use, "partial"))
        mc_task_abort(core, task, task->fault);
    if (task->aborted) /* the abort is on its way, and answers this */
        return;
    if (mc_value_is(use, "partial"))
        mc_partials_reserve(core, task, bytes);
    else
        mc_room_answer(core, task,
                       mc_value_is(use, "exchange") ? MC_ROOM_FOR_EXCHANGE : MC_ROOM_FOR_RESULT,
                       bytes);
}

/* An abort that was held back stops the steps that follow. */
static void on_leave(mc_core *core, mc_task *task) {
    mc_collective_op_leave(core, task, (mc_fault){.code = MC_OK});
    if (task->state == MC_TASK_ABANDONED)
        mc_task_abort(core, task, task->fault);
}

static void on_record(mc_core *core, mc_worker *worker, mc_arena **arena, mc_value record,
                      const mc_error *fault) {
    mc_pair pairs[4];
    if (record.kind == MC_LIST && (record.size == 2 || record.size == 3)) { /* a short result */
        pairs[0] = mc_entry("type", mc_str("result"));
        pairs[1] = mc_entry("id", record.items[0]);
        pairs[2] = mc_entry("result", record.items[1]);
        pairs[3] = mc_entry("compute_us", record.size == 3 ? record.items[2] : mc_nil());
        record = mc_map_over(pairs, 4);
    }
    mc_value type = mc_map_get(record, "type");
    mc_task *task = mc_queue_find(worker, mc_map_get(record, "id"));
    worker->memory_bytes = read_count(record, "memory_bytes", worker->memory_bytes);
    worker->tensor_bytes = read_count(record, "tensor_bytes", worker->tensor_bytes);
    mc_watchdog_heard(worker, mc_value_is(type, "ping") ? read_count(record, "bytes", 0) : 0);
    if (task && mc_value_is(type, "result"))
        on_result(core, task, arena, record, fault);
    else if (task && mc_value_is(type, "partial"))
        mc_partials_add(core, task, mc_map_get(record, "result"), fault);
    else if (fault)
        mc_worker_lose(core, worker, fault->text);
    else if (task && mc_value_is(type, "exchange"))
        mc_exchange_enter(core, task, arena, record);
    else if (task && mc_value_is(type, "watch"))
        mc_exchange_watch(core, task, record);
    else if (task && mc_value_is(type, "leave"))
        on_leave(core, task);
    else if (task && mc_value_is(type, "reserve"))
        on_reserve(core, task, record);
    else if (mc_value_is(type, "bye"))
        on_bye(core, worker, mc_map_get(record, "error"));
}

/* Whether the result would reach its client as the bytes that the worker sent. */
static bool goes_unchanged(const mc_task *task) {
    const mc_request *request = task->request;
    return request->kind == MC_REQUEST_CLIENT && task->state == MC_TASK_SENT &&
           request->requester.client->kind == MC_CLIENT_SOCKET && !request->requester.keys.frames &&
           !request->requester.keys.joins;
}

/* A short result that names no frame, and that its client takes as it is, is measured but not
 * decoded. False, with nothing done, for any other record.
 *
 * A shortcut: without it the benchmark's row fanout-64 loses 15%. */
static bool pass_on_result(mc_core *core, mc_worker *worker, mc_bytes frame, size_t *offset) {
    enum { CONTAINERS = MC_MAX_DEPTH - 2 }; /* in a reply it lies in a map and a list */
    mc_short_record record;
    if (!mc_short_record_read(mc_bytes_part(frame, *offset, frame.size - *offset), CONTAINERS,
                              &record) ||
        record.second.size > UINT32_MAX)
        return false;
    mc_value compute_us = mc_int(-1);
    const uint8_t *third = record.second.data + record.second.size;
    if (record.count == 2 &&
        !mc_read_count(third, (size_t)(frame.data + frame.size - third), &compute_us))
        return false;
    mc_task *task = mc_queue_find(worker, record.id);
    if (!task || !goes_unchanged(task))
        return false;
    *offset += record.size;
    mc_watchdog_heard(worker, 0);
    mc_task_answered(core, task,
                     &(mc_answer){.result = mc_packed(record.second.data, record.second.size),
                                  .frame = frame.owner,
                                  .compute_us = compute_us.integer});
    return true;
}

/* False if the rest of the frame cannot be read. */
static bool read_record(mc_core *core, mc_worker *worker, mc_msg *msg, size_t *offset) {
    const mc_bytes *frames = mc_msg_frames(msg);
    mc_arena *arena = mc_arena_new();
    mc_value record = mc_nil();
    mc_error err;
    mc_status status =
        arena ? mc_decode_next(arena, frames + 1, msg->count - 1, offset, &record, &err)
              : mc_fail_memory(&err);
    if (status)
        mc_error_set(&err, status == MC_OUT_OF_MEMORY ? status : MC_FAILED,
                     "sent a record that could not be read: %s", err.text);
    if (worker)
        on_record(core, worker, &arena, record, status ? &err : NULL);
    else if (status == MC_OK)
        on_stranger(core, frames[0], record);
    mc_arena_destroy(&arena);
    return record.kind != MC_NIL;
}

void mc_core_from_worker(mc_core *core, mc_msg *msg, int64_t now_ms) {
    const mc_bytes *frames = mc_msg_frames(msg);
    mc_worker *worker = NULL;
    core->now_ms = now_ms;
    for (size_t offset = 0; msg->count > 1 && offset < frames[1].size;) {
        if (!worker || worker->life.state == MC_WORKER_DOWN) /* a record may have changed that */
            worker = mc_worker_at(core, frames[0]);
        bool may_pass_on = worker && worker->hello.repeats && msg->count == 2;
        if (may_pass_on && pass_on_result(core, worker, frames[1], &offset))
            continue;
        if (!read_record(core, worker, msg, &offset))
            break;
    }
    if (!worker && msg->count > 1 && !mc_worker_at(core, frames[0])) {
        redirect_client(core, frames, msg->count);
        mc_arena_reset(core->request_arena);
    }
    mc_msg_clear(msg);
}
