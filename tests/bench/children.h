/* The processes that a benchmark starts. They end when it does. Any failure exits. */
#ifndef MC_TESTS_BENCH_CHILDREN_H
#define MC_TESTS_BENCH_CHILDREN_H

#include <stdio.h>
#include <sys/types.h>

typedef struct {
    pid_t pid;
    FILE *input, *output; /* its own */
} bench_child;

/* `argv` ends with NULL. Its standard error is shown only if the benchmark fails. */
bench_child bench_spawn(const char *const *argv);
#define BENCH_SPAWN(...) bench_spawn((const char *[]){__VA_ARGS__, NULL})

/* Blocks for its next line of output, which lasts until the next call. */
const char *bench_read_line(bench_child child);

/* Ends them all, and waits for that. */
void bench_stop_children(void);

/* A new path in a private folder, which goes when the benchmark ends. */
const char *bench_path(void);

/* A tcp port on loopback that was free a moment ago. */
int bench_port(void);

double bench_cpu_seconds(pid_t pid);
double bench_pss_mib(pid_t pid);

#endif
