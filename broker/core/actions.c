#include "broker/core/state.h"

#include <stdarg.h>
#include <stdio.h>

typedef struct mc_held_action {
    struct mc_held_action *prev, *next;
    mc_action action;
    int64_t copy;
} held_action;

void mc_action_clear(mc_action *action) {
    mc_bytes_unref(&action->address);
    mc_msg_clear(&action->msg);
}

static bool make_room(mc_actions *actions) {
    if (actions->count < actions->capacity)
        return true;
    size_t capacity = 2 * actions->capacity + 64;
    mc_action *ready = reallocarray(actions->ready, capacity, sizeof *ready);
    if (!ready)
        return false;
    actions->ready = ready;
    actions->capacity = capacity;
    return true;
}

bool mc_emit(mc_core *core, mc_action *action) {
    mc_actions *actions = &core->actions;
    if (!make_room(actions)) {
        mc_action_clear(action);
        return false;
    }
    actions->ready[actions->count++] = *action;
    return true;
}

bool mc_core_next_action(mc_core *core, mc_action *out) {
    mc_actions *actions = &core->actions;
    if (actions->first == actions->count) {
        actions->first = actions->count = 0;
        return false;
    }
    *out = actions->ready[actions->first++];
    return true;
}

/* ---- Messages that await a copy ---- */

int64_t mc_copies_begin(mc_core *core) {
    core->actions.copies.allowance = MC_COPY_STEP_BYTES;
    return core->actions.copies.added;
}

int64_t mc_copies_awaited(const mc_core *core, int64_t begun) {
    return core->actions.copies.added > begun ? core->actions.copies.added : 0;
}

bool mc_emit_after_copy(mc_core *core, mc_action *action, int64_t copy) {
    assert(copy <= core->actions.copies.added);
    if (copy <= core->actions.released)
        return mc_emit(core, action);
    held_action *held = malloc(sizeof *held);
    if (!held) {
        mc_action_clear(action);
        return false;
    }
    *held = (held_action){.action = *action, .copy = copy};
    DL_APPEND(core->actions.held, held);
    return true;
}

static void remove_held(mc_actions *actions, held_action *held) {
    DL_DELETE(actions->held, held); // NOLINT(clang-analyzer-unix.Malloc): misreads utlist
    free(held);
}

void mc_copies_advance(mc_core *core, size_t budget) {
    mc_actions *actions = &core->actions;
    mc_copy_queue_work(&actions->copies, budget);
    if (actions->released == actions->copies.done)
        return;
    for (held_action *held = actions->held, *next; held; held = next) {
        next = held->next;
        if (held->copy > actions->copies.done)
            continue;
        if (!make_room(actions))
            return;
        mc_emit(core, &held->action);
        remove_held(actions, held);
    }
    actions->released = actions->copies.done;
}

void mc_actions_drop_replies(mc_actions *actions, const struct mc_pipeline *pipeline) {
    size_t kept = actions->first;
    for (size_t i = actions->first; i < actions->count; i++) {
        if (actions->ready[i].pipeline == pipeline)
            mc_action_clear(&actions->ready[i]);
        else
            actions->ready[kept++] = actions->ready[i];
    }
    actions->count = kept;
    for (held_action *held = actions->held, *next; held; held = next) {
        next = held->next;
        if (held->action.pipeline != pipeline)
            continue;
        mc_action_clear(&held->action);
        remove_held(actions, held);
    }
}

void mc_actions_clear(mc_core *core) {
    mc_actions *actions = &core->actions;
    assert(actions->copies.done == actions->copies.added);
    while (actions->held) {
        mc_action_clear(&actions->held->action); // NOLINT(clang-analyzer-unix.Malloc): as above
        remove_held(actions, actions->held);
    }
    for (mc_action action; mc_core_next_action(core, &action);)
        mc_action_clear(&action);
    free(actions->ready);
}

/* ---- Records for workers, and the log ---- */

static mc_action action_for(const mc_worker *worker) {
    return (mc_action){.kind = MC_TO_WORKER,
                       .worker = worker->number,
                       .may_batch = worker->hello.batches,
                       .address = mc_bytes_ref(worker->hello.address)};
}

bool mc_send_message(mc_core *core, const mc_worker *worker, mc_msg *msg) {
    mc_action action = action_for(worker);
    action.msg = mc_msg_take(msg);
    return mc_emit(core, &action);
}

static bool emit_record(mc_core *core, mc_action action, mc_value record) {
    mc_error err;
    if (mc_encode(record, MC_FRAMES_LARGE, &action.msg, &err) == MC_OK)
        return mc_emit(core, &action);
    mc_action_clear(&action);
    return false;
}

bool mc_send_record(mc_core *core, const mc_worker *worker, mc_value record) {
    return emit_record(core, action_for(worker), record);
}

bool mc_send_record_to(mc_core *core, mc_bytes address, mc_value record) {
    mc_action action = {.kind = MC_TO_WORKER, .worker = -1, .address = mc_bytes_ref(address)};
    return emit_record(core, action, record);
}

void mc_core_log(mc_core *core, mc_log_level level, const mc_worker *worker, const char *format,
                 ...) {
    char line[800];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    mc_action action = {.kind = MC_LOG, .level = level, .rank = -1, .msg.count = 1};
    const char *mesh = worker ? worker->config->name : NULL;
    if (mesh && mc_bytes_copy(mesh, strlen(mesh) + 1, &action.address))
        action.rank = worker->rank;
    if (mc_bytes_copy(line, strlen(line) + 1, &action.msg.few[0]))
        mc_emit(core, &action);
    else
        mc_action_clear(&action);
}
