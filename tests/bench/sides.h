/* The systems that a row compares, each with its own processes and client. Any failure exits. */
#ifndef MC_TESTS_BENCH_SIDES_H
#define MC_TESTS_BENCH_SIDES_H

#include "tests/bench/clients.h"

typedef double bench_series[BENCH_MOST_ROUNDS];

typedef struct {
    const char *name, *endpoint;
    pid_t pids[100]; /* the broker first, then its workers */
    int pid_count;
    mc_load load;

    double ready_ms;    /* meshcast's: from starting it until it was ready */
    mc_client *control; /* meshcast's */

    bench_series rate, p50_us, p99_us;
    bench_series broker_us, workers_us, client_us; /* CPU time for each request */
} bench_side;

/* `meshcast up` with CPU workers, and without a load yet. `more` is further text for its config. */
bench_side *bench_meshcast(int32_t workers, const char *launch, const char *more);

/* The result of broker.status. The caller destroys it. */
mc_reply *bench_status(const bench_side *meshcast, mc_any args);

/* These come with their load. */
bench_side *bench_meshcast_echo(bench_echo echo, const char *launch);
bench_side *bench_meshcast_pipeline(bench_echo echo);
bench_side *bench_proxy(bench_echo echo, bool tcmalloc);
bench_side *bench_chain(bench_echo echo);
bench_side *bench_nats(bench_echo echo);

/* Warms each side up, and then fills its series. Each round has a turn for every side, and starts
 * with another. The list ends with NULL. */
void bench_interleave(bench_side *const *sides);

/* Rows that have no peer, in limits.c. */
void bench_turns(int axis);
void bench_startup(int workers);
void bench_idle(int seconds);

#endif
