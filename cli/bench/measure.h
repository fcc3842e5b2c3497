/* Timing, for `meshcast bench` and the project's own benchmarks. */
#ifndef MC_CLI_BENCH_MEASURE_H
#define MC_CLI_BENCH_MEASURE_H

#include "meshcast/error.h"

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* 0 if there is no such clock. */
double mc_clock_seconds(clockid_t clock);

/* The value below which `share` of them lie. It sorts them. There is at least one. */
double mc_quantile(double *values, size_t count, double share);

/* A closed loop: it keeps `in_flight` requests outstanding, so one `send` follows each `receive`.
 * `receive` blocks for a reply, and checks it. */
typedef struct {
    mc_status (*send)(void *self, mc_error *err);
    mc_status (*receive)(void *self, mc_error *err);
    void *self;
    int32_t in_flight;
} mc_load;

typedef struct {
    int64_t count; /* of replies */
    double per_second;
    double p50_us, p99_us; /* only with one in flight */
} mc_timing;

/* Sends for `seconds`, and then waits for what is in flight. With 0 it sends `in_flight` requests.
 * After a failure, replies may still be on their way. */
mc_status mc_load_run(const mc_load *load, double seconds, mc_timing *out, mc_error *err);

#endif
