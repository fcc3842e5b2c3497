#include "broker/core/requests/room.h"

#include "broker/core/state.h"

/* A rendezvous that relays no data needs no room. */
enum { SMALL_EXCHANGE_BYTES = 4096 };

/* With nothing pending only the wire bytes count, so that any size within the limits fits. */
static mc_status check_queue(mc_core *core, mc_client_entry *client, size_t bytes, size_t cost,
                             mc_error *err) {
    size_t held = mc_core_held_bytes(core), limit = (size_t)core->config->limits.queue_bytes;
    if (core->replay_log.bytes + bytes > limit) /* waiting would not help */
        return mc_fail(
            err, MC_TOO_LARGE,
            "the request has %zu bytes, and kept requests hold %zu; limits.queue_bytes is %zu",
            bytes, core->replay_log.bytes, limit);
    if (held + (core->requests.bytes ? cost : bytes) <= limit)
        return MC_OK;
    mc_client_note_no_room(core, client);
    return mc_fail(err, MC_OVERLOADED,
                   "the broker holds %zu bytes and this request needs %zu more; "
                   "limits.queue_bytes is %zu",
                   held, cost, limit);
}

/* A pipeline bounds itself, and a client with nothing pending may send any size. */
static mc_status check_share(const mc_core *core, const mc_client_entry *client, size_t cost,
                             mc_error *err) {
    size_t limit = (size_t)core->config->limits.client_bytes;
    if (!limit || client->kind == MC_CLIENT_PIPELINE || client->pending_bytes == 0 ||
        client->pending_bytes + cost <= limit)
        return MC_OK;
    return mc_fail(err, MC_OVERLOADED,
                   "this client's pending requests hold %zu bytes and this one needs %zu more; "
                   "limits.client_bytes is %zu",
                   client->pending_bytes, cost, limit);
}

mc_status mc_room_check_request(mc_core *core, mc_client_entry *client, size_t bytes, size_t cost,
                                mc_error *err) {
    MC_TRY(check_queue(core, client, bytes, cost, err));
    return check_share(core, client, cost, err);
}

/* Work that was admitted may take the broker one message past its limit. */
static bool fits_queue(const mc_core *core, const mc_limits *limits, size_t bytes) {
    return mc_core_held_bytes(core) + bytes <=
           (size_t)(limits->queue_bytes + limits->message_bytes);
}

/* Results no larger than their request always fit, as its bytes are about to be freed. */
static mc_status check_result(mc_core *core, const mc_limits *limits, mc_client_entry *client,
                              size_t request_bytes, size_t total, size_t bytes, mc_error *err) {
    size_t unread = mc_client_unread_bytes(client);
    if (total > (size_t)limits->message_bytes)
        return mc_fail(
            err, MC_TOO_LARGE,
            "the work ran, but its results reach %zu bytes; limits.message_bytes is %lld", total,
            (long long)limits->message_bytes);
    if (total <= request_bytes ||
        (unread <= (size_t)limits->queue_bytes / 2 && fits_queue(core, limits, bytes)))
        return MC_OK;
    mc_client_note_no_room(core, client);
    return mc_fail(err, MC_TOO_LARGE,
                   "the work ran, but there is no room for its result: the broker holds %zu "
                   "bytes, %zu of them replies that this client has not read, and "
                   "limits.queue_bytes is %lld",
                   mc_core_held_bytes(core), unread, (long long)limits->queue_bytes);
}

mc_status mc_room_check_result(mc_core *core, const mc_request *request, size_t bytes,
                               mc_error *err) {
    size_t total = request->result_bytes + request->reserved_result_bytes + bytes;
    return check_result(core, &request->config->limits, request->requester.client, request->bytes,
                        total, bytes, err);
}

mc_status mc_room_check_answer(mc_core *core, const mc_requester *requester, mc_value result,
                               mc_error *err) {
    size_t bytes = mc_value_bytes(result);
    if (1 + mc_value_depth(result) > mc_nesting_limit(core))
        return mc_fail(err, MC_TOO_LARGE,
                       "the reply would nest more than %lld deep, which is limits.nesting",
                       (long long)mc_nesting_limit(core));
    return check_result(core, &core->config->limits, requester->client, requester->bytes, bytes,
                        bytes, err);
}

mc_status mc_room_check_streamed(mc_core *core, const mc_request *request, size_t bytes,
                                 mc_error *err) {
    const mc_limits *limits = &request->config->limits;
    size_t unread = mc_client_unread_bytes(request->requester.client);
    if (bytes > (size_t)limits->message_bytes)
        return mc_fail(err, MC_TOO_LARGE, "one has %zu bytes; limits.message_bytes is %lld", bytes,
                       (long long)limits->message_bytes);
    if (unread <= (size_t)limits->queue_bytes / 2 && fits_queue(core, limits, bytes))
        return MC_OK;
    mc_client_note_no_room(core, request->requester.client);
    return mc_fail(err, MC_TOO_LARGE,
                   "there is no room for more: the broker holds %zu bytes, %zu of them replies "
                   "that this client has not read, and limits.queue_bytes is %lld. A worker that "
                   "sends `reserve` is made to wait for a slow reader",
                   mc_core_held_bytes(core), unread, (long long)limits->queue_bytes);
}

mc_status mc_room_check_collected(mc_core *core, const mc_request *request, size_t bytes,
                                  mc_error *err) {
    const mc_limits *limits = &request->config->limits;
    size_t total = request->result_bytes + request->reserved_result_bytes + bytes;
    if (total > (size_t)limits->message_bytes)
        return mc_fail(err, MC_TOO_LARGE,
                       "together they take %zu bytes, and limits.message_bytes is %lld; use mode "
                       "stream",
                       total, (long long)limits->message_bytes);
    if (fits_queue(core, limits, bytes))
        return MC_OK;
    mc_client_note_no_room(core, request->requester.client);
    return mc_fail(err, MC_TOO_LARGE,
                   "there is no room to collect more: the broker holds %zu bytes, and "
                   "limits.queue_bytes is %lld",
                   mc_core_held_bytes(core), (long long)limits->queue_bytes);
}

static mc_status check_partial(mc_core *core, const mc_task *task, size_t bytes, mc_error *err) {
    const mc_request *request = task->request;
    if (bytes == 0)
        return MC_OK;
    mc_status status = request->header->mode == MC_MODE_STREAM
                           ? mc_room_check_streamed(core, request, bytes, err)
                           : mc_room_check_collected(core, request, bytes, err);
    if (status)
        mc_error_prefix(err, "partial results of rank %d", task->worker->rank);
    return status;
}

static mc_status check_exchange(mc_core *core, const mc_request *request, size_t bytes,
                                mc_error *err) {
    const mc_limits *limits = &request->config->limits;
    if (bytes > (size_t)limits->message_bytes)
        return mc_fail(err, MC_TOO_LARGE,
                       "a collective relays %zu bytes from one rank; limits.message_bytes is %lld",
                       bytes, (long long)limits->message_bytes);
    if (bytes <= SMALL_EXCHANGE_BYTES || fits_queue(core, limits, bytes))
        return MC_OK;
    mc_client_note_no_room(core, request->requester.client);
    return mc_fail(
        err, MC_TOO_LARGE,
        "there is no room to relay %zu more bytes of a collective: the broker holds %zu, and "
        "limits.queue_bytes is %lld",
        bytes, mc_core_held_bytes(core), (long long)limits->queue_bytes);
}

mc_status mc_room_reserve(mc_core *core, mc_task *task, mc_room_use use, size_t bytes,
                          mc_error *err) {
    mc_request *request = task->request;
    mc_room_release(core, task);
    /* What these send is dropped, and they may not exchange. */
    if (mc_request_is_of_start(request) || task->state == MC_TASK_ABANDONED)
        return MC_OK;
    switch (use) {
    case MC_ROOM_FOR_RESULT:
        MC_TRY(mc_room_check_result(core, request, bytes, err));
        break;
    case MC_ROOM_FOR_PARTIAL:
        MC_TRY(check_partial(core, task, bytes, err));
        break;
    case MC_ROOM_FOR_EXCHANGE:
        MC_TRY(check_exchange(core, request, bytes, err));
        break;
    }
    task->reserved_bytes = bytes;
    /* In a stream the limit is for each result, not for their sum. */
    task->reserves_result = use != MC_ROOM_FOR_EXCHANGE && request->header->mode != MC_MODE_STREAM;
    request->reserved_result_bytes += task->reserves_result ? bytes : 0;
    core->requests.reserved_bytes += bytes;
    return MC_OK;
}

void mc_room_answer(mc_core *core, mc_task *task, mc_room_use use, size_t bytes) {
    mc_error err;
    if (mc_room_reserve(core, task, use, bytes, &err))
        mc_task_abort(core, task, mc_fault_of(&err));
    else if (!mc_send_record(core, task->worker,
                             MC_MAP_OF(mc_entry("type", mc_str("reserved")),
                                       mc_entry("id", mc_int(task->request->number)))))
        mc_worker_missed_record(core, task->worker);
}

void mc_room_release(mc_core *core, mc_task *task) {
    assert(core->requests.reserved_bytes >= task->reserved_bytes);
    core->requests.reserved_bytes -= task->reserved_bytes;
    task->request->reserved_result_bytes -= task->reserves_result ? task->reserved_bytes : 0;
    task->reserved_bytes = 0;
    task->reserves_result = false;
}
