#include "broker/core/dispatch/workload.h"
#include "broker/core/state.h"

/* Probes take at most four requests a second, and after the first few at most 2% of them. */
enum { PROBE_EVERY_ANSWERS = 50, PROBE_EVERY_MS = 250 };

#define HOLDING_SURPRISE 10000.0F
#define LEAST_RATE 0.03F      /* so three failures in a row are needed */
#define MOST_REPEAT_RATE 0.9F /* so a past outage excuses fewer than 90 failures */
#define SHARED_RATE 0.5F      /* peers that fail this often are no better */

static mc_health *health_of(mc_workload *workload, int32_t rank) {
    return &workload->by_rank[rank].health;
}

/* The worker that has the task's place in one of its request's choices. */
static const mc_worker *in_choice(const mc_task *task, int32_t index) {
    const mc_shared_header *header = task->request->header;
    int32_t shift = mc_choice_offset(&header->choices, index) - header->slice.offset;
    return task->request->mesh->workers[task->worker->rank + shift];
}

/* Their mean rates. Its peers are in the other choices, up and not held back; with none, all fail.
 */
static mc_health health_of_peers(const mc_task *task) {
    mc_health sum = {0};
    float peers = 0;
    for (int32_t i = 0; i < task->request->header->choices.count; i++) {
        const mc_worker *peer = in_choice(task, i);
        const mc_health *health = health_of(task->request->workload, peer->rank);
        if (peer == task->worker || peer->life.state != MC_WORKER_UP || health->held_back)
            continue;
        sum.failure_rate += health->failure_rate;
        sum.repeat_rate += health->repeat_rate;
        peers++;
    }
    if (peers == 0)
        return (mc_health){.failure_rate = 1};
    return (mc_health){.failure_rate = sum.failure_rate / peers,
                       .repeat_rate = sum.repeat_rate / peers};
}

/* A few bad requests can all land on the one replica that is free. The first probes therefore do
 * not wait for many answers, which its busy peers might take very long to give. */
static void put_off_probe(const mc_core *core, const mc_workload *workload, mc_health *health) {
    health->probe_at_ms = core->now_ms + PROBE_EVERY_MS;
    health->probe_at_answers = workload->answers + health->probe_gap;
    health->probe_gap = mc_sooner(4 * health->probe_gap + 3, PROBE_EVERY_ANSWERS);
}

static void release(mc_core *core, mc_workload *workload, const mc_worker *worker) {
    mc_health *health = health_of(workload, worker->rank);
    if (health->held_back)
        mc_core_log(core, MC_LOG_INFO, worker, "worker %s/%d is no longer held back from %s",
                    worker->mesh->config->name, worker->rank, workload->name);
    health->held_back = false;
    health->surprise = 0;
}

/* When all begin to fail, the first to say so look as if they failed alone. */
static void count_failure(mc_core *core, const mc_task *task, mc_health *health, mc_fault fault) {
    mc_health peers = health_of_peers(task);
    float chance = peers.failure_rate > peers.repeat_rate ? peers.failure_rate : peers.repeat_rate;
    bool is_shared = peers.failure_rate > SHARED_RATE && health->failure_rate > SHARED_RATE;
    for (int32_t i = 0; is_shared && i < task->request->header->choices.count; i++)
        release(core, task->request->workload, in_choice(task, i));
    if (is_shared || health->held_back)
        return;
    float surprise = health->surprise ? health->surprise : 1;
    health->surprise = surprise / (chance > LEAST_RATE ? chance : LEAST_RATE);
    if (health->surprise < HOLDING_SURPRISE)
        return;
    health->held_back = true;
    health->probe_gap = 0;
    put_off_probe(core, task->request->workload, health);
    mc_core_log(
        core, MC_LOG_WARNING, task->worker,
        "worker %s/%d is held back from %s, which it fails and its peers do not: %s: %.300s",
        task->worker->mesh->config->name, task->worker->rank, task->request->workload->name,
        mc_status_name(fault.code), fault.message);
}

/* A rate that faded for ever would become a denormal number, and slow. */
static float blend(float rate, float failed, float weight) {
    rate += (failed - rate) * weight;
    return rate < LEAST_RATE / 100 ? 0 : rate;
}

static void note_outcome(mc_health *health, float failed) {
    health->failure_rate = blend(health->failure_rate, failed, 1.0F / 4);
    health->repeat_rate = blend(health->repeat_rate, failed * MOST_REPEAT_RATE,
                                health->failed_last ? 1.0F / 8 : 1.0F / 128);
    health->failed_last = failed > 0;
}

void mc_hold_back_note(mc_core *core, const mc_task *task, mc_fault fault) {
    mc_health *health = health_of(task->request->workload, task->worker->rank);
    if (!fault.code) {
        note_outcome(health, 0);
        release(core, task->request->workload, task->worker);
    } else if (task->request->header->choices.count > 1) {
        note_outcome(health, 1);
        count_failure(core, task, health, fault);
    }
}

bool mc_hold_back_avoids(const mc_core *core, const mc_workload *workload, int32_t rank) {
    const mc_health *health = &workload->by_rank[rank].health;
    return health->held_back &&
           (core->now_ms < health->probe_at_ms || workload->answers < health->probe_at_answers);
}

void mc_hold_back_chosen(const mc_core *core, mc_workload *workload, int32_t rank) {
    mc_health *health = health_of(workload, rank);
    if (health->held_back)
        put_off_probe(core, workload, health);
}

const char *mc_hold_back_reason(const mc_worker *worker) {
    for (mc_workload *workload = worker->mesh->workloads; workload; workload = workload->hh.next)
        if (health_of(workload, worker->rank)->held_back)
            return workload->name;
    return NULL;
}
