#include "broker/core/dispatch/workload.h"

#include "broker/core/state.h"
#include "codec/base/text.h"

#include <stdio.h>

/* The three names, each with its terminator. Names so long that they are cut may share a history.
 */
typedef struct {
    char bytes[3 * 128];
    size_t size;
} workload_key;

static void add_name(workload_key *key, const char *name) {
    size_t length = strnlen(name, sizeof key->bytes / 3 - 1);
    memcpy(key->bytes + key->size, name, length);
    key->bytes[key->size + length] = '\0';
    key->size += length + 1;
}

static mc_workload *add_workload(mc_mesh *mesh, const workload_key *key) {
    mc_workload *workload = calloc(1, sizeof *workload + key->size);
    if (!workload)
        return NULL;
    memcpy(workload->key, key->bytes, key->size);
    workload->by_rank = calloc((size_t)mesh->workload_ranks, sizeof *workload->by_rank);
    if (workload->by_rank)
        HASH_ADD_KEYPTR(hh, mesh->workloads, workload->key, key->size, workload);
    if (workload->hh.tbl)
        return workload;
    free(workload->by_rank);
    free(workload);
    return NULL;
}

/* A rank that was there before may have left a history. */
bool mc_workloads_make_room(mc_mesh *mesh, int32_t ranks) {
    assert(ranks > mesh->count && mesh->members == mesh->count);
    mesh->workload_ranks = mesh->count;
    for (mc_workload *workload = mesh->workloads; workload; workload = workload->hh.next) {
        mc_workload_history *more = reallocarray(workload->by_rank, (size_t)ranks, sizeof *more);
        if (!more)
            return false;
        memset(more + mesh->count, 0, (size_t)(ranks - mesh->count) * sizeof *more);
        workload->by_rank = more;
    }
    mesh->workload_ranks = ranks;
    return true;
}

mc_workload *mc_workload_find(mc_mesh *mesh, const char *actor, const char *op,
                              const char *program) {
    workload_key key;
    mc_workload *workload;
    key.size = 0;
    add_name(&key, actor);
    add_name(&key, op);
    add_name(&key, program ? program : "");
    HASH_FIND(hh, mesh->workloads, key.bytes, key.size, workload);
    if (workload)
        return workload;
    workload = add_workload(mesh, &key);
    if (!workload)
        return NULL;
    if (program)
        snprintf(workload->name, sizeof workload->name, "program %s", program);
    else
        snprintf(workload->name, sizeof workload->name, "%s.%s", actor, op);
    mc_text_clean(workload->name);
    return workload;
}

void mc_workloads_clear(mc_mesh *mesh) {
    mc_workload *workload = mesh->workloads;
    HASH_CLEAR(hh, mesh->workloads);
    while (workload) {
        mc_workload *next = workload->hh.next;
        free(workload->by_rank);
        free(workload);
        workload = next;
    }
}

/* A call much larger than the last is taken to be slower in proportion. */
int64_t mc_workload_expect_us(const mc_task *task) {
    const mc_workload *workload = task->request->workload;
    const mc_workload_history *history = workload ? &workload->by_rank[task->worker->rank] : NULL;
    if (!history || !history->call_us || task->request->runs_alone)
        return MC_UNKNOWN_CALL_US;
    if (task->call_bytes < 2 * history->call_bytes)
        return history->call_us;
    return mc_sooner(history->call_us * (int64_t)(task->call_bytes / history->call_bytes),
                     MC_UNKNOWN_CALL_US);
}

/* A worker's estimate rises at once and falls by halves: too low a one puts calls behind a long
 * call, and too high a one costs only a round trip. */
static void learn_time(const mc_task *task, int64_t call_us) {
    enum { FIXED_COST_BYTES = 1024 }; /* below this, size says nothing about time */
    mc_workload *workload = task->request->workload;
    mc_workload_history *history = &workload->by_rank[task->worker->rank];
    call_us = call_us ? mc_sooner(call_us, MC_UNKNOWN_CALL_US) : 1;
    history->call_us = call_us < history->call_us ? (call_us + history->call_us) / 2 : call_us;
    history->call_bytes = task->call_bytes + FIXED_COST_BYTES;
    int64_t usual_us = workload->usual_call_us ? workload->usual_call_us : call_us;
    workload->usual_call_us = (3 * usual_us + mc_sooner(call_us, 2 * usual_us + 4)) / 4;
}

void mc_workload_learn(mc_core *core, const mc_task *task, mc_fault fault, int64_t call_us) {
    mc_workload *workload = task->request->workload;
    if (!workload)
        return;
    workload->answers++;
    if (fault.code) /* a failure may be quick, and says nothing about the next call */
        workload->by_rank[task->worker->rank].call_us = 0;
    else if (call_us >= 0)
        learn_time(task, call_us);
    task->request->mesh->done.calls++;
    task->request->mesh->done.work_us += (uint64_t)workload->usual_call_us;
    if (!task->aborted)
        mc_hold_back_note(core, task, fault);
}

void mc_workloads_forget(const mc_worker *worker) {
    for (mc_workload *workload = worker->mesh->workloads; workload; workload = workload->hh.next)
        workload->by_rank[worker->rank] = (mc_workload_history){0};
}
