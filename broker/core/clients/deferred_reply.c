#include "broker/core/clients/deferred_reply.h"

#include "broker/core/clients/reply.h"
#include "broker/core/state.h"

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
    DL_APPEND(core->clients.deferred, reply);
    return reply;
}

/* From here on its client may be forgotten. */
static void mark_answered(mc_core *core, mc_deferred_reply *reply) {
    assert(!reply->is_answered && reply->requester.client->deferred_replies > 0);
    reply->is_answered = true;
    reply->requester.client->deferred_replies--;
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

static void answer_with_error(mc_core *core, mc_deferred_reply *reply, const mc_error *why) {
    mc_reply_failure(core, &reply->requester, why);
    mark_answered(core, reply);
}

void mc_deferred_reply_fail(mc_core *core, mc_deferred_reply **reply, const mc_error *why) {
    if (*reply && !(*reply)->is_answered)
        answer_with_error(core, *reply, why);
    mc_deferred_reply_destroy(core, reply);
}

int64_t mc_deferred_replies_tick(mc_core *core) {
    int64_t next_ms = MC_NEVER;
    for (mc_deferred_reply *reply = core->clients.deferred, *next; reply; reply = next) {
        next = reply->next;
        if (reply->deadline_ms > core->now_ms) {
            next_ms = mc_sooner(next_ms, reply->deadline_ms);
            continue;
        }
        mc_error why;
        mc_error_set(&why, MC_TIMEOUT, "%s has not ended within %lld ms, and goes on",
                     reply->awaited, (long long)reply->requester.keys.timeout_ms);
        answer_with_error(core, reply, &why);
    }
    return next_ms;
}

void mc_deferred_replies_cancel(mc_core *core, const char *message) {
    mc_error why;
    mc_error_set(&why, MC_CANCELLED, "%s", message);
    while (core->clients.deferred)
        answer_with_error(core, core->clients.deferred, &why);
}
