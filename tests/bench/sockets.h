/* Connections, set up alike for the benchmark's client and its peers. Any failure exits. */
#ifndef MC_TESTS_BENCH_SOCKETS_H
#define MC_TESTS_BENCH_SOCKETS_H

#include <nats/nats.h>
#include <stdbool.h>
#include <zmq.h>

#define BENCH_NATS_SUBJECT "echo"

/* In the process's one context. */
void *bench_socket(int type, const char *endpoint, bool binds);

/* Waits for the server to start. `asap` sends each message at once, which is best for latency;
 * otherwise the library gathers them, which is best for rate. */
natsConnection *bench_nats_connect(const char *url, bool asap);

/* Returns once the server knows of it. With no handler it is read by natsSubscription_NextMsg. */
natsSubscription *bench_nats_subscribe(natsConnection *nats, const char *subject,
                                       natsMsgHandler handler);

void bench_nats_require(natsStatus status);

#endif
