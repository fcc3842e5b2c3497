/* A request's way from a client's frames, or from a pipeline, to admission or a refusal. */
#include "broker/core/broker_actor.h"
#include "broker/core/clients/reply.h"
#include "broker/core/requests/admit.h"
#include "broker/core/state.h"

static mc_status check_size(const mc_core *core, size_t bytes, uint32_t frames, mc_error *err) {
    int64_t limit = core->config->limits.message_bytes;
    if (bytes > (size_t)limit)
        return mc_fail(err, MC_TOO_LARGE, "the request has %zu bytes; limits.message_bytes is %lld",
                       bytes, (long long)limit);
    limit = core->config->limits.frames ? core->config->limits.frames : MC_MAX_FRAMES;
    if (frames > limit)
        return mc_fail(err, MC_TOO_LARGE, "the request has %u frames; limits.frames is %lld",
                       frames, (long long)limit);
    return MC_OK;
}

static mc_status check_nesting(const mc_core *core, mc_value request, mc_error *err) {
    int64_t limit = mc_nesting_limit(core);
    if (mc_value_depth(request) <= limit)
        return MC_OK;
    return mc_fail(err, MC_TOO_LARGE,
                   "lists and maps would nest more than %lld deep, which is limits.nesting",
                   (long long)limit);
}

/* Decodes first, so that even a refusal for size can carry the request's id. */
static mc_status parse(mc_core *core, mc_requester *requester, const mc_bytes *body, uint32_t count,
                       mc_error *err) {
    mc_value request;
    uint32_t decoded = count < MC_MAX_FRAMES ? count : MC_MAX_FRAMES;
    mc_status status = mc_decode(requester->arena, body, decoded, &request, err);
    mc_request_coerce(requester->arena, request);
    requester->keys = mc_request_keys_default(core->config->limits.timeout_ms);
    requester->keys.id = mc_request_id(request);
    MC_TRY(check_size(core, requester->bytes, requester->envelope_count + count, err));
    MC_TRY(status);
    if (count > 1) /* several tensors may name one frame */
        MC_TRY(check_size(core, mc_value_bytes(request), count, err));
    if (mc_nesting_limit(core) < MC_MAX_DEPTH) /* which decoding enforces */
        MC_TRY(check_nesting(core, request, err));
    return mc_request_keys_parse(request, &requester->keys, err);
}

static mc_status admit(mc_core *core, mc_requester *requester, mc_cached_request *cached,
                       mc_error *err) {
    mc_target found;
    const mc_target *target = &found;
    if (core->draining)
        return mc_fail(err, MC_UNAVAILABLE, "the broker is draining, and takes no new requests");
    if (cached)
        MC_TRY(mc_request_cache_target(core, cached, &requester->keys, &target, err));
    else
        MC_TRY(mc_find_target(core, &requester->keys, &found, err));
    return mc_admit(core, requester, target, err);
}

static bool is_metrics_server(const mc_client_entry *client) {
    return client->address.size >= strlen(MC_METRICS_CLIENT_ID) &&
           memcmp(client->address.data, MC_METRICS_CLIENT_ID, strlen(MC_METRICS_CLIENT_ID)) == 0;
}

static mc_status serve(mc_core *core, mc_requester *requester, const mc_bytes *body, uint32_t count,
                       mc_client_standing standing, mc_error *err) {
    mc_cached_request *cached = count == 1 ? mc_request_cache_read(core, body, requester) : NULL;
    if (cached)
        MC_TRY(check_size(core, requester->bytes, requester->envelope_count + count, err));
    else
        MC_TRY(parse(core, requester, body, count, err));
    if (standing == MC_CLIENT_BEHIND)
        return mc_fail(err, MC_OVERLOADED,
                       "this client has left %zu bytes of replies unread, over a quarter of "
                       "limits.queue_bytes; unless it reads them its requests will be dropped",
                       mc_client_unread_bytes(requester->client));
    if (!mc_is_broker_actor(requester->keys.actor))
        return admit(core, requester, cached, err);
    return mc_broker_actor_handle(core, requester, err);
}

/* Looking at the counters must not move them. */
static void serve_and_count(mc_core *core, mc_requester *requester, const mc_bytes *body,
                            uint32_t count, mc_client_standing standing) {
    int64_t succeeded = core->counters.succeeded;
    mc_error err;
    mc_status status = serve(core, requester, body, count, standing, &err);
    if (status)
        mc_reply_refusal(core, requester, &err);
    if (!is_metrics_server(requester->client))
        return;
    if (status) { /* such as a preview of a pipeline that has had no message */
        core->counters.requests--;
        core->counters.refused--;
        core->counters.errors[err.code]--;
    } else if (mc_is_broker_actor(requester->keys.actor) && core->counters.succeeded > succeeded) {
        core->counters.requests--;
        core->counters.succeeded--;
    }
}

void mc_core_from_client(mc_core *core, mc_msg *msg, int64_t now_ms) {
    const mc_bytes *frames = mc_msg_frames(msg);
    core->now_ms = now_ms;
    core->counters.requests++;
    mc_client_entry *client = msg->count > 1 ? mc_client_find(core, frames[0]) : NULL;
    mc_client_standing standing = client ? mc_client_review(core, client) : MC_CLIENT_IGNORED;
    if (standing == MC_CLIENT_IGNORED) {
        core->counters.dropped_requests++;
    } else {
        mc_requester requester = {.client = client,
                                  .envelope = frames + 1,
                                  .envelope_count = mc_envelope_length(frames + 1, msg->count - 1),
                                  .bytes = mc_msg_bytes(msg) - frames[0].size,
                                  .arena = core->request_arena};
        uint32_t body_at = 1 + requester.envelope_count;
        serve_and_count(core, &requester, frames + body_at, msg->count - body_at, standing);
        mc_arena_reset(core->request_arena);
    }
    mc_msg_clear(msg);
}

/* Every start of a worker raises this sum. */
static mc_status check_restarts(const mc_target *target, int64_t *starts, mc_error *err) {
    int64_t sum = 0;
    int32_t count = mc_slice_count(&target->slice);
    for (int32_t i = 0; i < count; i++)
        sum += target->mesh->workers[mc_slice_rank(&target->slice, i)]->life.starts;
    if (*starts && *starts != sum)
        return mc_fail(err, MC_WORKER_LOST, "a worker has restarted, and its state is gone");
    *starts = sum;
    for (int32_t i = 0; i < count; i++)
        target->mesh->workers[mc_slice_rank(&target->slice, i)]->life.holds_step_state = true;
    return MC_OK;
}

mc_status mc_core_from_pipeline(mc_core *core, mc_step_source *source, mc_arena *arena,
                                mc_value request, mc_step_link *step, int64_t now_ms,
                                mc_error *err) {
    core->now_ms = now_ms;
    mc_requester requester = {.client = source,
                              .keys = mc_request_keys_default(core->config->limits.timeout_ms),
                              .bytes = mc_value_bytes(request),
                              .arena = arena};
    mc_target target;
    requester.keys.id = mc_request_id(request);
    MC_TRY(check_size(core, requester.bytes, 0, err));
    MC_TRY(check_nesting(core, request, err));
    MC_TRY(mc_request_keys_parse(request, &requester.keys, err));
    MC_TRY(mc_find_target(core, &requester.keys, &target, err));
    step->concurrency = target.choices.count * (target.batch.max ? target.batch.max : 1);
    requester.needs_state = step->stops_on_restart && target.stateful;
    if (requester.needs_state)
        MC_TRY(check_restarts(&target, &step->starts, err));
    MC_TRY(mc_admit(core, &requester, &target, err));
    core->counters.requests++;
    return MC_OK;
}
