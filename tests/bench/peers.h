/* The processes that a benchmark runs side by side, and its statistics. Any failure exits. */
#ifndef MC_TESTS_BENCH_PEERS_H
#define MC_TESTS_BENCH_PEERS_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

void bench_require(bool condition, const char *what);
double bench_seconds(void);

/* Sorts the values. */
double bench_median(double *values, size_t count);

/* An endpoint in a private folder, which goes when the benchmark ends. */
const char *bench_ipc(const char *name);

/* A tcp endpoint on loopback whose port was free a moment ago. */
const char *bench_tcp(void);

/* Runs zmq_proxy in a child process, between two new sockets. An endpoint that starts with '>' is
 * connected, and any other bound. With a `back_type` of -1 the front socket echoes. Start all
 * children before making a ZeroMQ context. */
void bench_proxy(int front_type, const char *front, int back_type, const char *back);

/* Runs `PROGRAM up` on the config's text, and waits until it is ready. */
pid_t bench_meshcast(const char *program, const char *config);

void *bench_socket(void *context, int type, const char *endpoint);

#endif
