#include "tests/bench/sides.h"

#include "tests/bench/children.h"

#include <stdlib.h>
#include <time.h>

#define PEER BENCH_BUILD "/bench_peer"

static bench_side *new_side(const char *name, const char *endpoint) {
    bench_side *side = calloc(1, sizeof *side);
    bench_require(side != NULL, "memory");
    side->name = name;
    side->endpoint = endpoint;
    return side;
}

static void add_pid(bench_side *side, pid_t pid) {
    bench_require(side->pid_count < (int)MC_COUNT(side->pids), "too many processes");
    side->pids[side->pid_count++] = pid;
}

static void add_when_ready(bench_side *side, bench_child child) {
    bench_read_line(child);
    add_pid(side, child.pid);
}

static const char *new_tcp(void) {
    return bench_text("tcp://127.0.0.1:%d", bench_port());
}

static const char *new_ipc(void) {
    return bench_text("ipc://%s", bench_path());
}

mc_reply *bench_status(const bench_side *meshcast, mc_any args) {
    mc_reply *reply;
    BENCH_TRY(mc_client_call(meshcast->control, "broker.status", args, mc_any_nil(), &reply, &err));
    return reply;
}

static void add_workers(bench_side *side) {
    mc_reply *status = bench_status(side, mc_any_nil());
    mc_any workers =
        mc_any_get(mc_any_get(mc_any_get(status->result, "meshes"), "main"), "workers");
    for (size_t i = 0; i < workers.size; i++) {
        pid_t pid = (pid_t)mc_any_get(workers.items[i], "pid").integer;
        if (pid != side->pids[0])
            add_pid(side, pid);
    }
    mc_reply_destroy(&status);
}

bench_side *bench_meshcast(int32_t workers, const char *launch, const char *more) {
    bench_side *side = new_side("meshcast", new_tcp());
    const char *path = bench_path();
    FILE *file = fopen(path, "w");
    bench_require(file != NULL, path);
    fprintf(file, "listen: %s\nmeshes: {main: {shape: w=%d, devices: cpu, launch: %s}}\n%s",
            side->endpoint, workers, launch, more);
    bench_require(fclose(file) == 0, path);
    double start = mc_clock_seconds(CLOCK_MONOTONIC);
    add_when_ready(side, BENCH_SPAWN(bench.meshcast, "up", path));
    side->ready_ms = (mc_clock_seconds(CLOCK_MONOTONIC) - start) * 1e3;
    BENCH_TRY(mc_client_connect(side->endpoint, &side->control, &err));
    add_workers(side);
    return side;
}

bench_side *bench_meshcast_echo(bench_echo echo, const char *launch) {
    bench_side *side = bench_meshcast(echo.workers, launch, "");
    side->load = bench_plain_client(side->endpoint, echo, false);
    return side;
}

bench_side *bench_meshcast_pipeline(bench_echo echo) {
    const char *in = new_tcp(), *out = new_tcp();
    bench_side *side = bench_meshcast(
        1, "process",
        bench_text("pipelines:\n  p:\n"
                   "    from: {socket: pull, bind: '%s', format: raw, dtype: float32}\n"
                   "    steps: [{op: get}]\n"
                   "    to: {socket: push, bind: '%s', format: raw}\n",
                   in, out));
    side->load = bench_stream_client(in, out, echo);
    return side;
}

bench_side *bench_proxy(bench_echo echo, bool tcmalloc) {
    bench_side *side = new_side(tcmalloc ? "zmq_proxy+tcmalloc" : "zmq_proxy", new_tcp());
    const char *back = new_ipc(), *program = tcmalloc ? PEER "_tcmalloc" : PEER;
    add_when_ready(side, BENCH_SPAWN(program, "proxy", side->endpoint, back));
    add_when_ready(side, BENCH_SPAWN(program, "echo", back));
    side->load = bench_plain_client(side->endpoint, echo, true);
    return side;
}

bench_side *bench_chain(bench_echo echo) {
    bench_side *side = new_side("PUSH/PULL chain", new_tcp());
    const char *there = new_ipc(), *back = new_ipc(), *out = new_tcp(), *program = PEER;
    add_when_ready(side, BENCH_SPAWN(program, "chain", side->endpoint, there, back, out));
    add_when_ready(side, BENCH_SPAWN(program, "step", there, back));
    side->load = bench_stream_client(side->endpoint, out, echo);
    return side;
}

bench_side *bench_nats(bench_echo echo) {
    const char *port = bench_text("%d", bench_port()), *program = PEER;
    bench_side *side = new_side("NATS", bench_text("nats://127.0.0.1:%s", port));
    bool asap = echo.in_flight == 1;
    /* Debian puts it outside a user's PATH. */
    setenv("PATH", bench_text("%s:/usr/sbin", getenv("PATH")), true);
    add_pid(side,
            BENCH_SPAWN("nats-server", "-a", "127.0.0.1", "-p", port, "-l", bench_path()).pid);
    for (int32_t i = 0; i < echo.workers; i++)
        add_when_ready(side,
                       BENCH_SPAWN(program, "nats", side->endpoint, asap ? "asap" : "buffered"));
    side->load = bench_nats_client(side->endpoint, echo, asap);
    return side;
}

typedef struct {
    double broker, workers, client;
} cpu_seconds;

static cpu_seconds cpu_used(const bench_side *side) {
    cpu_seconds used = {bench_cpu_seconds(side->pids[0]), 0, bench_cpu_seconds(0)};
    for (int i = 1; i < side->pid_count; i++)
        used.workers += bench_cpu_seconds(side->pids[i]);
    return used;
}

static void take_turn(bench_side *side, int round) {
    mc_timing timing;
    cpu_seconds before = cpu_used(side);
    BENCH_TRY(mc_load_run(&side->load, bench.seconds, &timing, &err));
    cpu_seconds after = cpu_used(side);
    double to_us = 1e6 / (double)timing.count;
    side->rate[round] = timing.per_second;
    side->p50_us[round] = timing.p50_us;
    side->p99_us[round] = timing.p99_us;
    side->broker_us[round] = (after.broker - before.broker) * to_us;
    side->workers_us[round] = (after.workers - before.workers) * to_us;
    side->client_us[round] = (after.client - before.client) * to_us;
}

void bench_interleave(bench_side *const *sides) {
    int count = 0;
    while (sides[count])
        take_turn(sides[count++], 0);
    for (int round = 0; round < bench.rounds; round++)
        for (int turn = 0; turn < count; turn++)
            take_turn(sides[(round + turn) % count], round);
}
