#include "broker/core/clients/reply.h"

#include "broker/core/state.h"
#include "codec/protocol/worker_link.h"
#include "codec/tensor/split_join.h"

enum {
    REPLY_KEYS = 10 /* of a failed call with meta and timings */,
    OK_KEY = 1 /* its place in every reply */
};

uint32_t mc_envelope_length(const mc_bytes *frames, uint32_t count) {
    for (uint32_t i = 0; i + 1 < count; i++)
        if (frames[i].size == 0)
            return i + 1;
    return 0;
}

static size_t frames_from(const mc_requester *requester) {
    if (requester->client->kind == MC_CLIENT_PIPELINE)
        return MC_FRAMES_LARGE;
    return requester->keys.frames ? MC_FRAMES_ALWAYS : MC_FRAMES_NEVER;
}

static mc_status encode(mc_core *core, const mc_requester *requester, mc_value reply, mc_msg *msg,
                        mc_error *err) {
    mc_encoding how = {.frame_from = frames_from(requester), .later = &core->actions.copies};
    for (uint32_t i = 0; i < requester->envelope_count; i++)
        MC_TRY(mc_msg_add(msg, mc_bytes_ref(requester->envelope[i]), err));
    return mc_encode_with(reply, &how, msg, err);
}

/* `begun` is from mc_copies_begin, before the reply was built. */
static mc_status send_reply(mc_core *core, const mc_requester *requester, mc_value reply,
                            int64_t begun, mc_error *err) {
    mc_msg msg = {0};
    if (encode(core, requester, reply, &msg, err)) {
        mc_msg_clear(&msg);
        return err->code;
    }
    return mc_client_queue_reply(core, requester->client, &msg, requester->keys.id.integer,
                                 mc_copies_awaited(core, begun), err);
}

static mc_value start_reply(mc_value reply, const mc_requester *requester, bool ok) {
    mc_map_add(&reply, "id", requester->keys.id);
    mc_map_add(&reply, "ok", mc_bool(ok));
    return reply;
}

static mc_value fault_value(mc_pair pairs[3], mc_fault fault) {
    return mc_error_with_detail(pairs, fault.code, fault.message, fault.detail);
}

/* Needs no arena, so it can also say that memory ran out. */
static void send_error(mc_core *core, const mc_requester *requester, const mc_error *why,
                       const char *detail) {
    mc_pair error[3];
    mc_error err;
    mc_value reply = start_reply(MC_LOCAL_MAP(3), requester, false);
    mc_map_add(&reply, "error", mc_error_with_detail(error, why->code, why->text, detail));
    core->counters.errors[why->code]++;
    if (send_reply(core, requester, reply, mc_copies_begin(core), &err) == MC_OK)
        return;
    core->counters.undelivered_replies++;
    if (requester->client->kind == MC_CLIENT_PIPELINE) /* or it would wait for ever */
        mc_emit(core, &(mc_action){.kind = MC_TO_PIPELINE,
                                   .pipeline = requester->client->pipeline,
                                   .id = requester->keys.id.integer});
}

/* `arena` is where the reply was built, and `code` is its error's. */
static void send_final(mc_core *core, const mc_requester *requester, const mc_arena *arena,
                       mc_value reply, int64_t begun, mc_status code) {
    mc_error err;
    if (requester->keys.meta.kind)
        mc_map_add(&reply, "meta", requester->keys.meta);
    if (mc_arena_check(arena, &err) || send_reply(core, requester, reply, begun, &err)) {
        mc_error_prefix(&err, "the request was admitted, but its reply could not be built");
        send_error(core, requester, &err, NULL);
        core->counters.failed++;
    } else if (code) {
        core->counters.errors[code]++;
        core->counters.failed++;
    } else {
        core->counters.succeeded++;
    }
}

void mc_reply_refusal(mc_core *core, const mc_requester *requester, const mc_error *err) {
    assert(err->code != MC_OK);
    core->counters.refused++;
    send_error(core, requester, err, NULL);
}

void mc_reply_failure_with_detail(mc_core *core, const mc_requester *requester, const mc_error *err,
                                  const char *detail) {
    assert(err->code != MC_OK);
    core->counters.failed++;
    send_error(core, requester, err, detail);
}

void mc_reply_failure(mc_core *core, const mc_requester *requester, const mc_error *err) {
    mc_reply_failure_with_detail(core, requester, err, NULL);
}

void mc_reply_result(mc_core *core, const mc_requester *requester, mc_value result) {
    mc_value reply = start_reply(MC_LOCAL_MAP(4), requester, true);
    mc_map_add(&reply, "result", result);
    send_final(core, requester, requester->arena, reply, mc_copies_begin(core), MC_OK);
}

static void add_selection(mc_value *reply, const mc_shared_header *header) {
    mc_map_add(reply, "labels", header->labels);
    mc_map_add(reply, "sizes", header->sizes);
    mc_map_add(reply, "ranks", header->ranks);
}

void mc_reply_admitted(mc_core *core, const mc_request *request) {
    mc_value reply = start_reply(MC_LOCAL_MAP(6), &request->requester, true);
    add_selection(&reply, request->header);
    send_final(core, &request->requester, request->arena, reply, mc_copies_begin(core), MC_OK);
}

mc_status mc_reply_part(mc_core *core, const mc_task *task, mc_value result, mc_fault fault,
                        mc_error *err) {
    const mc_requester *requester = &task->request->requester;
    mc_pair error[3];
    mc_value reply = start_reply(MC_LOCAL_MAP(6), requester, !fault.code);
    mc_map_add(&reply, "more", mc_bool(true));
    mc_map_add(&reply, "rank", mc_int(task->worker->rank));
    mc_map_add(&reply, "cast_rank", mc_int(task - task->request->tasks));
    if (fault.code)
        mc_map_add(&reply, "error", fault_value(error, fault));
    else
        mc_map_add(&reply, "result", result);
    return send_reply(core, requester, reply, mc_copies_begin(core), err);
}

mc_status mc_reply_partial(mc_core *core, const mc_task *task, mc_value value, mc_error *err) {
    const mc_requester *requester = &task->request->requester;
    mc_value reply = start_reply(MC_LOCAL_MAP(7), requester, true);
    mc_map_add(&reply, "more", mc_bool(true));
    mc_map_add(&reply, "partial", mc_bool(true));
    mc_map_add(&reply, "rank", mc_int(task->worker->rank));
    mc_map_add(&reply, "cast_rank", mc_int(task - task->request->tasks));
    mc_map_add(&reply, "result", value);
    return send_reply(core, requester, reply, mc_copies_begin(core), err);
}

static mc_value list_errors(mc_arena *arena, const mc_request *request) {
    mc_value errors = mc_list(arena, (size_t)request->count);
    for (int32_t i = 0; i < request->count; i++) {
        mc_fault fault = request->tasks[i].fault;
        mc_pair *pairs = fault.code ? mc_arena_alloc(arena, 3, sizeof *pairs) : NULL;
        mc_list_add(&errors, pairs ? fault_value(pairs, fault) : mc_nil());
    }
    return errors;
}

/* If the join fails, the results go out as they are. */
static mc_status add_results(mc_arena *arena, mc_value *reply, const mc_request *request,
                             mc_error *err) {
    const mc_request_keys *keys = &request->requester.keys;
    mc_value results = mc_list(arena, (size_t)request->count), joined;
    for (int32_t i = 0; i < request->count; i++)
        mc_list_add(&results, request->tasks[i].result);
    mc_status status = MC_OK;
    if (keys->joins && !request->first_fault && results.kind) {
        status = mc_join_values(arena, results.items, results.size, keys->join_axis, &joined, err);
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
    mc_fault fault = first ? first->fault : (mc_fault){.code = MC_OK};
    mc_error err;
    if (request->requester.keys.mode == MC_MODE_FIRST)
        mc_map_add(reply, "result", request->tasks->result);
    if (request->requester.keys.mode == MC_MODE_CALL && add_results(arena, reply, request, &err))
        fault = (mc_fault){.code = err.code, .message = mc_str_copy(arena, err.text).bytes};
    if (fault.code) {
        mc_pair pairs[3];
        mc_value rank = first ? mc_int(first->worker->rank) : mc_nil();
        reply->pairs[OK_KEY].value = mc_bool(false);
        mc_map_add(reply, "error", mc_map_with(arena, fault_value(pairs, fault), "rank", rank));
        mc_map_add(reply, "errors", list_errors(arena, request));
    }
    return fault.code;
}

static mc_value duration(int64_t us) {
    return us < 0 ? mc_nil() : mc_int(us);
}

static mc_value timings(const mc_core *core, mc_arena *arena, const mc_request *request) {
    mc_value queue = mc_list(arena, (size_t)request->count);
    mc_value compute = mc_list(arena, (size_t)request->count);
    mc_value steps = mc_list(arena, (size_t)request->count);
    mc_value map = mc_map(arena, 5);
    bool has_steps = false;
    for (int32_t i = 0; i < request->count; i++) {
        mc_list_add(&queue, duration(request->tasks[i].queue_us));
        mc_list_add(&compute, duration(request->tasks[i].compute_us));
        mc_list_add(&steps, request->tasks[i].steps_us);
        has_steps |= request->tasks[i].steps_us.kind != MC_NIL;
    }
    mc_map_add(&map, "total_us", mc_int(mc_core_now_us(core) - request->admitted_us));
    mc_map_add(&map, "queue_us", queue);
    mc_map_add(&map, "compute_us", compute);
    mc_map_add(&map, "batch", mc_int(request->batch.size ? request->batch.size : 1));
    if (has_steps)
        mc_map_add(&map, "steps_us", steps);
    return map;
}

void mc_reply_final(mc_core *core, const mc_request *request) {
    assert(request->state == MC_REQUEST_ENDED);
    mc_arena *arena = core->reply_arena;
    int64_t begun = mc_copies_begin(core);
    mc_value reply = start_reply(MC_LOCAL_MAP(REPLY_KEYS), &request->requester, true);
    add_selection(&reply, request->header);
    mc_status code = add_outcome(arena, &reply, request);
    if (request->requester.keys.timings)
        mc_map_add(&reply, "timings", timings(core, arena, request));
    send_final(core, &request->requester, arena, reply, begun, code);
    mc_arena_reset(arena);
}
