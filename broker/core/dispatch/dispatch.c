#include "broker/core/dispatch/dispatch.h"

#include "broker/core/calls/call_records.h"
#include "broker/core/dispatch/batch.h"
#include "broker/core/state.h"

/* One pass over a mesh's lanes, by priority and then in turn. */
typedef struct {
    mc_core *core;
    mc_lines *lines;
    int64_t number, due_ms;
    unsigned blocked_lines;
    bool moved, met_order; /* with both, another pass may find more to do */
    /* Workers that are left to run empty for a request that needs more room than later ones do. */
    mc_rank_set claimed;
} sweep;

void mc_dispatch_to(mc_core *core, mc_request *request, mc_choice choice) {
    mc_error err;
    if (mc_choice_take(core, request, choice, &err) ||
        mc_call_records_encode(core, request, NULL, &err))
        mc_request_stop(core, request, err.code, err.text);
    else
        mc_request_enqueue(core, request);
}

static bool is_ready(const mc_core *core, const mc_request *request) {
    return request->awaited_copy <= core->actions.released;
}

static void leave_line(mc_core *core, mc_request *request) {
    mc_shed_note_dispatch(core, request);
    mc_lines_end_turn(request);
    mc_lines_remove(request);
}

static void send_group(mc_core *core, const mc_batch_group *group, mc_choice choice) {
    mc_request *first = group->members[0];
    if (first->batch.rule.max)
        mc_batch_sizes_add(&first->mesh->batch_sizes, group->count);
    for (int32_t i = 0; i < group->count; i++)
        leave_line(core, group->members[i]);
    if (group->count == 1)
        mc_dispatch_to(core, first, choice);
    else
        mc_batch_dispatch(core, group, choice);
}

/* A bound request must not leave a worker idle only because older ones wait for other workers. They
 * cannot be passed in any case, so the first of them joins its queues now. */
static bool push_predecessor(mc_core *core, const mc_request *request, mc_request *predecessor) {
    mc_rank_set barred;
    mc_rank_set_clear(&barred);
    for (mc_request *earlier = predecessor; earlier; earlier = mc_lines_bar(earlier, &barred)) {
        if (!mc_request_goes_eagerly(earlier) ||
            earlier->requester.keys.priority != request->requester.keys.priority)
            return false;
        predecessor = earlier;
    }
    mc_choice choice = mc_choose(core, predecessor, NULL);
    if (!choice.found || !is_ready(core, predecessor))
        return false;
    leave_line(core, predecessor);
    mc_dispatch_to(core, predecessor, choice);
    return true;
}

static void block_line(sweep *pass, mc_line *line) {
    line->blocked_in = pass->number;
    pass->blocked_lines++;
}

/* Without its claim, a stream of requests that need less room would keep it waiting for ever. */
static void wait_for_room(sweep *pass, const mc_request *request, mc_choice choice) {
    block_line(pass, mc_line_of(request));
    for (int32_t i = 0; choice.found && i < request->count; i++)
        mc_rank_set_add(&pass->claimed, mc_choice_worker(&request->tasks[i], choice)->rank);
}

/* A batch that could still grow goes only to workers that would otherwise be idle. */
static bool send_with_batch(sweep *pass, mc_request *request, mc_choice choice) {
    mc_batch_group group;
    mc_batch_gather(pass->core, request, choice, &group);
    if (!group.is_full && !choice.is_idle) {
        wait_for_room(pass, request, choice);
        return false;
    }
    if (!group.is_full && group.due_ms > pass->core->now_ms && !pass->core->draining) {
        pass->due_ms = mc_sooner(pass->due_ms, group.due_ms);
        block_line(pass, mc_line_of(request));
        return false;
    }
    send_group(pass->core, &group, choice);
    return true;
}

/* Its client has had no turn, and a lane that the sweep has passed may have waited only for it. */
static bool shed_if_late(sweep *pass, mc_request *request) {
    if (!mc_shed_if_late(pass->core, request))
        return false;
    if (pass->met_order)
        pass->lines->cursor = NULL;
    return true;
}

/* Whether a request left the lines. The lane may be gone then. */
static bool visit(sweep *pass, mc_lane *lane) {
    mc_core *core = pass->core;
    mc_request *request = lane->requests;
    if (lane->key.line->blocked_in == pass->number || !is_ready(core, request))
        return false;
    mc_shed_newest(core, lane);
    mc_choice unbarred = mc_choose(core, request, NULL);
    if (!unbarred.found) {
        block_line(pass, lane->key.line);
        return false;
    }
    if (!unbarred.has_room && request->is_bound && request->count == 1) {
        wait_for_room(pass, request, unbarred); /* whatever must go first lacks room there too */
        return false;
    }
    if (!unbarred.has_room && mc_request_goes_eagerly(request)) {
        block_line(pass, lane->key.line); /* it needs no claim, as its place keeps later ones out */
        return false;
    }

    mc_rank_set barred;
    mc_rank_set_clear(&barred);
    mc_rank_set_add_all(&barred, &pass->claimed);
    mc_request *predecessor = mc_lines_bar(request, &barred);
    mc_choice choice = mc_rank_set_is_empty(&barred) ? unbarred : mc_choose(core, request, &barred);
    pass->met_order |= predecessor != NULL;
    if (choice.found && choice.has_room)
        return shed_if_late(pass, request) || send_with_batch(pass, request, choice);
    if (!unbarred.has_room)
        wait_for_room(pass, request, choice);
    return predecessor && unbarred.is_idle && mc_request_goes_eagerly(request) &&
           push_predecessor(core, request, predecessor);
}

static void sweep_lanes(sweep *pass) {
    mc_lines *lines = pass->lines;
    for (size_t priority = 0; priority < MC_COUNT(lines->turns); priority++) {
        lines->cursor = lines->turns[priority];
        while (lines->cursor && pass->blocked_lines < HASH_COUNT(lines->by_key)) {
            if (visit(pass, lines->cursor))
                pass->moved = true;
            else
                lines->cursor = lines->cursor->next;
        }
    }
    lines->cursor = NULL;
}

/* ---- Workers that are down ---- */

static void check_stranded(mc_line *line) {
    const mc_request *request = line->requests;
    line->stranded = !request->is_bound && !mc_has_choice_up(request->mesh, &request->header->slice,
                                                             &request->header->choices);
}

mc_status mc_dispatch_later(mc_request *request, mc_error *err) {
    MC_TRY(mc_lines_add(request, err));
    if (request->loss.code)
        check_stranded(mc_line_of(request));
    else
        mc_line_of(request)->stranded = false; /* admission has just found a choice */
    return MC_OK;
}

/* Then a worker that is lost does not come back. */
static bool is_ending(const mc_core *core, const mc_mesh *mesh) {
    return core->draining || mesh->change.standing == MC_MESH_LEAVING;
}

/* A pipeline waits for workers to come back, as it does before admission. */
static bool outlasts_its_workers(const mc_core *core, const mc_request *request) {
    return !is_ending(core, request->mesh) &&
           (request->requester.keys.retries ||
            request->requester.client->kind == MC_CLIENT_PIPELINE);
}

static void end_stranded(mc_core *core, mc_line *line, mc_fault fault) {
    for (mc_request *request = line->requests, *next; request; request = next) {
        next = request->wait.next;
        if (!outlasts_its_workers(core, request))
            mc_request_stop(core, request, fault.code, fault.message);
    }
}

/* The other workers of a request still run it, but a batch is the same on all its ranks. */
static void fail_bound(mc_core *core, mc_line *line, const mc_worker *worker, mc_fault fault) {
    int32_t cast_rank = mc_slice_cast_rank(&line->requests->header->slice, worker->rank);
    for (mc_request *request = line->requests, *next; request; request = next) {
        next = request->wait.next;
        if (request->batch.rule.max && !request->requester.keys.retries)
            mc_request_stop(core, request, fault.code, fault.message);
        else if (request->tasks[cast_rank].state == MC_TASK_NEW)
            mc_task_lost_waiting(core, &request->tasks[cast_rank], fault);
    }
}

void mc_dispatch_worker_lost(mc_core *core, const mc_worker *worker, mc_fault fault) {
    for (mc_line *line = worker->mesh->lines.by_key, *next; line; line = next) {
        next = line->hh.next;
        if (!mc_rank_set_has(&line->ranks, worker->rank))
            continue;
        check_stranded(line);
        if (line->requests->is_bound)
            fail_bound(core, line, worker, fault);
        else if (line->stranded)
            end_stranded(core, line, fault);
    }
}

void mc_dispatch_state_lost(mc_core *core, const mc_worker *worker) {
    for (mc_line *line = worker->mesh->lines.by_key, *next; line; line = next) {
        next = line->hh.next;
        if (!mc_rank_set_has(&line->ranks, worker->rank))
            continue;
        for (mc_request *request = line->requests, *later; request; request = later) {
            later = request->wait.next;
            if (request->requester.needs_state)
                mc_request_stop(core, request, MC_WORKER_LOST,
                                "a worker has restarted, and its state is gone");
        }
    }
}

static void review_stranded(mc_core *core, const mc_mesh *mesh) {
    mc_fault ending = {.code = MC_WORKER_LOST,
                       .message = core->draining
                                      ? "its workers were lost, and the broker is stopping"
                                      : "its workers were lost, and a reload has removed them"};
    for (mc_line *line = mesh->lines.by_key, *next; line; line = next) {
        next = line->hh.next;
        if (line->stranded)
            check_stranded(line);
        if (line->stranded && is_ending(core, mesh))
            end_stranded(core, line, ending);
    }
}

/* ---- The tick ---- */

static int64_t dispatch_mesh(mc_core *core, mc_mesh *mesh) {
    sweep pass;
    pass.core = core;
    pass.lines = &mesh->lines;
    review_stranded(core, mesh);
    do {
        pass.number = ++core->requests.last_sweep;
        pass.due_ms = MC_NEVER;
        pass.blocked_lines = 0;
        pass.moved = pass.met_order = false;
        mc_rank_set_clear(&pass.claimed);
        sweep_lanes(&pass);
    } while (pass.moved && pass.met_order);
    return pass.due_ms;
}

int64_t mc_dispatch_tick(mc_core *core) {
    int64_t due_ms = MC_NEVER;
    mc_mesh *lists[] = {core->meshes, core->reload.unlisted};
    for (size_t i = 0; i < MC_COUNT(lists); i++)
        for (mc_mesh *mesh = lists[i]; mesh; mesh = mesh->next)
            if (mesh->lines.count)
                due_ms = mc_sooner(due_ms, dispatch_mesh(core, mesh));
    return due_ms;
}
