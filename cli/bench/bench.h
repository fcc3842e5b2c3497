/* The measures of `meshcast bench`. Each checks its replies, blocks for a bounded time, and adds
 * its figures to `row`, a map with room for MC_BENCH_FIGURES more. After a failure, replies may
 * still arrive on the connection. */
#ifndef MC_CLI_BENCH_BENCH_H
#define MC_CLI_BENCH_BENCH_H

#include "clients/c/connection.h"

enum { MC_BENCH_FIGURES = 4 };

typedef struct {
    mc_connection broker;
    mc_arena *arena;  /* lasts for all measures */
    const char *mesh; /* NULL: the broker's first */
    double seconds;   /* for each measure */
    int32_t side;     /* of the kernels' matrices */
} mc_bench;

/* `bytes` go to each selected worker, and come back. */
typedef struct {
    const char *name, *select;
    size_t bytes;
    int32_t workers, in_flight;
} mc_bench_echo;

mc_status mc_bench_time_echo(mc_bench *bench, const mc_bench_echo *echo, mc_value *row,
                             mc_error *err);

/* A cast and a linear on the one selected worker. It makes nothing resident. */
mc_status mc_bench_time_kernels(mc_bench *bench, const char *select, mc_value *row, mc_error *err);

/* To an op of the `worker` actor. */
mc_status mc_bench_send(mc_bench *bench, const char *op, mc_value args, const char *select,
                        mc_error *err);

/* Fails with the reply's error too. */
mc_status mc_bench_receive(mc_bench *bench, mc_arena *arena, mc_value *reply, mc_error *err);

/* To three significant digits, which is more than any of these figures holds. */
mc_value mc_bench_figure(double value);

#endif
