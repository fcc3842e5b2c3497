#include "broker/core/dispatch/choice.h"

#include "broker/core/dispatch/batch.h"
#include "broker/core/dispatch/workload.h"
#include "broker/core/state.h"

typedef struct {
    mc_choice choice;
    bool is_up, is_held, is_barred, is_avoided;
    int64_t work, chosen_at;
} candidate;

bool mc_request_goes_eagerly(const mc_request *request) {
    return request->is_bound && !request->batch.rule.max && !mc_mesh_is_fair(request->mesh);
}

mc_worker *mc_choice_worker(const mc_task *task, mc_choice choice) {
    const mc_request *request = task->request;
    int32_t shift = choice.offset - request->header->slice.offset;
    return shift ? request->mesh->workers[task->worker->rank + shift] : task->worker;
}

/* A task that is not NEW was lost with its worker while the request waited. */
static candidate look_at(const mc_core *core, const mc_request *request, int32_t offset,
                         const mc_rank_set *barred) {
    candidate seen = {.choice = {.found = true, .offset = offset}, .is_up = true};
    int32_t workers = 0, with_room = 0, idle = 0;
    bool eager = mc_request_goes_eagerly(request);
    for (const mc_task *task = request->tasks; task < request->tasks + request->count; task++) {
        const mc_worker *worker = mc_choice_worker(task, seen.choice);
        if (task->state != MC_TASK_NEW)
            continue;
        bool is_fenced = mc_batch_fences(worker, request);
        workers++;
        if (!eager || !with_room)
            with_room += !is_fenced && mc_queue_has_room(core, worker, request);
        idle += !worker->queue.tasks;
        seen.is_up &= mc_worker_is_available(worker);
        seen.is_held |= worker->is_held;
        seen.is_barred |= (barred && mc_rank_set_has(barred, worker->rank)) || (eager && is_fenced);
        seen.is_avoided |=
            !request->is_bound && mc_hold_back_avoids(core, request->workload, worker->rank);
        seen.work += worker->queue.queued + worker->queue.running + worker->waiting;
        seen.chosen_at = worker->chosen_at > seen.chosen_at ? worker->chosen_at : seen.chosen_at;
    }
    seen.choice.has_room = with_room >= (eager ? 1 : workers);
    seen.choice.is_idle = idle >= (eager ? 1 : workers);
    return seen;
}

/* A request waits for a healthy choice, however busy, rather than take one that is held back. */
static bool is_better(const candidate *a, const candidate *b) {
    if (a->is_up != b->is_up)
        return a->is_up;
    if (a->is_avoided != b->is_avoided)
        return b->is_avoided;
    if (a->is_held != b->is_held)
        return b->is_held;
    if (a->is_barred != b->is_barred)
        return b->is_barred;
    if (a->choice.has_room != b->choice.has_room)
        return a->choice.has_room;
    return a->work != b->work ? a->work < b->work : a->chosen_at < b->chosen_at;
}

static candidate best_of(const mc_core *core, const mc_request *request,
                         const mc_rank_set *barred) {
    const mc_shared_header *header = request->header;
    candidate best = look_at(
        core, request, request->is_bound ? header->slice.offset : header->choices.first, barred);
    for (int32_t i = 1; !request->is_bound && i < header->choices.count; i++) {
        candidate next = look_at(core, request, mc_choice_offset(&header->choices, i), barred);
        if (is_better(&next, &best))
            best = next;
    }
    return best;
}

mc_choice mc_choose(const mc_core *core, const mc_request *request, const mc_rank_set *barred) {
    candidate best = best_of(core, request, barred);
    bool can_go = best.is_up && !best.is_held && !best.is_barred;
    return can_go ? best.choice : (mc_choice){.found = false};
}

mc_choice mc_choose_at_admission(const mc_core *core, const mc_request *request) {
    candidate best = best_of(core, request, NULL);
    assert(best.is_up);
    return best.choice;
}

mc_status mc_choice_take(mc_core *core, mc_request *request, mc_choice choice, mc_error *err) {
    assert(choice.found);
    const mc_worker *first = mc_choice_worker(request->tasks, choice);
    mc_shared_header *header = mc_shared_header_moved(first->queue.last_header, request->header,
                                                      choice.offset, request->header->timed);
    if (!header)
        return mc_fail_memory(err);
    core->requests.last_choice++;
    for (int32_t i = 0; !request->is_bound && i < request->count; i++) {
        mc_worker *worker = mc_choice_worker(&request->tasks[i], choice);
        mc_task_set_worker(&request->tasks[i], worker);
        worker->chosen_at = core->requests.last_choice;
        mc_hold_back_chosen(core, request->workload, worker->rank);
    }
    mc_shared_header_destroy(&request->header);
    request->header = header;
    request->is_bound = true;
    return MC_OK;
}
