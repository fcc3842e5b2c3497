#include "broker/core/calls/rendezvous.h"

#include "broker/core/calls/collective_op.h"
#include "broker/core/requests/room.h"
#include "broker/core/restart/teams.h"
#include "broker/core/state.h"
#include "codec/protocol/step.h"

/* A task's part in its latest exchange. */
typedef struct mc_exchange {
    mc_slice group;
    mc_arena *arena; /* holds the values while the task waits, and is NULL otherwise */
    mc_value data, parts;
    mc_value board; /* a token in their place, or nil */
    bool watch;
    bool enters, uses_exchanges; /* a collective op; see collective_op.h */
} mc_exchange;

bool mc_exchange_is_waiting(const mc_task *task) {
    return task->exchange && task->exchange->arena;
}

static void stop_waiting(mc_task *task) {
    if (!mc_exchange_is_waiting(task))
        return;
    assert(task->request->exchanging > 0);
    task->request->exchanging--;
    mc_arena_destroy(&task->exchange->arena);
}

void mc_exchange_drop(mc_task *task) {
    if (!task->exchange)
        return;
    stop_waiting(task);
    free(task->exchange);
    task->exchange = NULL;
}

static void fail(mc_core *core, mc_task *task, const mc_error *err) {
    mc_exchange_drop(task);
    mc_task_abort(core, task, mc_fault_of(err));
}

static mc_status fail_for(const mc_task *gone, mc_error *err) {
    return mc_fail(err, MC_FAILED, "rank %d ended before the collective did%s%s",
                   gone->worker->rank, gone->fault.code ? ": " : "",
                   gone->fault.code ? gone->fault.message : "");
}

/* All members see that they disagree, but the abort may reach one before it has looked. */
static mc_status fail_watcher(const mc_task *gone, mc_error *err) {
    fail_for(gone, err);
    if (gone->fault.code == MC_BAD_ARGUMENT)
        err->code = MC_BAD_ARGUMENT;
    return err->code;
}

/* Everyone who is left waits, each for a rank that waits in another group. */
static void break_deadlock(mc_core *core, mc_request *request) {
    mc_error err;
    if (request->exchanging == 0 || request->exchanging < request->unfinished)
        return;
    mc_error_set(&err, MC_BAD_ARGUMENT, "the ranks are in collectives over different groups");
    for (mc_task *task = request->tasks; task < request->tasks + request->count; task++)
        if (mc_exchange_is_waiting(task))
            fail(core, task, &err);
}

/* A rank that asked to `watch` its group has gone on to a collective that the broker cannot see. */
static bool needs(const mc_task *task, const mc_task *gone, bool failed_inside) {
    int32_t rank = gone->worker->rank;
    if (failed_inside && task->watched && task->state == MC_TASK_SENT &&
        mc_slice_cast_rank(task->watched, rank) >= 0)
        return true;
    return (mc_exchange_is_waiting(task) ||
            (failed_inside && task->exchange && task->exchange->watch)) &&
           mc_slice_cast_rank(&task->exchange->group, rank) >= 0;
}

/* A rank that met others on a board may have died before its own `watch` was sent. */
void mc_exchange_leave(mc_core *core, mc_task *gone) {
    mc_request *request = gone->request;
    bool failed_inside = (gone->exchange || request->has_watchers) && gone->fault.code;
    mc_exchange_drop(gone);
    if (!request->exchanging && !failed_inside)
        return;
    mc_error of_waiter, of_watcher;
    fail_for(gone, &of_waiter);
    fail_watcher(gone, &of_watcher);
    for (mc_task *task = request->tasks; task < request->tasks + request->count; task++)
        if (needs(task, gone, failed_inside))
            fail(core, task, mc_exchange_is_waiting(task) ? &of_waiter : &of_watcher);
    break_deadlock(core, request);
}

static mc_status read_watch(mc_task *task, mc_value record, mc_error *err) {
    mc_request *request = task->request;
    mc_slice group;
    MC_TRY(mc_as_slice(mc_map_get(record, "group"), &group, err));
    if (!task->watched)
        task->watched = mc_arena_alloc(request->arena, 1, sizeof *task->watched);
    if (!task->watched)
        return mc_fail_memory(err);
    *task->watched = group;
    request->has_watchers = true;
    for (mc_task *other = request->tasks; other < request->tasks + request->count; other++)
        if (other->fault.code && mc_slice_cast_rank(&group, other->worker->rank) >= 0)
            return fail_watcher(other, err);
    return MC_OK;
}

void mc_exchange_watch(mc_core *core, mc_task *task, mc_value record) {
    mc_error err;
    if (task->state == MC_TASK_SENT && read_watch(task, record, &err))
        fail(core, task, &err);
}

static mc_task *member(const mc_task *task, const mc_slice *group, int32_t index) {
    int32_t cast_rank =
        mc_slice_cast_rank(&task->request->header->slice, mc_slice_rank(group, index));
    return cast_rank < 0 ? NULL : &task->request->tasks[cast_rank];
}

static mc_status read_exchange(mc_core *core, mc_task *task, mc_value record, mc_exchange *out,
                               mc_error *err) {
    if (mc_request_is_of_start(task->request))
        return mc_step_fail_collective_in_init(err);
    if (task->request->kept)
        return mc_fail(err, MC_UNSUPPORTED,
                       "a request with keep runs again on one worker alone: no collectives");
    MC_TRY(mc_as_slice(mc_map_get(record, "group"), &out->group, err));
    out->data = mc_map_get(record, "data");
    out->parts = mc_map_get(record, "parts");
    out->board = mc_map_get(record, "board");
    out->watch = mc_value_equal(mc_map_get(record, "watch"), mc_bool(true));
    int32_t count = mc_slice_count(&out->group);
    out->enters = mc_value_equal(mc_map_get(record, "enter"), mc_bool(true));
    out->uses_exchanges = mc_value_equal(mc_map_get(record, "uses_exchanges"), mc_bool(true));
    if (out->enters && (count != task->request->count || task->is_inside))
        return mc_fail(err, MC_BAD_ARGUMENT,
                       "a collective op is entered by the whole selection, and not from another");
    if (out->parts.kind && (out->parts.kind != MC_LIST || out->parts.size != (uint32_t)count))
        return mc_fail(err, MC_BAD_ARGUMENT, "parts must be a list with one value per member");
    MC_TRY(mc_room_reserve(core, task, MC_ROOM_FOR_EXCHANGE, mc_value_bytes(record), err));
    bool includes_self = false;
    for (int32_t i = 0; i < count; i++) {
        const mc_task *other = member(task, &out->group, i);
        if (!other || mc_slice_cast_rank(&out->group, other->worker->rank) != i)
            return mc_fail(err, MC_BAD_ARGUMENT, "the group is not a slice of the selection");
        if (mc_task_has_outcome(other))
            return fail_for(other, err);
        includes_self |= other == task;
    }
    return includes_self ? MC_OK : mc_fail(err, MC_BAD_ARGUMENT, "the group leaves out its sender");
}

static bool is_complete(const mc_task *task) {
    const mc_slice *group = &task->exchange->group;
    for (int32_t i = mc_slice_count(group) - 1; i >= 0; i--) {
        const mc_task *other = member(task, group, i);
        if (!mc_exchange_is_waiting(other) ||
            !mc_slice_same_layout(&other->exchange->group, group) ||
            other->exchange->enters != task->exchange->enters)
            return false;
    }
    return true;
}

static mc_status deliver(mc_core *core, const mc_task *last, mc_error *err) {
    const mc_slice *group = &last->exchange->group;
    int32_t count = mc_slice_count(group);
    mc_value data = mc_list(last->exchange->arena, (size_t)count);
    mc_value parts = mc_list(last->exchange->arena, (size_t)count);
    MC_TRY(mc_arena_check(last->exchange->arena, err));
    for (int32_t i = 0; i < count; i++)
        mc_list_add(&data, member(last, group, i)->exchange->data);
    parts = mc_list_over(parts.items, (size_t)count);
    for (int32_t to = 0; to < count; to++) {
        for (int32_t from = 0; from < count; from++) {
            mc_value sent = member(last, group, from)->exchange->parts;
            parts.items[from] = sent.kind ? sent.items[to] : mc_nil();
        }
        mc_value record = MC_MAP_OF(mc_entry("type", mc_str("exchanged")),
                                    mc_entry("id", mc_int(last->request->number)),
                                    mc_entry("data", data), mc_entry("parts", parts));
        if (!mc_send_record(core, member(last, group, to)->worker, record))
            return mc_fail_memory(err);
    }
    return MC_OK;
}

/* False if no member has come from a board. Those that have are answered here. Unless all have come
 * from the same one, they will send their values next, and the others go on waiting. */
static bool answer_board_members(mc_core *core, const mc_task *last) {
    mc_slice group = last->exchange->group;
    int32_t count = mc_slice_count(&group), from_boards = 0;
    bool has_met = true;
    for (int32_t i = 0; i < count; i++) {
        mc_value board = member(last, &group, i)->exchange->board;
        from_boards += board.kind != MC_NIL;
        has_met &= mc_value_equal(board, last->exchange->board);
    }
    mc_value record =
        MC_MAP_OF(mc_entry("type", mc_str("exchanged")),
                  mc_entry("id", mc_int(last->request->number)), mc_entry("met", mc_bool(has_met)));
    for (int32_t i = 0; from_boards && i < count; i++) {
        mc_task *task = member(last, &group, i);
        if (!task->exchange->board.kind)
            continue;
        stop_waiting(task);
        if (!mc_send_record(core, task->worker, record))
            mc_worker_missed_record(core, task->worker);
    }
    return from_boards > 0;
}

/* The tick that gives such a worker up will also fail those who wait for it. */
static bool is_about_to_lose_a_rank(const mc_request *request) {
    for (const mc_task *task = request->tasks; task < request->tasks + request->count; task++)
        if (task->worker->life.lose_reason)
            return true;
    return false;
}

static bool any_uses_exchanges(const mc_request *request) {
    for (const mc_task *task = request->tasks; task < request->tasks + request->count; task++)
        if (task->exchange->uses_exchanges)
            return true;
    return false;
}

static void complete(mc_core *core, const mc_task *last) {
    if (answer_board_members(core, last))
        return;
    if (last->exchange->enters && is_about_to_lose_a_rank(last->request))
        return;
    if (last->exchange->enters)
        mc_collective_op_enter(last->request, any_uses_exchanges(last->request));
    mc_slice group = last->exchange->group;
    mc_error err;
    mc_status status = deliver(core, last, &err);
    mc_teams_join(last->request->mesh, &group);
    for (int32_t i = 0, count = mc_slice_count(&group); i < count; i++) {
        stop_waiting(member(last, &group, i));
        if (status)
            fail(core, member(last, &group, i), &err);
    }
}

void mc_exchange_enter(mc_core *core, mc_task *task, mc_arena **arena, mc_value record) {
    mc_error err;
    mc_collective_op_note_exchange(core, task);
    if (task->state == MC_TASK_ABANDONED)
        mc_task_abort(core, task, task->fault);
    if (task->aborted) /* the abort is on its way, and answers this */
        return;
    mc_exchange_drop(task);
    task->exchange = calloc(1, sizeof *task->exchange);
    mc_status status = task->exchange ? read_exchange(core, task, record, task->exchange, &err)
                                      : mc_fail_memory(&err);
    if (status) {
        fail(core, task, &err);
        return;
    }
    task->exchange->arena = *arena;
    *arena = NULL;
    task->request->exchanging++;
    if (is_complete(task))
        complete(core, task);
    else
        break_deadlock(core, task->request);
}
