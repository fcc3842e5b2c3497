/* The processes that a benchmark runs side by side, and its statistics. Any failure exits. */
#ifndef MC_TESTS_BENCH_PEERS_H
#define MC_TESTS_BENCH_PEERS_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

void bench_require(bool condition, const char *what);

/* A closed loop: one `send` follows each `receive`. */
typedef struct {
    const char *name;
    int in_flight;
    void (*send)(void *side), (*receive)(void *side);
} bench_load;

/* Runs the load on both sides in interleaved rounds. Prints each side's median rate, and the median
 * and range of the rounds' ratios. */
void bench_compare(const bench_load *load, void *ours, void *peer);

/* An endpoint in a private folder, which goes when the benchmark ends. */
const char *bench_ipc(const char *name);

/* A tcp endpoint on loopback whose port was free a moment ago. */
const char *bench_tcp(void);

typedef struct {
    int front_type;
    const char *front;
    int back_type; /* -1: the front socket echoes */
    const char *back;
    bool connects; /* rather than binds */
} bench_hop;

/* One child process, with a zmq_proxy thread for each hop. Start all children before making a
 * ZeroMQ context. */
void bench_proxies(const bench_hop *hops, size_t count);

/* Runs `PROGRAM up` on the config's text, and waits until it is ready. */
pid_t bench_meshcast(const char *program, const char *config);

void *bench_socket(void *context, int type, const char *endpoint);

#endif
