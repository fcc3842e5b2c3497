/* The broker against zmq_proxy and NATS. docs/performance.md describes the rows. */
#include "tests/bench/sides.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SMALL = 64, MIB = 1 << 20, PROCESSES = 0, THREADS = 1 };

static const char *const launches[] = {[PROCESSES] = "process", [THREADS] = "thread"};

static bench_target at_least(double ratio) {
    return (bench_target){.at_least = ratio};
}

static bench_target at_most(double ratio) {
    return (bench_target){.at_most = ratio};
}

/* Where a request's CPU time goes. Unlike rates, this says something on a busy machine too. */
static void report_cpu(const bench_side *ours, const bench_side *peer) {
    bench_report("broker CPU us", ours->broker_us, peer->name, peer->broker_us, BENCH_SHOWN);
    if (ours->pid_count > 1)
        bench_report("workers CPU us", ours->workers_us, peer->name, peer->workers_us, BENCH_SHOWN);
    bench_report("client CPU us", ours->client_us, peer->name, peer->client_us, BENCH_SHOWN);
}

static void report_rate(const bench_side *ours, const bench_side *peer, bench_target target) {
    bench_report("requests/s", ours->rate, peer->name, peer->rate, target);
}

static void rate(int launch) {
    bench_echo echo = {SMALL, 1000, 1};
    bench_side *ours = bench_meshcast_echo(echo, launches[launch]);
    bench_side *proxy = bench_proxy(echo, false), *tuned = bench_proxy(echo, true);
    /* NATS's client gathers messages for a millisecond, so a shallow queue could hold it back. */
    bench_side *nats = bench_nats(echo), *deeper = bench_nats((bench_echo){SMALL, 4000, 1});
    deeper->name = "NATS 4000 deep";
    bench_interleave((bench_side *[]){ours, proxy, tuned, nats, deeper, NULL});
    bench_target target = launch == PROCESSES ? at_least(1) : BENCH_SHOWN;
    report_rate(ours, proxy, target);
    report_rate(ours, tuned, BENCH_SHOWN);
    report_rate(ours, nats, launch == PROCESSES ? at_least(1.15) : BENCH_SHOWN);
    report_rate(ours, deeper, BENCH_SHOWN);
    report_cpu(ours, proxy);
}

static void latency(int launch) {
    bench_echo echo = {SMALL, 1, 1};
    bench_side *ours = bench_meshcast_echo(echo, launches[launch]);
    bench_side *proxy = bench_proxy(echo, false), *nats = bench_nats(echo);
    bench_interleave((bench_side *[]){ours, proxy, nats, NULL});
    bench_report("p50 us", ours->p50_us, proxy->name, proxy->p50_us, at_most(1));
    bench_report("p99 us", ours->p99_us, proxy->name, proxy->p99_us, at_most(1.5));
    bench_report("p50 us", ours->p50_us, nats->name, nats->p50_us, BENCH_SHOWN);
    bench_report("p99 us", ours->p99_us, nats->name, nats->p99_us, BENCH_SHOWN);
    report_cpu(ours, proxy);
}

static void compare(bench_side *ours, bench_side *peer, bench_target target) {
    bench_interleave((bench_side *[]){ours, peer, NULL});
    report_rate(ours, peer, target);
    report_cpu(ours, peer);
}

static void fan_out(int workers) {
    bench_echo echo = {SMALL, 256, workers};
    compare(bench_meshcast_echo(echo, "process"), bench_nats(echo),
            at_least(workers < 64 ? 1.3 : 1.5));
}

static void compare_bulk(bench_side *ours, bench_echo echo, double target) {
    bench_side *sides[] = {ours, bench_proxy(echo, false), bench_proxy(echo, true), NULL};
    bench_interleave(sides);
    for (int i = 0; i < 3; i++)
        for (int round = 0; round < bench.rounds; round++)
            sides[i]->rate[round] *= (double)echo.bytes / 1e6;
    bench_report("MB/s", ours->rate, sides[1]->name, sides[1]->rate, at_least(target));
    bench_report("MB/s", ours->rate, sides[2]->name, sides[2]->rate, BENCH_SHOWN);
    report_cpu(ours, sides[1]);
}

static void bulk(int mib) {
    bench_echo echo = {(size_t)mib * MIB, mib == 1 ? 8 : 2, 1};
    compare_bulk(bench_meshcast_echo(echo, "process"), echo, 1);
}

static void bundled(int pooled) {
    bench_echo echo = {16 * MIB, 2, 1};
    bench_side *ours = bench_meshcast(1, "process", "");
    ours->load = bench_bundled_client(ours->endpoint, echo, pooled);
    compare_bulk(ours, echo, 3);
}

static void pipeline(int mib) {
    bench_echo echo = {(size_t)mib * MIB, 16, 1};
    compare(bench_meshcast_pipeline(echo), bench_chain(echo), BENCH_SHOWN);
}

typedef struct {
    const char *unit, *base_name;
    bench_echo base, tenfold;
    double base_units, tenfold_units; /* in a request */
} growth;

enum { WORKERS, CLIENTS, DEPTH, SIZE };

static const growth growths[] = {
    [WORKERS] = {"result", "8 workers", {SMALL, 256, 8}, {SMALL, 256, 80}, 8, 80},
    [CLIENTS] = {"request", "10 clients", {SMALL, 100, 1, 10}, {SMALL, 1000, 1, 100}, 1, 1},
    [DEPTH] = {"request", "1000 in flight", {SMALL, 1000, 1}, {SMALL, 10000, 1}, 1, 1},
    [SIZE] = {"MiB", "4 MiB", {4 * MIB, 2, 1}, {40 * MIB, 2, 1}, 4, 40}};

/* Its peer is meshcast itself, at a tenth of the scale. */
static void scale(int which) {
    const growth *g = &growths[which];
    bench_side *sides[] = {bench_meshcast_echo(g->tenfold, "process"),
                           bench_meshcast_echo(g->base, "process"), NULL};
    bench_interleave(sides);
    bench_series wall_us[2], cpu_us[2];
    for (int i = 0; i < 2; i++)
        for (int round = 0; round < bench.rounds; round++) {
            double units = i ? g->base_units : g->tenfold_units;
            wall_us[i][round] = 1e6 / sides[i]->rate[round] / units;
            cpu_us[i][round] = sides[i]->broker_us[round] / units;
        }
    bench_report(bench_text("us/%s", g->unit), wall_us[0], g->base_name, wall_us[1], at_most(1.5));
    bench_report("broker CPU us", cpu_us[0], g->base_name, cpu_us[1], BENCH_SHOWN);
}

static const struct {
    const char *name;
    void (*run)(int);
    int argument;
} rows[] = {{"rate-process", rate, PROCESSES},
            {"rate-thread", rate, THREADS},
            {"latency-process", latency, PROCESSES},
            {"latency-thread", latency, THREADS},
            {"fanout-8", fan_out, 8},
            {"fanout-64", fan_out, 64},
            {"bulk-1mib", bulk, 1},
            {"bulk-16mib", bulk, 16},
            {"bundled-16mib", bundled, false},
            {"bundled-16mib-pooled", bundled, true},
            {"turn-first-axis", bench_turns, 0},
            {"turn-last-axis", bench_turns, 1},
            {"startup", bench_startup, 8},
            {"scale-workers", scale, WORKERS},
            {"scale-clients", scale, CLIENTS},
            {"scale-depth", scale, DEPTH},
            {"scale-size", scale, SIZE},
            {"pipeline", pipeline, 1},
            {"idle", bench_idle, 5}};

/* Each row has a process of its own, so none inherits another's heap, sockets or failure. */
int main(int argc, char **argv) {
    bench_start(argc, argv);
    bool failed = false;
    for (size_t i = 0; i < MC_COUNT(rows); i++) {
        if (!bench_begin(rows[i].name))
            continue;
        pid_t pid = fork();
        if (pid == 0) {
            rows[i].run(rows[i].argument);
            exit(0);
        }
        int status = 1;
        bench_require(pid > 0 && waitpid(pid, &status, 0) == pid, "fork");
        failed |= status != 0;
    }
    return failed ? 1 : bench_finish();
}
