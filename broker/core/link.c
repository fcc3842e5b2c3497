/* The records that workers send. Unknown types and keys are ignored, so that either end can grow.
 */
#include "codec/link.h"
#include "broker/core/state.h"

static mc_worker *find_worker(mc_core *core, mc_bytes address) {
    mc_worker *worker;
    HASH_FIND(hh, core->workers_by_address, address.data, address.size, worker);
    return worker;
}

/* A stranger's ping comes from a worker of an earlier broker, or from one that was given up. */
static void hear_stranger(mc_core *core, mc_bytes address, mc_value record) {
    mc_value type = mc_map_get(record, "type");
    mc_error err;
    if (mc_value_is(type, "hello") && mc_worker_join(core, address, record, &err)) {
        mc_core_log(core, "refused a worker: %s", err.text);
        mc_worker_dismiss(core, address, &err);
    } else if (mc_value_is(type, "ping")) {
        mc_core_tell_value(core, &(mc_worker){.address = address},
                           MC_MAP_OF(mc_entry("type", mc_str("unknown")),
                                     mc_entry("incarnation", mc_map_get(record, "incarnation"))));
    }
}

static void hear_result(mc_core *core, mc_task *task, mc_arena **arena, mc_value record) {
    mc_value error = mc_map_get(record, "error");
    mc_error err = {MC_OK};
    if (error.kind)
        mc_link_read_error(error, &err);
    mc_task_answered(core, task, arena, mc_map_get(record, "result"),
                     (mc_fault){err.code, err.text});
}

/* `fault` is what was wrong inside the record, or NULL. */
static void hear(mc_core *core, mc_worker *worker, mc_arena **arena, mc_value record,
                 const mc_error *fault) {
    mc_pair pairs[3];
    if (record.kind == MC_LIST && record.size == 2) { /* the short form of a result */
        pairs[0] = mc_entry("type", mc_str("result"));
        pairs[1] = mc_entry("id", record.items[0]);
        pairs[2] = mc_entry("result", record.items[1]);
        record = mc_map_over(pairs, 3);
    }
    mc_value type = mc_map_get(record, "type");
    mc_task *task = mc_task_find(worker, mc_map_get(record, "id"));
    if (task && mc_value_is(type, "result")) {
        if (fault)
            mc_task_answered(core, task, arena, mc_nil(), (mc_fault){fault->code, fault->text});
        else
            hear_result(core, task, arena, record);
    } else if (fault) {
        mc_worker_lose(core, worker, fault->text);
    } else if (task && mc_value_is(type, "exchange")) {
        mc_exchange_enter(core, task, arena, record);
    } else if (mc_value_is(type, "bye")) {
        mc_worker_lose(core, worker, "has left");
    } else if (mc_value_is(type, "ping")) {
        /* Pings queue behind a large message, so a worker announces one. */
        mc_value bytes = mc_map_get(record, "bytes");
        if (bytes.kind == MC_INT && bytes.integer > 0)
            worker->silent_beats = -(bytes.integer / MC_BYTES_PER_HEARTBEAT);
    }
}

void mc_core_from_worker(mc_core *core, mc_msg *msg, int64_t now_ms) {
    core->now_ms = now_ms;
    const mc_bytes *frames = mc_msg_frames(msg);
    for (size_t offset = 0; msg->count > 1 && offset < frames[1].size;) {
        mc_worker *worker = find_worker(core, frames[0]);
        mc_arena *arena = mc_arena_new();
        mc_value record = mc_nil();
        mc_error err;
        mc_status status =
            arena ? mc_decode_next(arena, frames + 1, msg->count - 1, &offset, &record, &err)
                  : mc_fail_memory(&err);
        if (status)
            mc_error_set(&err, status == MC_OUT_OF_MEMORY ? status : MC_FAILED,
                         "sent a record that could not be read: %s", err.text);
        if (worker) {
            worker->silent_beats = 0;
            hear(core, worker, &arena, record, status ? &err : NULL);
        } else if (status == MC_OK) {
            hear_stranger(core, frames[0], record);
        }
        mc_arena_destroy(&arena);
        if (record.kind == MC_NIL)
            break;
    }
    mc_msg_clear(msg);
}

void mc_core_worker_unreachable(mc_core *core, mc_bytes address, int64_t now_ms) {
    core->now_ms = now_ms;
    mc_worker *worker = find_worker(core, address);
    if (worker)
        mc_worker_lose(core, worker, "closed its connection");
}
