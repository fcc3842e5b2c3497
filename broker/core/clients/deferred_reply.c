#include "broker/core/clients/deferred_reply.h"

#include "broker/core/clients/reply.h"
#include "broker/core/requests/room.h"
#include "broker/core/state.h"

static void insert_by_deadline(mc_clients *clients, mc_deferred_reply *reply) {
    mc_deferred_reply *before = clients->deferred ? clients->deferred->prev : NULL;
    while (before && before->deadline_ms > reply->deadline_ms)
        before = before == clients->deferred ? NULL : before->prev;
    DL_APPEND_ELEM(clients->deferred, before, reply);
}

mc_deferred_reply *mc_deferred_reply_new(mc_core *core, const mc_requester *requester,
                                         const char *awaited) {
    mc_error err;
    mc_arena *arena = mc_arena_new();
    mc_deferred_reply *reply = arena ? mc_arena_alloc(arena, 1, sizeof *reply) : NULL;
    if (!reply || mc_requester_copy(requester, arena, &reply->requester, &err)) {
        mc_arena_destroy(&arena);
        return NULL;
    }
    reply->awaited = awaited;
    if (__builtin_add_overflow(core->now_ms, requester->keys.timeout_ms, &reply->deadline_ms))
        reply->deadline_ms = MC_NEVER;
    requester->client->deferred_replies++;
    requester->client->pending_bytes += requester->bytes;
    insert_by_deadline(&core->clients, reply);
    return reply;
}

void mc_deferred_reply_set_deadline(mc_core *core, mc_deferred_reply *reply, int64_t deadline_ms) {
    assert(!reply->is_answered);
    DL_DELETE(core->clients.deferred, reply);
    reply->deadline_ms = deadline_ms;
    insert_by_deadline(&core->clients, reply);
}

void mc_deferred_reply_on_abandon(mc_deferred_reply *reply, mc_abandon_function *abandon,
                                  void *context) {
    reply->abandon = abandon;
    reply->context = context;
}

/* From here on its client may be forgotten. */
static void mark_answered(mc_core *core, mc_deferred_reply *reply) {
    assert(!reply->is_answered && reply->requester.client->deferred_replies > 0);
    reply->is_answered = true;
    reply->requester.client->deferred_replies--;
    reply->requester.client->pending_bytes -= reply->requester.bytes;
    reply->requester.client = NULL;
    DL_DELETE(core->clients.deferred, reply);
}

void mc_deferred_reply_destroy(mc_core *core, mc_deferred_reply **reply) {
    if (!*reply)
        return;
    if (!(*reply)->is_answered)
        mark_answered(core, *reply);
    mc_arena *arena = (*reply)->requester.arena;
    mc_arena_destroy(&arena);
    *reply = NULL;
}

void mc_deferred_reply_succeed(mc_core *core, mc_deferred_reply **reply, mc_value result) {
    if (*reply && !(*reply)->is_answered)
        mc_reply_result(core, &(*reply)->requester, result);
    mc_deferred_reply_destroy(core, reply);
}

void mc_deferred_reply_fail_with_detail(mc_core *core, mc_deferred_reply **reply,
                                        const mc_error *why, const char *detail) {
    if (*reply && !(*reply)->is_answered)
        mc_reply_failure_with_detail(core, &(*reply)->requester, why, detail);
    mc_deferred_reply_destroy(core, reply);
}

void mc_deferred_reply_fail(mc_core *core, mc_deferred_reply **reply, const mc_error *why) {
    mc_deferred_reply_fail_with_detail(core, reply, why, NULL);
}

mc_status mc_deferred_reply_succeed_if_room(mc_core *core, mc_deferred_reply **reply,
                                            mc_value result, mc_error *err) {
    assert(!(*reply)->is_answered);
    mc_status status = mc_room_check_answer(core, &(*reply)->requester, result, err);
    if (status)
        mc_deferred_reply_fail(core, reply, err);
    else
        mc_deferred_reply_succeed(core, reply, result);
    return status;
}

/* It leaves the list, and no other does. */
static void abandon(mc_core *core, mc_deferred_reply *reply, const mc_error *why) {
    if (reply->abandon) {
        reply->abandon(reply->context, why);
        return;
    }
    mc_reply_failure(core, &reply->requester, why);
    mark_answered(core, reply);
}

int64_t mc_deferred_replies_tick(mc_core *core) {
    for (mc_deferred_reply *reply; (reply = core->clients.deferred);) {
        if (reply->deadline_ms > core->now_ms)
            return reply->deadline_ms;
        mc_error why;
        mc_error_set(&why, MC_TIMEOUT, "%s has not ended within %lld ms%s", reply->awaited,
                     (long long)reply->requester.keys.timeout_ms,
                     reply->abandon ? "" : ", and goes on");
        abandon(core, reply, &why);
    }
    return MC_NEVER;
}

int64_t mc_deferred_replies_cancel_own(mc_core *core, const mc_client_entry *client,
                                       const mc_value *id) {
    int32_t before = client->deferred_replies;
    mc_error why;
    mc_error_set(&why, MC_CANCELLED, "cancelled by the client");
    for (mc_deferred_reply *reply = core->clients.deferred, *next;
         reply && client->deferred_replies; reply = next) {
        next = reply->next;
        if (reply->requester.client == client &&
            (!id || mc_value_equal(*id, reply->requester.keys.id)))
            abandon(core, reply, &why);
    }
    return before - client->deferred_replies;
}

void mc_deferred_replies_cancel(mc_core *core, const char *message) {
    mc_error why;
    mc_error_set(&why, MC_CANCELLED, "%s", message);
    while (core->clients.deferred)
        abandon(core, core->clients.deferred, &why);
}
