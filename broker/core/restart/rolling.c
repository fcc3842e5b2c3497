#include "broker/config/diff.h"
#include "broker/core/dispatch/dispatch.h"
#include "broker/core/state.h"

enum {
    REJOIN_MS = 60000, /* for an external worker's hello, unless start_timeout_ms says */
    EXIT_MS = 10000    /* for a killed process to end; a thread may never */
};

/* The ranks whose turn it is. Pass NULL for the first. */
static mc_worker *next_in_turn(const mc_mesh *mesh, const mc_worker *after) {
    for (int32_t rank = after ? after->rank + 1 : 0; rank < mesh->count; rank++)
        if (mesh->workers[rank]->replacement.is_in_turn)
            return mesh->workers[rank];
    return NULL;
}

#define FOR_EACH_IN_TURN(worker, mesh)                                                             \
    for (mc_worker * (worker) = NULL; ((worker) = next_in_turn(mesh, worker));)

static void enter(mc_core *core, mc_mesh *mesh, mc_restart_phase phase) {
    mesh->restart.phase = phase;
    mesh->restart.phase_began_ms = core->now_ms;
    mc_supervisor_wake(core);
}

static bool has_lasted(const mc_core *core, const mc_mesh *mesh, int64_t ms) {
    return core->now_ms - mesh->restart.phase_began_ms >= ms;
}

/* ---- Holding ---- */

static void hold(mc_core *core, mc_worker *worker) {
    worker->is_held = true;
    core->supervisor.epoch++;
}

/* A failed batch may come back to it, and a request that it has finished may yet be kept. */
static bool is_drained(const mc_core *core, const mc_worker *worker) {
    return !worker->queue.tasks && !worker->program_batches &&
           !mc_replay_log_awaits(&core->replay_log, worker, MC_NEVER);
}

static void release(mc_core *core, mc_worker *worker, const char *why_down) {
    bool was_held = worker->is_held;
    worker->is_held = false;
    core->supervisor.epoch++;
    if (was_held && worker->life.state != MC_WORKER_UP)
        mc_dispatch_worker_lost(core, worker,
                                (mc_fault){.code = MC_WORKER_LOST, .message = why_down});
}

/* ---- Failing ---- */

static void fail(mc_core *core, mc_mesh *mesh, const mc_error *why) {
    mc_restart *restart = &mesh->restart;
    mc_error_set(&restart->fault, why->code,
                 "the restart of mesh %s stopped with %d of %d workers replaced: %s",
                 mesh->config->name, restart->replaced, restart->wanted, why->text);
    mc_core_log(core, MC_LOG_ERROR, NULL, "%s", restart->fault.text);
    FOR_EACH_IN_TURN(worker, mesh) {
        if (worker->replacement.successor)
            mc_worker_stop(core, worker->replacement.successor);
        release(core, worker, restart->fault.text);
    }
    enter(core, mesh, MC_RESTART_LEAVING);
}

void mc_restart_cancel(mc_core *core, mc_mesh *mesh, const char *why) {
    mc_error err;
    mc_error_set(&err, MC_CANCELLED, "%s", why);
    if (mesh->restart.phase != MC_RESTART_IDLE && !mesh->restart.fault.code)
        fail(core, mesh, &err);
}

static mc_status check_successor(const mc_core *core, const mc_worker *successor, mc_error *err) {
    const mc_worker_life *life = &successor->life;
    int64_t limit_ms =
        successor->config->start_timeout_ms ? successor->config->start_timeout_ms : REJOIN_MS;
    if (life->losses)
        return mc_fail(
            err, MC_FAILED, "the new worker %d %s%s", successor->rank, life->fault,
            life->init_step || life->replayed ? "" : "; what it printed is in the broker's log");
    if (mc_worker_is_external(successor) && life->state == MC_WORKER_DOWN &&
        has_lasted(core, successor->mesh, limit_ms))
        return mc_fail(err, MC_FAILED, "no new worker %d has joined within %lld ms",
                       successor->rank, (long long)limit_ms);
    return MC_OK;
}

/* ---- The phases. Each does what it can now, and moves on if it is done. ---- */

static bool drains_first(const mc_worker *worker) {
    const mc_mesh_config *config = worker->mesh->restart.config;
    return config->drain_first || config->launch == MC_LAUNCH_EXTERNAL ||
           mc_worker_is_external(worker);
}

static void finish(mc_core *core, mc_mesh *mesh) {
    for (int32_t rank = 0; rank < mesh->count; rank++)
        mesh->workers[rank]->replacement.is_due = false;
    if (!mesh->restart.fault.code && mesh->restart.replaced)
        mc_core_log(core, MC_LOG_INFO, NULL, "mesh %s is restarted", mesh->config->name);
    mc_config_unref(&(const mc_config *){mesh->restart.config->root});
    mesh->restart.config = NULL;
    enter(core, mesh, MC_RESTART_IDLE);
}

/* Ranks that are not up go first: the others may be all that serves. */
static const mc_worker *first_due(const mc_mesh *mesh) {
    const mc_worker *first = NULL;
    for (int32_t rank = 0; rank < mesh->count; rank++) {
        const mc_worker *worker = mesh->workers[rank];
        if (worker->replacement.is_due && worker->life.state != MC_WORKER_UP)
            return worker;
        if (worker->replacement.is_due && !first)
            first = worker;
    }
    return first;
}

static void choose_team(mc_core *core, mc_mesh *mesh) {
    const mc_worker *first = first_due(mesh);
    if (!first || mesh->restart.fault.code) {
        finish(core, mesh);
        return;
    }
    bool takes_all =
        mc_worker_restarts_together(first) || mesh->restart.config->restart == MC_RESTART_TOGETHER;
    for (int32_t rank = 0; rank < mesh->count; rank++) {
        mc_worker *worker = mesh->workers[rank];
        worker->replacement.is_in_turn =
            worker->replacement.is_due && (takes_all || worker->team == first->team);
    }
    enter(core, mesh, MC_RESTART_CLEARING);
}

static mc_status add_successors(mc_core *core, mc_mesh *mesh, mc_error *err) {
    FOR_EACH_IN_TURN(worker, mesh) {
        mc_worker *successor = mc_worker_new(core, mesh, mesh->restart.config, worker->rank);
        if (!successor)
            return mc_fail_memory(err);
        mc_worker_make_spare(core, successor);
        successor->replacement.is_successor = true;
        worker->replacement.successor = successor;
    }
    enter(core, mesh, MC_RESTART_LOADING);
    return MC_OK;
}

static mc_status clear_ranks(mc_core *core, mc_mesh *mesh, mc_error *err) {
    bool is_clear = true;
    FOR_EACH_IN_TURN(worker, mesh) {
        if (drains_first(worker) && worker->life.state == MC_WORKER_UP && !worker->is_held)
            hold(core, worker);
    }
    FOR_EACH_IN_TURN(worker, mesh) {
        if (worker->is_held && !is_drained(core, worker))
            return MC_OK;
    }
    FOR_EACH_IN_TURN(worker, mesh) {
        if (!worker->is_held && worker->life.state == MC_WORKER_UP)
            continue;
        mc_worker_stop(core, worker);
        is_clear &= !worker->life.launched;
    }
    return is_clear ? add_successors(core, mesh, err) : MC_OK;
}

/* A successor that is idle looks for requests that have been kept since. */
static mc_status follow_successors(mc_core *core, mc_mesh *mesh, mc_error *err) {
    FOR_EACH_IN_TURN(worker, mesh) {
        mc_worker *successor = worker->replacement.successor;
        if (!successor->queue.tasks)
            mc_worker_continue_start(core, successor, (mc_fault){.code = MC_OK});
        MC_TRY(check_successor(core, successor, err));
    }
    return MC_OK;
}

static mc_status await_loading(mc_core *core, mc_mesh *mesh, mc_error *err) {
    MC_TRY(follow_successors(core, mesh, err));
    FOR_EACH_IN_TURN(worker, mesh) {
        if (!worker->replacement.successor->life.is_loaded)
            return MC_OK;
    }
    FOR_EACH_IN_TURN(worker, mesh) {
        hold(core, worker);
    }
    enter(core, mesh, MC_RESTART_SWITCHING);
    return MC_OK;
}

static mc_status switch_over(mc_core *core, mc_mesh *mesh, mc_error *err) {
    MC_TRY(follow_successors(core, mesh, err));
    FOR_EACH_IN_TURN(worker, mesh) {
        if (!is_drained(core, worker) || worker->replacement.successor->queue.tasks)
            return MC_OK;
    }
    FOR_EACH_IN_TURN(worker, mesh) {
        mc_worker_stop(core, worker);
        mc_dispatch_state_lost(core, worker);
        mc_worker_take_over(core, worker, worker->replacement.successor);
        release(core, worker, "its worker was lost as it took over");
        worker->replacement.is_due = false;
        mesh->restart.replaced++;
    }
    enter(core, mesh, MC_RESTART_LEAVING);
    return MC_OK;
}

static void await_exits(mc_core *core, mc_mesh *mesh) {
    FOR_EACH_IN_TURN(worker, mesh) {
        const mc_worker *spare = worker->replacement.successor;
        if (spare && spare->life.launched && !core->draining && !has_lasted(core, mesh, EXIT_MS))
            return;
    }
    FOR_EACH_IN_TURN(worker, mesh) {
        if (worker->replacement.successor)
            mc_worker_retire(core, worker->replacement.successor);
        worker->replacement = (mc_worker_replacement){.is_due = worker->replacement.is_due};
    }
    enter(core, mesh, MC_RESTART_CHOOSING);
}

static mc_status advance(mc_core *core, mc_mesh *mesh, mc_error *err) {
    switch (mesh->restart.phase) {
    case MC_RESTART_IDLE:
        break;
    case MC_RESTART_CHOOSING:
        choose_team(core, mesh);
        break;
    case MC_RESTART_CLEARING:
        return clear_ranks(core, mesh, err);
    case MC_RESTART_LOADING:
        return await_loading(core, mesh, err);
    case MC_RESTART_SWITCHING:
        return switch_over(core, mesh, err);
    case MC_RESTART_LEAVING:
        await_exits(core, mesh);
        break;
    }
    return MC_OK;
}

/* Events bring ticks, and the limits here are long enough for the heartbeat's. */
void mc_restart_tick(mc_core *core, mc_mesh *mesh) {
    mc_error err;
    if (core->draining)
        mc_restart_cancel(core, mesh, "the broker is stopping");
    for (mc_restart_phase before = MC_RESTART_IDLE; mesh->restart.phase != before;) {
        before = mesh->restart.phase;
        if (advance(core, mesh, &err))
            fail(core, mesh, &err);
    }
}

/* ---- Beginning ---- */

static mc_status check_mesh(const mc_core *core, const mc_mesh *mesh, bool force, mc_error *err) {
    if (core->draining)
        return mc_fail(err, MC_UNAVAILABLE, "the broker is draining");
    if (mesh->restart.phase != MC_RESTART_IDLE)
        return mc_fail(
            err, MC_UNAVAILABLE,
            "mesh %s is being restarted, with %d of %d workers replaced; `cancel` ends that",
            mesh->config->name, mesh->restart.replaced, mesh->restart.wanted);
    for (int32_t rank = 0; !force && rank < mesh->count; rank++) {
        const mc_worker_life *life = &mesh->workers[rank]->life;
        if (life->state == MC_WORKER_UP && life->holds_step_state)
            return mc_fail(err, MC_DENIED,
                           "worker %s/%d holds the state of a pipeline's step, which a restart "
                           "would lose. Give the pipeline on_restart: continue, or restart with "
                           "`force`, which stops it",
                           mesh->config->name, rank);
    }
    return MC_OK;
}

mc_status mc_restart_check(const mc_core *core, const mc_mesh *mesh, bool force, mc_error *err) {
    if (mesh->change.is_claimed || mesh->change.is_superseded)
        return mc_fail(err, MC_UNAVAILABLE, "a reload is changing mesh %s", mesh->config->name);
    return check_mesh(core, mesh, force, err);
}

/* Nothing would start an external worker that is not there. */
static bool needs_replacing(const mc_worker *worker, const mc_mesh_config *config) {
    if (config)
        return !mc_mesh_same_workers(worker->config, config);
    return !mc_worker_is_external(worker) || worker->life.state != MC_WORKER_DOWN;
}

mc_status mc_restart_begin(mc_core *core, mc_mesh *mesh, const mc_mesh_config *config, bool force,
                           mc_error *err) {
    MC_TRY(config ? check_mesh(core, mesh, force, err) : mc_restart_check(core, mesh, force, err));
    assert(!config || mc_slice_count(&config->shape) == mesh->count);
    mesh->restart = (mc_restart){.config = config ? config : mesh->config};
    mc_config_ref(mesh->restart.config->root);
    for (int32_t rank = 0; rank < mesh->count; rank++) {
        mc_worker *worker = mesh->workers[rank];
        worker->replacement.is_due = needs_replacing(worker, config);
        mesh->restart.wanted += worker->replacement.is_due;
    }
    if (mesh->restart.wanted)
        mc_core_log(core, MC_LOG_INFO, NULL, "restarting %d workers of mesh %s",
                    mesh->restart.wanted, mesh->config->name);
    enter(core, mesh, MC_RESTART_CHOOSING);
    return MC_OK;
}

mc_status mc_restart_outcome(const mc_mesh *mesh, mc_error *err) {
    if (mesh->restart.phase != MC_RESTART_IDLE)
        return MC_UNAVAILABLE;
    if (mesh->restart.fault.code)
        *err = mesh->restart.fault;
    return mesh->restart.fault.code;
}

const char *mc_restart_stage(const mc_worker *worker) {
    if (!worker->replacement.is_due || worker->mesh->restart.fault.code)
        return NULL;
    if (!worker->replacement.is_in_turn)
        return "waiting";
    return worker->mesh->restart.phase == MC_RESTART_LOADING ? "loading" : "draining";
}
