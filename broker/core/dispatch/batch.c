/* A batch's way to its workers, and its answers' way back to its members. */
#include "broker/core/dispatch/batch.h"

#include "broker/core/calls/call_records.h"
#include "broker/core/dispatch/dispatch.h"
#include "broker/core/dispatch/workload.h"
#include "broker/core/state.h"
#include "codec/protocol/worker_link.h"

static mc_status build(mc_core *core, mc_request *batch, const mc_batch_group *group,
                       mc_error *err) {
    const mc_request *first = group->members[0];
    mc_batch_place *place = &batch->batch;
    bool timed = false;
    place->rule = first->batch.rule;
    place->members = mc_arena_alloc(batch->arena, (size_t)group->count, sizeof(mc_request *));
    if (!place->members)
        return mc_fail_memory(err);
    for (int32_t i = 0; i < group->count; i++) {
        place->members[i] = group->members[i];
        timed |= group->members[i]->header->timed;
    }
    place->size = place->members_left = group->count;
    batch->config = mc_config_ref(first->config);
    batch->workload = first->workload;
    batch->is_bound = true;
    batch->admitted_us = mc_core_now_us(core);
    batch->header = mc_shared_header_moved(batch->tasks->worker->queue.last_header, first->header,
                                           first->header->slice.offset, timed);
    if (!batch->header)
        return mc_fail_memory(err);
    MC_TRY(mc_call_records_encode(core, batch, NULL, err));
    return mc_request_start(core, batch, err);
}

static mc_status start_batch(mc_core *core, const mc_batch_group *group, mc_choice choice,
                             mc_request **out, mc_error *err) {
    for (int32_t i = 0; i < group->count; i++)
        MC_TRY(mc_choice_take(core, group->members[i], choice, err));
    const mc_request *first = group->members[0];
    *out = mc_request_new(MC_REQUEST_BATCH, first->mesh, &first->header->slice);
    if (!*out)
        return mc_fail_memory(err);
    if (build(core, *out, group, err) == MC_OK)
        return MC_OK;
    mc_request_discard(core, *out);
    return err->code;
}

static void count_on_workers(const mc_request *batch, int32_t change) {
    for (int32_t i = 0; batch->batch.rule.is_program && i < batch->count; i++)
        batch->tasks[i].worker->program_batches += change;
}

bool mc_batch_fences(const mc_worker *worker, const mc_request *request) {
    assert(worker->program_batches >= 0);
    return worker->program_batches && !request->batch.rule.is_program;
}

void mc_batch_dispatch(mc_core *core, const mc_batch_group *group, mc_choice choice) {
    mc_request *batch = NULL;
    mc_error err;
    assert(group->count > 1);
    if (start_batch(core, group, choice, &batch, &err)) {
        for (int32_t i = 0; i < group->count; i++)
            mc_dispatch_to(core, group->members[i], choice);
        return;
    }
    for (int32_t i = 0; i < group->count; i++) {
        mc_request *member = group->members[i];
        mc_request_move(member, MC_REQUEST_BATCHED);
        member->batch.runs_in = batch;
        member->batch.index = i;
        member->batch.size = group->count;
    }
    count_on_workers(batch, 1);
    mc_request_enqueue(core, batch);
}

static void remove_member(mc_request *batch, mc_request *member) {
    assert(member->batch.runs_in == batch && batch->batch.members_left > 0);
    batch->batch.members[member->batch.index] = NULL;
    batch->batch.members_left--;
    member->batch.runs_in = NULL;
}

/* The deadline makes a handler that ignores the abort count as stuck. */
void mc_batch_leave(mc_core *core, mc_request *member) {
    mc_request *batch = member->batch.runs_in;
    remove_member(batch, member);
    if (batch->batch.members_left)
        return;
    batch->deadline_ms = member->deadline_ms;
    mc_request_stop(core, batch, MC_CANCELLED, "every request of the batch has ended");
}

/* ---- Answers ---- */

mc_status mc_batch_check_result(const mc_request *batch, mc_value result, mc_error *err) {
    mc_value results = mc_map_get(result, "results"), errors = mc_map_get(result, "errors");
    uint32_t size = (uint32_t)batch->batch.size;
    if (results.kind == MC_LIST && results.size == size &&
        (errors.kind == MC_NIL || (errors.kind == MC_LIST && errors.size == size)))
        return MC_OK;
    return mc_fail(err, MC_FAILED,
                   "the worker did not answer a batch of %u with that many results and errors",
                   size);
}

bool mc_batch_fails_all(mc_value result, mc_error *first) {
    mc_value errors = mc_map_get(result, "errors");
    if (errors.kind != MC_LIST)
        return false;
    for (uint32_t i = 0; i < errors.size; i++)
        if (errors.items[i].kind == MC_NIL)
            return false;
    return errors.size && mc_error_from_value(errors.items[0], first);
}

/* The member may be gone after its last task's answer. */
static void answer_task(mc_core *core, const mc_task *from, mc_request *member) {
    mc_task *task = &member->tasks[from - from->request->tasks];
    mc_value errors = mc_map_get(from->result, "errors");
    mc_answer answer = {.fault = from->fault, .compute_us = from->compute_us};
    mc_error own;
    if (!from->fault.code)
        answer.result = mc_map_get(from->result, "results").items[member->batch.index];
    if (errors.kind && errors.items[member->batch.index].kind) {
        mc_error_from_value(errors.items[member->batch.index], &own);
        answer.fault = mc_fault_of(&own);
        answer.fault.detail = mc_error_detail_of(errors.items[member->batch.index]);
    }
    answer.steps_us = from->steps_us;
    task->is_blameless = true; /* if the worker died, any member may have been the cause */
    if (from->queue_us >= 0)
        mc_task_note_times(task, &answer, from->request->admitted_us + from->queue_us);
    mc_task_answered_in_batch(core, task, &answer);
}

/* The rank that failed first goes first, as the others' failures may only follow from that. */
static void answer_member(mc_core *core, const mc_request *batch, mc_request *member) {
    if (batch->first_fault)
        answer_task(core, batch->first_fault, member);
    for (const mc_task *task = batch->tasks; task < batch->tasks + batch->count; task++)
        if (task != batch->first_fault)
            answer_task(core, task, member);
}

/* Its code is MC_OK if the batch's workers are all still there. */
static mc_fault find_loss(const mc_request *batch) {
    mc_fault loss = {.code = MC_OK};
    for (const mc_task *task = batch->tasks; task < batch->tasks + batch->count; task++) {
        if (task->fault.code == MC_WORKER_LOST)
            return task->fault;
        if (task->worker->life.state != MC_WORKER_UP)
            loss = (mc_fault){.code = MC_WORKER_LOST,
                              .message = "its batch failed, and then one of its workers was lost"};
    }
    return loss;
}

/* A program's failure may be any one member's, so no member is ever given it. Either they run
 * again, or they hear of the loss that prevents that. */
static bool prepare_rerun(mc_request *batch) {
    if (!batch->batch.rule.is_program || !batch->first_fault || !batch->batch.members_left)
        return false;
    mc_fault loss = find_loss(batch);
    for (mc_task *task = batch->tasks; loss.code && task < batch->tasks + batch->count; task++)
        if (task->fault.code)
            task->fault = loss;
    return !loss.code;
}

static void warn_of_rerun(mc_core *core, const mc_request *batch) {
    if (batch->workload->warned_of_rerun)
        return;
    batch->workload->warned_of_rerun = true;
    mc_core_log(core, MC_LOG_WARNING, batch->first_fault->worker,
                "a batch of %s failed, and its requests run one by one (this is logged once): %s",
                batch->workload->name, batch->first_fault->fault.message);
}

void mc_batch_finish(mc_core *core, mc_request *batch) {
    count_on_workers(batch, -1);
    bool runs_again = prepare_rerun(batch);
    if (runs_again)
        warn_of_rerun(core, batch);
    for (int32_t i = 0; i < batch->batch.size; i++) {
        mc_request *member = batch->batch.members[i];
        if (!member)
            continue;
        remove_member(batch, member);
        if (runs_again) {
            member->batch.size = 1;
            mc_dispatch_to(core, member,
                           (mc_choice){.found = true, .offset = batch->header->slice.offset});
        } else {
            answer_member(core, batch, member);
        }
    }
}
