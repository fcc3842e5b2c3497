/* What clients are sent. */
#include "broker/core/state.h"
#include "codec/link.h"
#include "codec/piece.h"

enum {
    REPLY_KEYS = 10,
    FRAME_OVERHEAD = 256, /* what a queued frame costs besides its bytes */
    RUN_BYTES = 16 << 10
};

/* Replies leave in order, so one charge can stand for a run of small ones before it. */
static mc_status meter(const mc_core *core, mc_client *client, mc_msg *msg, mc_error *err) {
    client->unmetered += mc_msg_bytes(msg) + (size_t)msg->count * FRAME_OVERHEAD;
    if (client->unmetered < RUN_BYTES &&
        client->unmetered < (size_t)core->config->limits.queue_bytes / 64)
        return MC_OK;
    MC_TRY(mc_meter_charge(client->unread, client->unmetered, msg, err));
    client->unmetered = 0;
    return MC_OK;
}

static mc_status encode(const mc_core *core, const mc_origin *origin, mc_value reply, mc_msg *msg,
                        mc_error *err) {
    for (uint32_t i = 0; i < origin->envelope_count; i++)
        MC_TRY(mc_msg_add(msg, mc_bytes_ref(origin->envelope[i]), err));
    if (origin->client->pipeline >= 0) /* which bounds what it holds itself */
        return mc_encode(reply, MC_FRAMES_LARGE, msg, err);
    MC_TRY(mc_encode(reply, origin->spec.frames ? MC_FRAMES_ALWAYS : MC_FRAMES_NEVER, msg, err));
    return meter(core, origin->client, msg, err);
}

static mc_status try_send(mc_core *core, const mc_origin *origin, mc_value reply, mc_error *err) {
    mc_action action = {origin->client->pipeline < 0 ? MC_TO_CLIENT : MC_TO_PIPELINE,
                        origin->client->pipeline, false, mc_bytes_ref(origin->client->address)};
    action.id = origin->spec.id.integer;
    if (encode(core, origin, reply, &action.msg, err)) {
        mc_action_clear(&action);
        return err->code;
    }
    return mc_core_emit(core, action) ? MC_OK : mc_fail_memory(err);
}

static mc_value start_reply(mc_pair *pairs, const mc_origin *origin, bool ok) {
    pairs[0] = mc_entry("id", origin->spec.id);
    pairs[1] = mc_entry("ok", mc_bool(ok));
    return mc_map_over(pairs, 2);
}

static mc_value fault_value(mc_pair *pairs, mc_fault fault) {
    return mc_link_error(pairs, fault.code, fault.message);
}

/* Needs no arena, so it can also say that memory ran out. */
static void send_error(mc_core *core, const mc_origin *origin, const mc_error *why) {
    mc_pair pairs[3], error[2];
    mc_error err;
    mc_value reply = start_reply(pairs, origin, false);
    mc_map_add(&reply, "error", fault_value(error, (mc_fault){why->code, why->text}));
    core->counters.errors[why->code]++;
    if (try_send(core, origin, reply, &err) == MC_OK)
        return;
    core->counters.undelivered_replies++;
    if (origin->client->pipeline >= 0) /* or it would wait for ever */
        mc_core_emit(core, (mc_action){MC_TO_PIPELINE, origin->client->pipeline,
                                       .id = origin->spec.id.integer});
}

/* `arena` is where the reply was built, or NULL if there was no memory for one. */
static void send_final(mc_core *core, const mc_origin *origin, const mc_arena *arena,
                       mc_value reply, mc_status code) {
    mc_error err;
    if (origin->spec.meta.kind)
        mc_map_add(&reply, "meta", origin->spec.meta);
    if ((arena ? mc_arena_check(arena, &err) : mc_fail_memory(&err)) ||
        try_send(core, origin, reply, &err)) {
        mc_error_prefix(&err, "the request was admitted, but its reply could not be built");
        send_error(core, origin, &err);
        core->counters.failed++;
    } else if (code) {
        core->counters.errors[code]++;
        core->counters.failed++;
    } else {
        core->counters.succeeded++;
    }
}

void mc_reply_refusal(mc_core *core, const mc_origin *origin, const mc_error *err) {
    core->counters.refused++;
    send_error(core, origin, err);
}

void mc_reply_result(mc_core *core, const mc_origin *origin, mc_value result) {
    mc_pair pairs[REPLY_KEYS];
    mc_value reply = start_reply(pairs, origin, true);
    mc_map_add(&reply, "result", result);
    send_final(core, origin, origin->arena, reply, MC_OK);
}

static void add_selection(mc_arena *arena, mc_value *reply, const mc_request *request) {
    const mc_slice *slice = &request->slice;
    mc_value labels = mc_list(arena, (size_t)slice->ndim);
    mc_value sizes = mc_list(arena, (size_t)slice->ndim);
    mc_value ranks = mc_list(arena, (size_t)request->count);
    for (int32_t i = 0; i < slice->ndim; i++) {
        mc_list_add(&labels, mc_str(slice->labels[i]));
        mc_list_add(&sizes, mc_int(slice->sizes[i]));
    }
    for (int32_t i = 0; i < request->count; i++)
        mc_list_add(&ranks, mc_int(request->tasks[i].worker->rank));
    mc_map_add(reply, "labels", labels);
    mc_map_add(reply, "sizes", sizes);
    mc_map_add(reply, "ranks", ranks);
}

void mc_reply_admitted(mc_core *core, const mc_request *request) {
    mc_pair pairs[REPLY_KEYS];
    mc_value reply = start_reply(pairs, &request->origin, true);
    add_selection(request->origin.arena, &reply, request);
    send_final(core, &request->origin, request->origin.arena, reply, MC_OK);
}

mc_status mc_reply_part(mc_core *core, const mc_task *task, mc_value result, mc_fault fault,
                        mc_error *err) {
    mc_pair pairs[REPLY_KEYS], error[2];
    mc_value reply = start_reply(pairs, &task->request->origin, !fault.code);
    mc_map_add(&reply, "more", mc_bool(true));
    mc_map_add(&reply, "rank", mc_int(task->worker->rank));
    mc_map_add(&reply, "cast_rank", mc_int(task - task->request->tasks));
    mc_map_add(&reply, fault.code ? "error" : "result",
               fault.code ? fault_value(error, fault) : result);
    return try_send(core, &task->request->origin, reply, err);
}

static mc_value list_errors(mc_arena *arena, const mc_request *request) {
    mc_value errors = mc_list(arena, (size_t)request->count);
    for (int32_t i = 0; i < request->count; i++) {
        mc_fault fault = request->tasks[i].fault;
        mc_pair *pairs = fault.code ? mc_arena_alloc(arena, 2, sizeof *pairs) : NULL;
        mc_list_add(&errors, pairs ? fault_value(pairs, fault) : mc_nil());
    }
    return errors;
}

/* If the join fails, the results go out as they are. */
static mc_status add_results(mc_arena *arena, mc_value *reply, const mc_request *request,
                             mc_error *err) {
    const mc_origin *origin = &request->origin;
    mc_value results = mc_list(arena, (size_t)request->count), joined;
    for (int32_t i = 0; i < request->count; i++)
        mc_list_add(&results, request->tasks[i].result);
    mc_status status = MC_OK;
    if (origin->spec.joins && !request->first_fault && results.kind) {
        status = mc_join_values(arena, results.items, results.size, origin->spec.join_axis, &joined,
                                err);
        if (status == MC_OK) {
            mc_map_add(reply, "result", joined);
            return MC_OK;
        }
        mc_error_prefix(err, "join");
    }
    mc_map_add(reply, "results", results);
    return status;
}

static mc_status add_outcome(mc_arena *arena, mc_value *reply, const mc_request *request) {
    const mc_task *first = request->first_fault;
    mc_fault fault = first ? first->fault : (mc_fault){MC_OK};
    mc_error err;
    if (request->origin.spec.mode == MC_MODE_FIRST)
        mc_map_add(reply, "result", request->tasks->result);
    if (request->origin.spec.mode == MC_MODE_CALL && add_results(arena, reply, request, &err))
        fault = (mc_fault){err.code, mc_str_copy(arena, err.text).bytes};
    if (fault.code) {
        mc_pair pairs[2];
        mc_value rank = first ? mc_int(first->worker->rank) : mc_nil();
        reply->pairs[1].value = mc_bool(false);
        mc_map_add(reply, "error", mc_map_with(arena, fault_value(pairs, fault), "rank", rank));
        mc_map_add(reply, "errors", list_errors(arena, request));
    }
    return fault.code;
}

static mc_value duration(int64_t us) {
    return us < 0 ? mc_nil() : mc_int(us);
}

static mc_value timings(const mc_core *core, mc_arena *arena, const mc_request *request) {
    mc_value queue = mc_list(arena, (size_t)request->count),
             compute = mc_list(arena, (size_t)request->count), map = mc_map(arena, 3);
    for (int32_t i = 0; i < request->count; i++) {
        mc_list_add(&queue, duration(request->tasks[i].queue_us));
        mc_list_add(&compute, duration(request->tasks[i].compute_us));
    }
    mc_map_add(&map, "total_us", mc_int(mc_core_now_us(core) - request->admitted_us));
    mc_map_add(&map, "queue_us", queue);
    mc_map_add(&map, "compute_us", compute);
    return map;
}

void mc_reply_final(mc_core *core, const mc_request *request) {
    mc_pair pairs[REPLY_KEYS];
    mc_value reply = start_reply(pairs, &request->origin, true);
    mc_arena *arena = mc_arena_new();
    mc_status code = MC_OK;
    if (arena) {
        add_selection(arena, &reply, request);
        code = add_outcome(arena, &reply, request);
        if (request->origin.spec.timings)
            mc_map_add(&reply, "timings", timings(core, arena, request));
    }
    send_final(core, &request->origin, arena, reply, code);
    mc_arena_destroy(&arena);
}
