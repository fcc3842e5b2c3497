#include "broker/core/workers/start.h"

#include "broker/core/requests/admit.h"
#include "broker/core/state.h"

/* ---- Kept requests that hold up a start ---- */

#define FORGET_HINT "broker.forget drops that request"

/* The kept request whose answer the worker's start waits for, or NULL. */
static mc_request *pending_replay(const mc_worker *worker) {
    mc_request *last = worker->queue.tasks ? worker->queue.tasks->prev->request : NULL;
    bool is_pending =
        last && last->kind == MC_REQUEST_REPLAY && last->state == MC_REQUEST_DISPATCHED;
    return is_pending ? last : NULL;
}

/* Of the last one that it was sent, if that is still kept; else NULL. */
static const char *kept_name(const mc_core *core, const mc_worker *worker) {
    return mc_replay_log_name(&core->replay_log, worker->life.replayed);
}

void mc_worker_blame_kept(const mc_core *core, const mc_worker *worker, mc_error *why) {
    const char *name = pending_replay(worker) ? kept_name(core, worker) : NULL;
    if (name)
        mc_error_set(why, why->code, "%.200s, in the kept request '%.80s'; " FORGET_HINT, why->text,
                     name);
}

/* The deadline makes a handler that ignores the abort count as stuck. */
void mc_worker_stop_forgotten_replay(mc_core *core, const mc_worker *worker) {
    mc_request *replay = pending_replay(worker);
    if (!replay || kept_name(core, worker))
        return;
    replay->deadline_ms = core->now_ms;
    mc_request_stop(core, replay, MC_CANCELLED, "the request is no longer kept");
}

/* ---- Coming up ---- */

static bool add_address(mc_core *core, mc_worker *worker) {
    mc_bytes address = worker->hello.address;
    HASH_ADD_KEYPTR(hh, core->supervisor.by_address, address.data, address.size, worker);
    return worker->hh.tbl != NULL;
}

mc_status mc_worker_connect(mc_core *core, mc_worker *worker, bool resumes, mc_error *err) {
    mc_worker_life *life = &worker->life;
    assert(life->state == MC_WORKER_DOWN);
    if (!add_address(core, worker))
        return mc_fail_memory(err);
    life->state = MC_WORKER_STARTING;
    life->resumes = resumes;
    if (life->rejoin_by_ms || !life->launched)
        life->launched_ms = core->now_ms; /* its start is timed anew */
    life->rejoin_by_ms = 0;
    life->lose_reason = NULL;
    life->init_step = 0;
    life->replayed = 0;
    life->kept_before = MC_NEVER;
    life->is_stopping = false;
    life->holds_step_state &= resumes;
    if (!worker->is_spare)
        mc_op_lists_offer(core, worker);
    return MC_OK;
}

static bool has_min_workers(const mc_mesh *mesh) {
    int32_t may_miss = mesh->count - mc_mesh_min_workers(mesh);
    for (int32_t rank = mesh->count - 1; rank >= 0 && may_miss >= 0; rank--)
        may_miss -= mesh->workers[rank]->life.state != MC_WORKER_UP;
    return may_miss >= 0;
}

static bool all_have_min_workers(const mc_core *core) {
    for (mc_mesh *mesh = core->meshes; mesh; mesh = mesh->next)
        if (!has_min_workers(mesh))
            return false;
    return true;
}

void mc_supervisor_meshes_changed(mc_core *core) {
    core->supervisor.epoch++;
    core->supervisor.started = core->supervisor.started || all_have_min_workers(core);
    mc_supervisor_wake(core);
}

static void become_up(mc_core *core, mc_worker *worker) {
    mc_supervisor *supervisor = &core->supervisor;
    const mc_worker_hello *hello = &worker->hello;
    assert(worker->life.state == MC_WORKER_STARTING);
    worker->life.state = MC_WORKER_UP;
    worker->life.up_at_ms = core->now_ms;
    if (!worker->life.resumes)
        worker->life.starts++;
    supervisor->epoch++;
    supervisor->started = supervisor->started || all_have_min_workers(core);
    if (worker->life.resumes) {
        mc_core_log(core, MC_LOG_INFO, worker, "worker %s/%d has rejoined, with its tensors",
                    worker->mesh->config->name, worker->rank);
        return;
    }
    if (core->config->quiet && worker->life.starts == 1)
        return;
    mc_core_log(core, MC_LOG_INFO, worker, "worker %s/%d is up on %s%s%s%s, pid %lld",
                worker->mesh->config->name, worker->rank,
                *hello->device ? hello->device : "its own device", *hello->kernels ? " (" : "",
                hello->kernels, *hello->kernels ? ")" : "", (long long)hello->pid);
}

/* The table has the successor until the rank has joined it, so that it stays allocated. */
void mc_worker_take_over(mc_core *core, mc_worker *worker, mc_worker *successor) {
    assert(worker->life.state == MC_WORKER_DOWN && successor->life.state == MC_WORKER_STARTING);
    successor->life.starts = worker->life.starts;
    mc_workers_swap_processes(core, worker, successor);
    bool is_listed = add_address(core, worker);
    HASH_DEL(core->supervisor.by_address, successor);
    if (!is_listed) {
        worker->life.state = MC_WORKER_DOWN;
        mc_hello_clear(worker);
        mc_worker_give_up(core, worker, "was given up, as the broker was out of memory");
        return;
    }
    mc_op_lists_offer(core, worker);
    become_up(core, worker);
}

static void fail_start(mc_core *core, mc_worker *worker, mc_fault fault) {
    mc_error why;
    if (worker->life.replayed)
        mc_error_set(&why, MC_FAILED, "failed the kept request '%.80s': %s: %.200s; " FORGET_HINT,
                     kept_name(core, worker), mc_status_name(fault.code), fault.message);
    else
        mc_error_set(&why, MC_FAILED, "failed step %u of init: %s: %s", worker->life.init_step,
                     mc_status_name(fault.code), fault.message);
    if (mc_worker_is_external(worker))
        mc_worker_dismiss(core, worker->hello.address, &why);
    mc_worker_lose(core, worker, why.text);
}

/* The steps are ordinary calls, so a worker in any language runs them. */
static mc_status take_next_step(mc_core *core, mc_worker *worker, mc_error *err) {
    mc_worker_life *life = &worker->life;
    mc_value init = worker->config->init;
    if (life->resumes) {
        become_up(core, worker);
        return MC_OK;
    }
    if (life->init_step < init.size)
        return mc_admit_init(core, worker, init.items[life->init_step++], err);
    mc_replay_entry *entry = mc_replay_log_next(&core->replay_log, worker, life->replayed);
    life->kept_before = mc_sooner(life->kept_before, core->requests.last_number);
    life->is_loaded |= !entry || entry->number > life->kept_before;
    /* The old process may still run an earlier one, which must not be skipped. */
    if (entry &&
        !(worker->is_spare && mc_replay_log_awaits(&core->replay_log, worker, entry->number))) {
        life->replayed = entry->number;
        return mc_admit_replay(core, worker, entry, err);
    }
    if (!worker->is_spare)
        become_up(core, worker);
    return MC_OK;
}

void mc_worker_continue_start(mc_core *core, mc_worker *worker, mc_fault fault) {
    mc_error err;
    if (worker->life.state != MC_WORKER_STARTING || core->draining)
        return;
    bool is_forgotten = worker->life.replayed && !kept_name(core, worker);
    if (fault.code && !is_forgotten)
        fail_start(core, worker, fault);
    else if (take_next_step(core, worker, &err))
        fail_start(core, worker, mc_fault_of(&err));
}

mc_status mc_core_started(const mc_core *core, mc_error *err) {
    if (core->supervisor.started)
        return MC_OK;
    if (core->supervisor.start_fault.code)
        return mc_fail(err, MC_FAILED, "%s", core->supervisor.start_fault.text);
    return MC_UNAVAILABLE;
}
