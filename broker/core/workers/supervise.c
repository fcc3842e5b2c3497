#include "broker/core/dispatch/workload.h"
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
    REJOIN_MS = 5000,
    STOP_GRACE_MS = 2000
};

static bool emit_order(mc_core *core, mc_action_kind kind, const mc_worker *worker) {
    return mc_emit(core, &(mc_action){.kind = kind,
                                      .worker = worker->number,
                                      .mesh = worker->config,
                                      .rank = worker->rank,
                                      .id = core->supervisor.launch_round});
}

void mc_supervisor_wake(mc_core *core) {
    core->supervisor.due_ms = core->now_ms;
}

mc_worker *mc_worker_at(const mc_core *core, mc_bytes address) {
    mc_worker *worker;
    HASH_FIND(hh, core->supervisor.by_address, address.data, address.size, worker);
    return worker;
}

bool mc_worker_is_starting(const mc_worker *worker) {
    const mc_worker_life *life = &worker->life;
    return life->state == MC_WORKER_STARTING || (life->state == MC_WORKER_DOWN && life->launched &&
                                                 !life->given_up && !life->rejoin_by_ms);
}

const char *mc_worker_state_name(const mc_worker *worker) {
    if (worker->life.state == MC_WORKER_UP)
        return "up";
    return mc_worker_is_starting(worker) || worker->replacement.is_in_turn ? "starting" : "down";
}

/* ---- Going down ---- */

static bool has_settled(const mc_core *core, const mc_worker_life *life) {
    return life->state == MC_WORKER_UP && core->now_ms - life->up_at_ms >= SETTLED_MS;
}

static void disconnect(mc_core *core, mc_worker *worker, const mc_error *why) {
    mc_supervisor *supervisor = &core->supervisor;
    mc_worker_life *life = &worker->life;
    assert(life->state != MC_WORKER_DOWN);
    if (life->state == MC_WORKER_UP) {
        if (has_settled(core, life))
            life->doublings = 0;
        else if (life->doublings > SHORT_LIFE_DOUBLINGS)
            life->doublings = SHORT_LIFE_DOUBLINGS;
    }
    life->was_up = life->state == MC_WORKER_UP || life->resumes;
    life->state = MC_WORKER_DOWN;
    supervisor->epoch++;
    core->counters.workers_lost += !life->is_stopping && !worker->is_spare;
    HASH_DEL(supervisor->by_address, worker);
    mc_tasks_fail_all(core, worker, mc_fault_of(why));
    mc_queue_reset(&worker->queue);
    mc_ciphertext_forget(core, worker);
    if (!worker->is_spare) {
        mc_op_lists_withdraw(core, worker);
        mc_workloads_forget(worker);
    }
    mc_hello_clear(worker);
}

/* The exit of a worker that was given up, or had hung up, is a consequence, and not a cause. */
static void note_fault(const mc_core *core, mc_worker_life *life, const char *cause) {
    if (life->state == MC_WORKER_DOWN && (life->given_up || life->rejoin_by_ms))
        return;
    life->losses = has_settled(core, life) ? 1 : life->losses + 1;
    snprintf(life->fault, sizeof life->fault, "%.*s", (int)sizeof life->fault - 1, cause);
    mc_text_clean(life->fault);
}

/* One that failed in a request from state_dir may yet start: a running broker can forget that. */
static bool could_not_start(const mc_worker *worker) {
    return !mc_worker_is_external(worker) && !worker->is_spare && worker->life.starts == 0 &&
           worker->life.losses && !worker->life.is_excused && !worker->life.replayed;
}

/* Launched workers that cannot come up even once end `up`, if min_workers needs them. Any other
 * loss is logged and mended. */
static bool fails_the_start(const mc_core *core, const mc_worker *worker) {
    const mc_mesh *mesh = worker->mesh;
    if (core->supervisor.started || !mc_worker_is_listed(worker) || !could_not_start(worker))
        return false;
    int32_t left = mesh->count;
    for (int32_t rank = 0; rank < mesh->count; rank++)
        left -= could_not_start(mesh->workers[rank]);
    return left < mc_mesh_min_workers(mesh) || mc_worker_restarts_together(worker);
}

static bool is_alive(const mc_worker *worker) {
    const mc_worker_life *life = &worker->life;
    return life->state != MC_WORKER_DOWN || (life->launched && !life->given_up);
}

void mc_worker_lose_soon(mc_core *core, mc_worker *worker, const char *cause) {
    if (!is_alive(worker) || worker->life.lose_reason)
        return;
    worker->life.lose_reason = cause;
    mc_supervisor_wake(core);
}

static void lose_other_ranks(mc_core *core, const mc_worker *lost) {
    for (int32_t rank = 0; rank < lost->mesh->count; rank++)
        if (rank != lost->rank)
            mc_worker_lose_soon(core, lost->mesh->workers[rank],
                                "was stopped, as the ranks of its mesh restart together");
}

/* A rolling restart reports the loss of a successor itself. */
static void report_loss(mc_core *core, mc_worker *worker, const char *cause) {
    mc_error why;
    bool is_news = worker->life.state != MC_WORKER_DOWN || !worker->life.given_up;
    mc_error_set(&why, MC_WORKER_LOST, "%s", cause);
    mc_worker_blame_kept(core, worker, &why);
    note_fault(core, &worker->life, why.text);
    mc_error_set(&why, MC_WORKER_LOST, "worker %s/%d %s", worker->mesh->config->name, worker->rank,
                 why.text);
    if (fails_the_start(core, worker) && !core->supervisor.start_fault.code)
        core->supervisor.start_fault = why;
    else if (!fails_the_start(core, worker) && !worker->replacement.is_successor)
        mc_core_log(core, MC_LOG_WARNING, worker, "%s", why.text);
    if (worker->life.state != MC_WORKER_DOWN)
        disconnect(core, worker, &why);
    if (is_news && mc_worker_restarts_together(worker) && !worker->is_spare)
        lose_other_ranks(core, worker);
}

static void order_kill(mc_core *core, mc_worker *worker) {
    worker->life.given_up = true;
    worker->life.rejoin_by_ms = worker->life.kill_at_ms = 0;
    if (worker->life.launched)
        emit_order(core, MC_KILL_WORKER, worker);
}

void mc_worker_give_up(mc_core *core, mc_worker *worker, const char *cause) {
    report_loss(core, worker, cause);
    order_kill(core, worker);
}

void mc_worker_stop(mc_core *core, mc_worker *worker) {
    mc_worker_life *life = &worker->life;
    mc_error why;
    if (life->is_stopping)
        return;
    life->is_stopping = true;
    life->rejoin_by_ms = 0;
    life->lose_reason = NULL;
    if (life->launched && !life->given_up) {
        emit_order(core, MC_STOP_WORKER, worker);
        life->kill_at_ms = core->now_ms + STOP_GRACE_MS;
    }
    life->given_up = true;
    mc_supervisor_wake(core);
    if (life->state == MC_WORKER_DOWN)
        return;
    mc_error_set(&why, MC_CANCELLED, "it is being replaced");
    mc_worker_expel(core, worker, &why);
    mc_error_set(&why, MC_WORKER_LOST, "worker %s/%d was stopped", worker->mesh->config->name,
                 worker->rank);
    disconnect(core, worker, &why);
}

void mc_worker_lose(mc_core *core, mc_worker *worker, const char *cause) {
    if (worker->life.state != MC_WORKER_DOWN)
        mc_worker_give_up(core, worker, cause);
}

void mc_worker_left(mc_core *core, mc_worker *worker, const char *cause) {
    mc_worker_life *life = &worker->life;
    if (life->state == MC_WORKER_DOWN)
        return;
    report_loss(core, worker, cause);
    life->given_up = true;
    if (life->launched)
        life->kill_at_ms = core->now_ms + STOP_GRACE_MS;
    mc_supervisor_wake(core);
}

void mc_worker_disconnected(mc_core *core, mc_worker *worker) {
    mc_worker_life *life = &worker->life;
    if (life->state == MC_WORKER_DOWN)
        return;
    bool can_rejoin = life->launched && life->starts && worker->hello.heartbeats &&
                      !mc_worker_restarts_together(worker);
    report_loss(core, worker, "closed its connection");
    if (can_rejoin)
        life->rejoin_by_ms = core->now_ms + REJOIN_MS;
    else
        order_kill(core, worker);
}

void mc_worker_abandon_start(mc_core *core, mc_worker *worker, const char *cause) {
    assert(worker->life.launched && worker->life.state != MC_WORKER_UP);
    worker->life.is_excused = true;
    mc_worker_give_up(core, worker, cause);
}

void mc_worker_missed_record(mc_core *core, mc_worker *worker) {
    mc_worker_lose_soon(core, worker, "missed a record, as the broker was out of memory");
}

/* `timeout` makes a worker exit even if its handler never returns. */
static void lose_if_due(mc_core *core, mc_worker *worker) {
    const char *cause = worker->life.lose_reason;
    mc_error why;
    worker->life.lose_reason = NULL;
    if (!cause || !is_alive(worker))
        return;
    mc_error_set(&why, MC_TIMEOUT, "%s", cause);
    if (worker->life.state != MC_WORKER_DOWN)
        mc_worker_expel(core, worker, &why);
    worker->life.is_excused = true;
    mc_worker_give_up(core, worker, cause);
}

void mc_core_worker_unreachable(mc_core *core, mc_bytes address, int64_t now_ms) {
    core->now_ms = now_ms;
    mc_worker *worker = mc_worker_at(core, address);
    if (worker)
        mc_worker_disconnected(core, worker);
}

bool mc_core_worker_is_on_trial(const mc_core *core, int32_t index) {
    const mc_worker *worker = mc_worker_numbered(core, index);
    return worker->life.starts == 0 && (worker->is_spare || !mc_worker_is_listed(worker));
}

void mc_core_worker_exited(mc_core *core, int32_t index, const char *cause, int64_t now_ms) {
    mc_worker *worker = mc_worker_numbered(core, index);
    mc_worker_life *life = &worker->life;
    core->now_ms = now_ms;
    life->launched = false;
    life->kill_at_ms = 0;
    if (life->is_stopping) {
        mc_worker_launch_soon(core, worker);
        return;
    }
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

void mc_worker_expel(mc_core *core, const mc_worker *worker, const mc_error *why) {
    const mc_bytes addresses[] = {worker->hello.address, worker->hello.control,
                                  worker->hello.pulse};
    for (size_t i = 0; mc_worker_is_external(worker) && i < MC_COUNT(addresses); i++)
        if (addresses[i].size)
            mc_worker_dismiss(core, addresses[i], why);
}

/* ---- Launching ---- */

void mc_worker_launch_soon(mc_core *core, mc_worker *worker) {
    worker->life.start_at_ms = mc_worker_is_external(worker) ? MC_NEVER : core->now_ms;
    mc_supervisor_wake(core);
}

void mc_mesh_restart_now(mc_core *core, mc_mesh *mesh) {
    for (int32_t rank = 0; rank < mesh->count; rank++) {
        mc_worker_life *life = &mesh->workers[rank]->life;
        life->doublings = 0;
        if (life->start_at_ms != MC_NEVER)
            life->start_at_ms = core->now_ms;
    }
    mc_supervisor_wake(core);
}

/* A successor gets one try. Its rank waits for it, as two processes' hellos would look alike. */
static int64_t launch_time(const mc_worker *worker) {
    const mc_worker_life *life = &worker->life;
    bool is_spent = worker->is_spare && (worker->is_retired || life->is_stopping || life->losses);
    bool waits = worker->replacement.is_in_turn || worker->mesh->change.is_superseded;
    return is_spent || waits ? MC_NEVER : life->start_at_ms;
}

static bool launch(mc_core *core, mc_worker *worker) {
    mc_worker_life *life = &worker->life;
    assert(!life->launched);
    if (!emit_order(core, MC_START_WORKER, worker))
        return false;
    life->launched = true;
    life->launched_ms = core->now_ms;
    life->given_up = life->is_excused = life->is_stopping = false;
    life->lose_reason = NULL;
    life->start_at_ms = MC_NEVER;
    return true;
}

/* These give the time of the next launch. A rank that awaits its launch never joins older ones,
 * however it came to be down. */
static int64_t launch_together_if_due(mc_core *core, const mc_mesh *mesh) {
    const mc_worker *waiting = NULL;
    int64_t at_ms = 0;
    for (int32_t rank = 0; rank < mesh->count; rank++) {
        int64_t own_ms = launch_time(mesh->workers[rank]);
        waiting = own_ms == MC_NEVER ? waiting : mesh->workers[rank];
        at_ms = own_ms > at_ms ? own_ms : at_ms;
    }
    if (waiting)
        lose_other_ranks(core, waiting);
    if (at_ms > core->now_ms)
        return at_ms;
    for (int32_t rank = 0; rank < mesh->count; rank++)
        if (!launch(core, mesh->workers[rank]))
            return core->now_ms + MC_HEARTBEAT_MS;
    return MC_NEVER;
}

static int64_t launch_if_due(mc_core *core, mc_worker *worker) {
    if (worker->mesh->change.standing == MC_MESH_LEAVING)
        return MC_NEVER;
    if (mc_worker_restarts_together(worker) && !worker->is_spare)
        return worker->rank == 0 ? launch_together_if_due(core, worker->mesh) : MC_NEVER;
    if (launch_time(worker) > core->now_ms)
        return launch_time(worker);
    return launch(core, worker) ? MC_NEVER : core->now_ms + MC_HEARTBEAT_MS;
}

/* Gives the time at which to look again. The worker may be gone then. */
static int64_t tend(mc_core *core, mc_worker *worker) {
    mc_worker_life *life = &worker->life;
    lose_if_due(core, worker);
    if (worker->is_retired && (life->state != MC_WORKER_UP || !worker->queue.tasks))
        mc_worker_stop(core, worker);
    if (worker->is_retired && life->is_stopping && !life->launched && !worker->task_refs) {
        mc_worker_destroy(core, worker);
        return MC_NEVER;
    }
    if ((life->rejoin_by_ms && life->rejoin_by_ms <= core->now_ms) ||
        (life->kill_at_ms && life->kill_at_ms <= core->now_ms))
        order_kill(core, worker);
    mc_worker_stop_forgotten_replay(core, worker);
    if (life->kill_at_ms)
        return life->kill_at_ms;
    return core->draining ? MC_NEVER : launch_if_due(core, worker);
}

int64_t mc_supervisor_tick(mc_core *core) {
    mc_supervisor *supervisor = &core->supervisor;
    while (supervisor->due_ms <= core->now_ms) {          /* what it does can wake it again */
        int64_t next_ms = core->now_ms + MC_HEARTBEAT_MS; /* for rejoins, and the retired */
        supervisor->due_ms = MC_NEVER;
        supervisor->launch_round++;
        for (mc_worker *worker = core->workers, *next; worker; worker = next) {
            next = worker->next;
            next_ms = mc_sooner(next_ms, tend(core, worker));
        }
        supervisor->due_ms = mc_sooner(supervisor->due_ms, next_ms);
    }
    return supervisor->due_ms;
}
