#include "broker/core/state.h"
#include "codec/protocol/worker_link.h"

enum { SILENT_BEATS = 4, SUSPECT_BEATS = 2, STRAGGLER_BEATS = 10 };
#define MOST_ANNOUNCED_BYTES (INT64_C(1) << 40) /* so that the sum cannot overflow */

void mc_watchdog_start(mc_core *core) {
    core->watchdog.beat_at_ms = core->now_ms;
}

void mc_core_use_probe(mc_core *core) {
    core->watchdog.may_probe = true;
}

void mc_core_probe_returned(mc_core *core) {
    core->watchdog.awaits_probe = false;
}

void mc_watchdog_reset(mc_worker *worker) {
    worker->vitals = (mc_worker_vitals){.running = -1};
}

void mc_watchdog_heard(mc_worker *worker, int64_t announced_bytes) {
    worker->vitals.silent_beats = worker->vitals.allowed_beats = 0;
    worker->vitals.announced_bytes =
        announced_bytes < MOST_ANNOUNCED_BYTES ? announced_bytes : MOST_ANNOUNCED_BYTES;
}

void mc_watchdog_ping(mc_core *core, const mc_worker *worker) {
    mc_send_record(core, worker, MC_MAP_OF(mc_entry("type", mc_str("ping"))));
}

static void send_pulse(mc_core *core, const mc_worker *worker) {
    mc_send_record_to(
        core, worker->hello.pulse,
        MC_MAP_OF(mc_entry("type", mc_str("pulse")), mc_entry("worker", mc_int(worker->number))));
}

/* The worker that a record from one of its further connections names, or NULL. */
static mc_worker *worker_named_in(const mc_core *core, mc_value record) {
    mc_value index = mc_map_get(record, "worker");
    mc_worker *worker = index.kind == MC_INT ? mc_worker_numbered(core, index.integer) : NULL;
    return worker && worker->life.state != MC_WORKER_DOWN ? worker : NULL;
}

void mc_watchdog_echoed(mc_core *core, mc_bytes address, mc_value pulse) {
    mc_worker *worker = worker_named_in(core, pulse);
    if (worker && address.size && mc_bytes_equal(worker->hello.pulse, address))
        worker->vitals.silent_beats = 0;
}

void mc_watchdog_alive(mc_core *core, mc_bytes address, mc_value alive) {
    mc_worker *worker = worker_named_in(core, alive);
    if (!worker || !mc_hello_same_instance(&worker->hello, alive))
        return;
    mc_bytes_unref(&worker->hello.control);
    worker->hello.control = mc_bytes_ref(address);
    worker->vitals.silent_beats = 0;

    mc_worker_vitals *vitals = &worker->vitals;
    mc_value id = mc_map_get(alive, "running");
    int64_t running = id.kind == MC_INT ? id.integer : id.kind == MC_BOOLEAN ? 0 : -1;
    if (running != vitals->running)
        vitals->running_since_ms = vitals->reported_ms;
    vitals->running = running;
    vitals->reported_ms = core->now_ms;
}

/* A worker with a control connection says which call it runs, so time that bytes spend on their way
 * never counts. For any other the broker assumes the oldest call, and allows for bytes as it does
 * for heartbeats. Gives the call, or NULL, and when it began at the earliest. */
static const mc_task *running_task(const mc_core *core, const mc_worker *worker, int64_t *since_ms,
                                   int64_t *allowance_ms) {
    const mc_worker_vitals *vitals = &worker->vitals;
    const mc_worker_queue *queue = &worker->queue;
    *since_ms = queue->busy_since_us / 1000;
    *allowance_ms = 0;
    if (vitals->running >= 0 &&
        core->now_ms - vitals->reported_ms < SILENT_BEATS * MC_HEARTBEAT_MS) {
        const mc_task *task = mc_queue_find(worker, mc_int(vitals->running));
        if (task != queue->tasks || vitals->running_since_ms > *since_ms)
            *since_ms = vitals->running_since_ms;
        return task;
    }
    *allowance_ms = (int64_t)(queue->running_bytes / MC_BYTES_PER_HEARTBEAT) * MC_HEARTBEAT_MS;
    return queue->running && vitals->silent_beats >= vitals->allowed_beats ? queue->tasks : NULL;
}

/* The grace runs from the deadline, the call's start or the end of the broker's last pause,
 * whichever is latest. */
static bool is_stuck(const mc_core *core, const mc_worker *worker) {
    int64_t since_ms, allowance_ms;
    const mc_task *task = running_task(core, worker, &since_ms, &allowance_ms);
    int64_t grace_ms = task ? task->request->config->limits.grace_ms : 0;
    int64_t by_ms = core->now_ms - grace_ms - allowance_ms;
    return grace_ms && by_ms >= task->request->deadline_ms && by_ms >= since_ms &&
           by_ms >= core->watchdog.resumed_ms;
}

static void give_up_stuck(mc_core *core, mc_worker *worker) {
    int64_t since_ms, allowance_ms;
    const mc_task *task = running_task(core, worker, &since_ms, &allowance_ms);
    mc_error why;
    mc_error_set(&why, MC_TIMEOUT,
                 "was stuck in a call past its deadline and limits.grace_ms (%lld)%s",
                 (long long)task->request->config->limits.grace_ms,
                 worker->config->launch == MC_LAUNCH_THREAD
                     ? "; a thread cannot be killed, so it restarts only if the call returns"
                     : "");
    mc_worker_expel(core, worker, &why);
    mc_worker_lose(core, worker, why.text);
}

static void beat(mc_core *core, mc_worker *worker, int64_t transfer_beats) {
    mc_worker_vitals *vitals = &worker->vitals;
    vitals->silent_beats++;
    if (vitals->announced_bytes && !worker->hello.control.size &&
        vitals->allowed_beats < transfer_beats)
        vitals->allowed_beats = transfer_beats;
    if (vitals->silent_beats >= SILENT_BEATS + vitals->allowed_beats && worker->hello.heartbeats)
        mc_worker_lose(core, worker, "stopped sending heartbeats");
    else if (is_stuck(core, worker))
        give_up_stuck(core, worker);
    else if (mc_worker_is_external(worker))
        mc_watchdog_ping(core, worker);
    if (worker->hello.pulse.size)
        send_pulse(core, worker);
}

/* ---- Slow starts. Unless the config sets one they have no deadline, as `init` may load a large
 * model. ---- */

static const char *stage_of(const mc_worker *worker) {
    if (worker->life.state == MC_WORKER_DOWN)
        return "has not said hello";
    return worker->life.replayed ? "is still starting" : "is running init";
}

static bool is_straggler(const mc_core *core, const mc_worker *worker) {
    return mc_worker_is_starting(worker) &&
           core->now_ms - worker->life.launched_ms >= STRAGGLER_BEATS * MC_HEARTBEAT_MS;
}

const char *mc_worker_fault(const mc_core *core, const mc_worker *worker, mc_error *room) {
    if (!is_straggler(core, worker))
        return worker->life.fault;
    mc_error_set(room, MC_UNAVAILABLE, "%s %lld s after its launch", stage_of(worker),
                 (long long)(core->now_ms - worker->life.launched_ms) / 1000);
    mc_worker_blame_kept(core, worker, room);
    return room->text;
}

static void check_start(mc_core *core, mc_worker *worker) {
    int64_t limit_ms = (worker->is_spare ? worker->config : worker->mesh->config)->start_timeout_ms;
    if (!limit_ms || !worker->life.launched || !mc_worker_is_starting(worker) ||
        core->now_ms - worker->life.launched_ms < limit_ms)
        return;
    mc_error why;
    mc_error_set(&why, MC_TIMEOUT, "%s after start_timeout_ms (%lld)", stage_of(worker),
                 (long long)limit_ms);
    mc_worker_abandon_start(core, worker, why.text);
}

/* Until all have been up, any worker that is missing holds the start back. */
static void report_stragglers(mc_core *core) {
    const mc_worker *first = NULL;
    int count = 0;
    for (const mc_worker *worker = core->workers; worker; worker = worker->next) {
        bool is_late = core->supervisor.started ? is_straggler(core, worker)
                                                : worker->life.state != MC_WORKER_UP;
        count += is_late;
        if (is_late && !first)
            first = worker;
    }
    if (first)
        mc_core_log(core, MC_LOG_WARNING, first, "waiting for %d of %d workers: %s/%d %s", count,
                    core->worker_count, first->mesh->config->name, first->rank, stage_of(first));
}

/* ---- The beat ---- */

/* The workers may all share one link. */
static int64_t announced_bytes(const mc_core *core) {
    int64_t sum = 0;
    for (const mc_worker *worker = core->workers; worker; worker = worker->next)
        sum += worker->life.state == MC_WORKER_DOWN ? 0 : worker->vitals.announced_bytes;
    return sum;
}

static void beat_all(mc_core *core) {
    int64_t transfer_beats = announced_bytes(core) / MC_BYTES_PER_HEARTBEAT;
    bool any_suspect = false;
    for (mc_worker *worker = core->workers; worker; worker = worker->next) {
        check_start(core, worker);
        if (worker->life.state != MC_WORKER_DOWN)
            beat(core, worker, transfer_beats);
        if (worker->life.state != MC_WORKER_DOWN && worker->hello.heartbeats &&
            worker->vitals.silent_beats >= SUSPECT_BEATS)
            any_suspect = true;
    }
    core->watchdog.awaits_probe = any_suspect && core->watchdog.may_probe;
}

int64_t mc_watchdog_tick(mc_core *core) {
    mc_watchdog *watchdog = &core->watchdog;
    if (core->now_ms < watchdog->beat_at_ms)
        return watchdog->beat_at_ms;
    if (watchdog->awaits_probe || core->now_ms - watchdog->beat_at_ms > MC_HEARTBEAT_MS)
        watchdog->resumed_ms = core->now_ms;
    watchdog->beat_at_ms = core->now_ms + MC_HEARTBEAT_MS;
    watchdog->beats++;
    if (watchdog->beats % STRAGGLER_BEATS == 0)
        report_stragglers(core);
    if (!watchdog->awaits_probe)
        beat_all(core);
    if (watchdog->awaits_probe)
        mc_emit(core, &(mc_action){.kind = MC_SEND_PROBE});
    return watchdog->beat_at_ms;
}
