#include "broker/core/reload/reload.h"

#include "broker/config/diff.h"
#include "broker/core/clients/deferred_reply.h"
#include "broker/core/reload/mesh_changes.h"
#include "broker/core/state.h"

enum { MOST_WAITERS = 256 };

typedef struct mc_reload_waiter {
    struct mc_reload_waiter *next;
    mc_deferred_reply *reply;
} waiter;

/* ---- Who waits ---- */

void mc_reload_disable(mc_core *core, const char *reason) {
    core->reload.disabled = reason;
}

static mc_status check_possible(const mc_core *core, mc_error *err) {
    if (core->reload.disabled)
        return mc_fail(err, MC_UNSUPPORTED, "%s", core->reload.disabled);
    if (core->draining)
        return mc_fail(err, MC_UNAVAILABLE, "the broker is stopping");
    return MC_OK;
}

static void note_refusal(mc_core *core, const mc_error *why) {
    core->reload.refused++;
    mc_core_log(core, MC_LOG_ERROR, NULL, "reload: not applied: %s", why->text);
}

void mc_reload_ask(mc_core *core) {
    mc_error err;
    if (check_possible(core, &err))
        note_refusal(core, &err);
    else
        core->reload.is_asked = true;
}

/* Forgets those whose deadline has answered them, and counts the others. */
static size_t count_waiting(mc_core *core, waiter **list) {
    size_t count = 0;
    for (waiter *each; (each = *list);) {
        if (!each->reply->is_answered) {
            count++;
            list = &each->next;
            continue;
        }
        *list = each->next;
        mc_deferred_reply_destroy(core, &each->reply);
        free(each);
    }
    return count;
}

mc_status mc_reload_request(mc_core *core, const mc_requester *requester, mc_error *err) {
    mc_reload *reload = &core->reload;
    MC_TRY(check_possible(core, err));
    if (count_waiting(core, &reload->asking) + count_waiting(core, &reload->applying) >=
        MOST_WAITERS)
        return mc_fail(err, MC_OVERLOADED, "%d requests wait for a reload already", MOST_WAITERS);
    waiter *added = calloc(1, sizeof *added);
    if (added)
        added->reply = mc_deferred_reply_new(core, requester, "the reload");
    if (!added || !added->reply) {
        free(added);
        return mc_fail_memory(err);
    }
    LL_APPEND(reload->asking, added);
    reload->is_asked = true;
    return MC_OK;
}

/* With the error, or if that is NULL the result. */
static void answer(mc_core *core, waiter **list, mc_value result, const mc_error *why) {
    for (waiter *each; (each = *list); free(each)) {
        *list = each->next;
        if (why)
            mc_deferred_reply_fail(core, &each->reply, why);
        else
            mc_deferred_reply_succeed(core, &each->reply, result);
    }
}

static void move_waiters(waiter **from, waiter **to) {
    LL_CONCAT(*to, *from);
    *from = NULL;
}

bool mc_reload_take_request(mc_core *core) {
    mc_reload *reload = &core->reload;
    if (!reload->is_asked)
        return false;
    reload->is_asked = false;
    move_waiters(&reload->asking, &reload->reading);
    return true;
}

/* ---- Checking ---- */

static mc_status check_kept_bytes(const mc_core *core, const mc_config *next, mc_error *err) {
    size_t bytes = core->replay_log.bytes + core->replay_log.reserved_bytes;
    if (next->limits.queue_bytes >= core->config->limits.queue_bytes ||
        bytes <= (size_t)next->limits.queue_bytes / 2)
        return MC_OK;
    return mc_fail(err, MC_TOO_LARGE,
                   "kept requests hold %zu bytes, over half of the new limits.queue_bytes; "
                   "broker.kept lists them, and broker.forget drops one",
                   bytes);
}

static mc_status count_changes(const mc_config *from, const mc_config *to, size_t *count,
                               mc_error *err) {
    mc_value changes = mc_nil();
    mc_arena *arena = mc_arena_new();
    mc_status status = arena ? mc_config_diff(from, to, arena, &changes, err) : mc_fail_memory(err);
    *count = changes.size;
    mc_arena_destroy(&arena);
    return status;
}

mc_status mc_reload_check(mc_core *core, const mc_config *next, mc_error *err) {
    MC_TRY(check_possible(core, err));
    MC_TRY(count_changes(core->config, next, &(size_t){0}, err));
    MC_TRY(check_kept_bytes(core, next, err));
    return mc_mesh_changes_check(core, next, err);
}

void mc_reload_refuse(mc_core *core, const mc_error *why) {
    note_refusal(core, why);
    answer(core, &core->reload.reading, mc_nil(), why);
}

/* ---- Applying ---- */

bool mc_reload_join(mc_core *core, const mc_config *next) {
    mc_reload *reload = &core->reload;
    size_t count;
    if (!reload->next || count_changes(reload->next, next, &count, &(mc_error){0}) || count)
        return false;
    move_waiters(&reload->reading, &reload->applying);
    return true;
}

void mc_reload_begin(mc_core *core, const mc_config *next) {
    mc_reload *reload = &core->reload;
    assert(!reload->next && !reload->applying);
    reload->next = mc_config_ref(next);
    move_waiters(&reload->reading, &reload->applying);
}

mc_status mc_reload_prepared(mc_core *core, mc_error *err) {
    assert(core->reload.next);
    MC_TRY(check_kept_bytes(core, core->reload.next, err));
    return mc_mesh_changes_prepare(core, err);
}

void mc_reload_abort(mc_core *core, const mc_error *why) {
    mc_reload *reload = &core->reload;
    assert(reload->next);
    mc_mesh_changes_abort(core, why);
    mc_config_unref(&reload->next);
    note_refusal(core, why);
    answer(core, &reload->applying, mc_nil(), why);
}

static void log_changes(mc_core *core, mc_value changes) {
    for (uint32_t i = 0; i < changes.size; i++)
        mc_core_log(core, MC_LOG_INFO, NULL, "reload: %s: %s",
                    mc_map_get(changes.items[i], "path").bytes,
                    mc_map_get(changes.items[i], "change").bytes);
    if (changes.size == 0)
        mc_core_log(core, MC_LOG_INFO, NULL, "reload: nothing has changed");
}

static void report(mc_core *core, const mc_config *previous) {
    mc_value changes;
    mc_error err;
    mc_arena *arena = mc_arena_new();
    if (arena && mc_config_diff(previous, core->config, arena, &changes, &err) == MC_OK) {
        log_changes(core, changes);
        answer(core, &core->reload.applying, MC_MAP_OF(mc_entry("changes", changes)), NULL);
    } else {
        mc_error_set(&err, MC_OUT_OF_MEMORY, "it was applied, but there is no memory to say how");
        answer(core, &core->reload.applying, mc_nil(), &err);
    }
    mc_arena_destroy(&arena);
}

void mc_reload_commit(mc_core *core) {
    mc_reload *reload = &core->reload;
    const mc_config *previous = core->config;
    mc_mesh_changes_commit(core);
    core->config = reload->next;
    reload->next = NULL;
    reload->applied++;
    mc_request_cache_clear(&core->request_cache); /* it holds targets, and the default timeout */
    report(core, previous);
    mc_config_unref(&previous);
}

void mc_reload_clear(mc_core *core) {
    mc_reload *reload = &core->reload;
    mc_error why;
    mc_error_set(&why, MC_CANCELLED, "the broker is stopping");
    if (reload->next)
        mc_reload_abort(core, &why);
    answer(core, &reload->asking, mc_nil(), &why);
    answer(core, &reload->reading, mc_nil(), &why);
}
