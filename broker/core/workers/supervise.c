#include "broker/core/dispatch/workload.h"
#include "broker/core/requests/admit.h"
#include "broker/core/state.h"
#include "codec/base/text.h"
#include "codec/protocol/worker_link.h"

#include <stdio.h>

enum {
    FIRST_RESTART_MS = 50,
    MOST_DOUBLINGS = 9, /* to about 25 s */
    /* One that starts but soon dies may only have been sent something fatal: it waits under 1 s. */
    SHORT_LIFE_DOUBLINGS = 4,
    SETTLED_MS = 5000,
    REJOIN_MS = 5000
};

static bool emit_order(mc_core *core, mc_action_kind kind, const mc_worker *worker) {
    return mc_emit(core, &(mc_action){.kind = kind, .worker = mc_worker_index(core, worker)});
}

void mc_supervisor_wake(mc_core *core) {
    core->supervisor.due_ms = core->now_ms;
}

mc_worker *mc_worker_at(const mc_core *core, mc_bytes address) {
    mc_worker *worker;
    HASH_FIND(hh, core->supervisor.by_address, address.data, address.size, worker);
    return worker;
}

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
static void stop_forgotten_replay(mc_core *core, const mc_worker *worker) {
    mc_request *replay = pending_replay(worker);
    if (!replay || kept_name(core, worker))
        return;
    replay->deadline_ms = core->now_ms;
    mc_request_stop(core, replay, MC_CANCELLED, "the request is no longer kept");
}

/* ---- Going down ---- */

static bool has_settled(const mc_core *core, const mc_worker_life *life) {
    return life->state == MC_WORKER_UP && core->now_ms - life->up_at_ms >= SETTLED_MS;
}

static void disconnect(mc_core *core, mc_worker *worker, const mc_error *why) {
    mc_supervisor *supervisor = &core->supervisor;
    mc_worker_life *life = &worker->life;
    assert(life->state != MC_WORKER_DOWN && worker->mesh->connected > 0);
    if (life->state == MC_WORKER_UP) {
        assert(supervisor->workers_up > 0);
        supervisor->workers_up--;
        if (has_settled(core, life))
            life->doublings = 0;
        else if (life->doublings > SHORT_LIFE_DOUBLINGS)
            life->doublings = SHORT_LIFE_DOUBLINGS;
    }
    life->was_up = life->state == MC_WORKER_UP || life->resumes;
    life->state = MC_WORKER_DOWN;
    supervisor->epoch++;
    worker->mesh->connected--;
    core->counters.workers_lost++;
    HASH_DEL(supervisor->by_address, worker);
    mc_tasks_fail_all(core, worker, mc_fault_of(why));
    mc_queue_reset(&worker->queue);
    mc_ciphertext_forget(core, worker);
    mc_hello_clear(&worker->hello);
    mc_workloads_forget(worker);
}

/* The exit of a worker that was given up, or had hung up, is a consequence, and not a cause. */
static void note_fault(const mc_core *core, mc_worker_life *life, const char *cause) {
    if (life->state == MC_WORKER_DOWN && (life->given_up || life->rejoin_by_ms))
        return;
    life->losses = has_settled(core, life) ? 1 : life->losses + 1;
    snprintf(life->fault, sizeof life->fault, "%.*s", (int)sizeof life->fault - 1, cause);
    mc_text_clean(life->fault);
}

/* A launched worker that cannot come up even once ends `up`. Any other loss is logged and mended.
 * So is one in a request from state_dir, which only a running broker can be told to forget. */
static bool fails_the_start(const mc_core *core, const mc_worker *worker) {
    return !core->supervisor.started && !mc_worker_is_external(worker) &&
           worker->life.starts == 0 && !worker->life.timed_out && !worker->life.replayed;
}

static void report_loss(mc_core *core, mc_worker *worker, const char *cause) {
    mc_error why;
    mc_error_set(&why, MC_WORKER_LOST, "%s", cause);
    mc_worker_blame_kept(core, worker, &why);
    note_fault(core, &worker->life, why.text);
    mc_error_set(&why, MC_WORKER_LOST, "worker %s/%d %s", worker->mesh->config->name, worker->rank,
                 why.text);
    if (!fails_the_start(core, worker))
        mc_core_log(core, MC_LOG_WARNING, worker, "%s", why.text);
    else if (!core->supervisor.start_fault.code)
        core->supervisor.start_fault = why;
    if (worker->life.state != MC_WORKER_DOWN)
        disconnect(core, worker, &why);
}

static void give_up(mc_core *core, mc_worker *worker) {
    worker->life.given_up = true;
    worker->life.rejoin_by_ms = 0;
    if (worker->life.launched)
        emit_order(core, MC_KILL_WORKER, worker);
}

void mc_worker_lose(mc_core *core, mc_worker *worker, const char *cause) {
    if (worker->life.state == MC_WORKER_DOWN)
        return;
    report_loss(core, worker, cause);
    give_up(core, worker);
}

void mc_worker_disconnected(mc_core *core, mc_worker *worker) {
    mc_worker_life *life = &worker->life;
    if (life->state == MC_WORKER_DOWN)
        return;
    bool can_rejoin = life->launched && life->starts && worker->hello.heartbeats;
    report_loss(core, worker, "closed its connection");
    if (can_rejoin)
        life->rejoin_by_ms = core->now_ms + REJOIN_MS;
    else
        give_up(core, worker);
}

void mc_worker_abandon_start(mc_core *core, mc_worker *worker, const char *cause) {
    assert(worker->life.launched && worker->life.state != MC_WORKER_UP);
    worker->life.timed_out = true;
    report_loss(core, worker, cause);
    give_up(core, worker);
}

void mc_worker_missed_record(mc_core *core, mc_worker *worker) {
    worker->life.lose_reason = "missed a record, as the broker was out of memory";
    mc_supervisor_wake(core);
}

void mc_core_worker_unreachable(mc_core *core, mc_bytes address, int64_t now_ms) {
    core->now_ms = now_ms;
    mc_worker *worker = mc_worker_at(core, address);
    if (worker)
        mc_worker_disconnected(core, worker);
}

void mc_core_worker_exited(mc_core *core, int32_t index, const char *cause, int64_t now_ms) {
    mc_worker *worker = &core->workers[index];
    mc_worker_life *life = &worker->life;
    core->now_ms = now_ms;
    life->launched = false;
    report_loss(core, worker, cause);
    life->rejoin_by_ms = 0;
    life->was_up = false;
    int wait_ms = FIRST_RESTART_MS << life->doublings;
    life->start_at_ms = now_ms + wait_ms;
    if (life->doublings < MOST_DOUBLINGS)
        life->doublings++;
    if (!fails_the_start(core, worker) && !core->draining && life->losses >= MC_CRASH_LOOP)
        mc_core_log(
            core, MC_LOG_ERROR, worker,
            "worker %s/%d has failed %d times in a row, and starts again in %d ms; last it %s",
            worker->mesh->config->name, worker->rank, life->losses, wait_ms, life->fault);
    mc_supervisor_wake(core);
}

void mc_worker_dismiss(mc_core *core, mc_bytes address, const mc_error *why) {
    mc_pair error[2];
    mc_send_record_to(core, address,
                      MC_MAP_OF(mc_entry("type", mc_str("stop")),
                                mc_entry("error", mc_error_to_value(error, why->code, why->text))));
}

/* ---- Coming up ---- */

mc_status mc_worker_connect(mc_core *core, mc_worker *worker, bool resumes, mc_error *err) {
    mc_worker_life *life = &worker->life;
    mc_bytes address = worker->hello.address;
    assert(life->state == MC_WORKER_DOWN);
    HASH_ADD_KEYPTR(hh, core->supervisor.by_address, address.data, address.size, worker);
    if (!worker->hh.tbl)
        return mc_fail_memory(err);
    life->state = MC_WORKER_STARTING;
    life->resumes = resumes;
    if (life->rejoin_by_ms || !life->launched)
        life->launched_ms = core->now_ms; /* its start is timed anew */
    life->rejoin_by_ms = 0;
    life->lose_reason = NULL;
    life->init_step = 0;
    life->replayed = 0;
    worker->mesh->connected++;
    return MC_OK;
}

static void become_up(mc_core *core, mc_worker *worker) {
    mc_supervisor *supervisor = &core->supervisor;
    const mc_worker_hello *hello = &worker->hello;
    assert(worker->life.state == MC_WORKER_STARTING && supervisor->workers_up < core->worker_count);
    worker->life.state = MC_WORKER_UP;
    worker->life.up_at_ms = core->now_ms;
    if (!worker->life.resumes)
        worker->life.starts++;
    supervisor->epoch++;
    supervisor->workers_up++;
    if (supervisor->workers_up == core->worker_count)
        supervisor->started = true;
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
    mc_value init = worker->mesh->config->init;
    if (life->resumes) {
        become_up(core, worker);
        return MC_OK;
    }
    if (life->init_step < init.size)
        return mc_admit_init(core, worker, init.items[life->init_step++], err);
    mc_replay_entry *entry = mc_replay_log_next(&core->replay_log, worker, life->replayed);
    if (entry) {
        life->replayed = entry->number;
        return mc_admit_replay(core, worker, entry, err);
    }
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

/* ---- Launching ---- */

void mc_supervisor_start(mc_core *core) {
    for (mc_worker *worker = core->workers; worker < core->workers + core->worker_count; worker++)
        worker->life.start_at_ms = mc_worker_is_external(worker) ? MC_NEVER : core->now_ms;
    mc_supervisor_wake(core);
}

void mc_mesh_restart_now(mc_core *core, mc_mesh *mesh) {
    for (mc_worker *worker = mesh->workers; worker < mesh->workers + mesh->count; worker++) {
        worker->life.doublings = 0;
        if (worker->life.start_at_ms != MC_NEVER)
            worker->life.start_at_ms = core->now_ms;
    }
    mc_supervisor_wake(core);
}

/* Gives the time of its next launch. */
static int64_t launch_if_due(mc_core *core, mc_worker *worker) {
    mc_worker_life *life = &worker->life;
    if (life->start_at_ms > core->now_ms)
        return life->start_at_ms;
    assert(!life->launched);
    if (!emit_order(core, MC_START_WORKER, worker))
        return core->now_ms + MC_HEARTBEAT_MS;
    life->launched = true;
    life->launched_ms = core->now_ms;
    life->given_up = life->timed_out = false;
    life->start_at_ms = MC_NEVER;
    return MC_NEVER;
}

int64_t mc_supervisor_tick(mc_core *core) {
    mc_supervisor *supervisor = &core->supervisor;
    while (supervisor->due_ms <= core->now_ms) {          /* what it does can wake it again */
        int64_t next_ms = core->now_ms + MC_HEARTBEAT_MS; /* for rejoins */
        supervisor->due_ms = MC_NEVER;
        for (mc_worker *worker = core->workers; worker < core->workers + core->worker_count;
             worker++) {
            if (worker->life.lose_reason)
                mc_worker_lose(core, worker, worker->life.lose_reason);
            if (worker->life.rejoin_by_ms && worker->life.rejoin_by_ms <= core->now_ms)
                give_up(core, worker);
            stop_forgotten_replay(core, worker);
            if (!core->draining)
                next_ms = mc_sooner(next_ms, launch_if_due(core, worker));
        }
        supervisor->due_ms = mc_sooner(supervisor->due_ms, next_ms);
    }
    return supervisor->due_ms;
}
