#include "broker/core/calls/collective_op.h"

#include "broker/core/state.h"

#include <ctype.h>
#include <stdio.h>

/* After one rank has failed, the time that the others get to fail alike. */
enum { PATIENCE_MS = 2000 };

static bool is_declared_foreign(const mc_request *request) {
    return mc_worker_restarts_together(request->tasks->worker);
}

static bool may_be_foreign(const mc_request *request) {
    return !request->collective.uses_exchanges || is_declared_foreign(request);
}

void mc_collective_op_enter(mc_request *request, bool uses_exchanges) {
    assert(request->collective.inside == 0 && !request->collective.restart_at_ms);
    request->collective =
        (mc_collective_op){.inside = request->count, .uses_exchanges = uses_exchanges};
    for (mc_task *task = request->tasks; task < request->tasks + request->count; task++) {
        task->is_inside = true;
        task->exchanges_inside = 0;
    }
}

bool mc_collective_op_shields(const mc_task *task) {
    return task->is_inside && may_be_foreign(task->request);
}

static void stop_waiting(mc_core *core, mc_request *request) {
    if (request->collective.restart_at_ms)
        LL_DELETE2(core->requests.failing_collectives, request, collective.next);
    request->collective.restart_at_ms = 0;
}

static void restart_ranks(mc_core *core, mc_request *request) {
    mc_collective_op *op = &request->collective;
    stop_waiting(core, request);
    op->is_restarting = true;
    mc_core_log(core, MC_LOG_WARNING, op->failed->worker,
                "%.60s.%.60s failed on rank %d, and not alike on its other ranks, so they restart: "
                "%.300s",
                request->header->actor, request->header->op, op->failed->worker->rank,
                op->fault.message);
    for (mc_task *task = request->tasks; task < request->tasks + request->count; task++)
        mc_worker_lose_soon(core, task->worker,
                            "was stopped, as a collective op failed on only some of its ranks");
}

static void review(mc_core *core, mc_request *request) {
    mc_collective_op *op = &request->collective;
    if (!op->failed || op->is_restarting)
        return;
    if (!may_be_foreign(request) || (op->inside == 0 && !op->is_uneven)) {
        stop_waiting(core, request);
    } else if (op->inside == 0 || (op->is_uneven && is_declared_foreign(request))) {
        restart_ranks(core, request);
    } else if (!op->restart_at_ms) {
        op->restart_at_ms = core->now_ms + PATIENCE_MS;
        LL_PREPEND2(core->requests.failing_collectives, request, collective.next);
    }
}

void mc_collective_op_note_exchange(mc_core *core, mc_task *task) {
    if (!task->is_inside)
        return;
    task->exchanges_inside++;
    task->request->collective.uses_exchanges = true;
    review(core, task->request);
}

/* The length of "rank N" if the text starts with that, and else 0. */
static size_t rank_prefix(const char *text, int32_t rank) {
    char name[24];
    if (*text != 'r')
        return 0;
    size_t size = (size_t)snprintf(name, sizeof name, "rank %d", rank);
    return strncmp(text, name, size) == 0 && !isdigit((unsigned char)text[size]) ? size : 0;
}

/* Each message may name its own rank, as in "rank 1 has no resident tensor named 'w'". */
static bool is_same_message(const char *a, int32_t a_rank, const char *b, int32_t b_rank) {
    while (*a && *a == *b) {
        size_t in_a = rank_prefix(a, a_rank), in_b = rank_prefix(b, b_rank);
        a += in_a && in_b ? in_a : 1;
        b += in_a && in_b ? in_b : 1;
    }
    return *a == *b;
}

static bool fails_alike(const mc_collective_op *op, const mc_task *task, mc_fault fault) {
    return fault.code == op->fault.code &&
           is_same_message(fault.message, task->worker->rank, op->fault.message,
                           op->failed->worker->rank) &&
           task->exchanges_inside == op->failed->exchanges_inside;
}

void mc_collective_op_leave(mc_core *core, mc_task *task, mc_fault fault) {
    mc_request *request = task->request;
    mc_collective_op *op = &request->collective;
    if (!task->is_inside)
        return;
    assert(op->inside > 0);
    task->is_inside = false;
    op->inside--;
    if (fault.code && !op->failed) {
        op->failed = task;
        op->fault = mc_request_copy_fault(request,
                                          (mc_fault){.code = fault.code, .message = fault.message});
    }
    if (!fault.code || fault.code == MC_WORKER_LOST || !fails_alike(op, task, fault))
        op->is_uneven = true;
    review(core, request);
}

int64_t mc_collective_ops_tick(mc_core *core) {
    int64_t next_ms = MC_NEVER;
    for (mc_request *request = core->requests.failing_collectives, *next; request; request = next) {
        next = request->collective.next;
        if (request->collective.restart_at_ms <= core->now_ms)
            restart_ranks(core, request);
        else
            next_ms = mc_sooner(next_ms, request->collective.restart_at_ms);
    }
    return next_ms;
}
