/* A one-step pipeline against a bare PUSH/PULL chain with the same hops and transports: producer,
 * forwarder, worker, the same forwarder, consumer. Usage: bench_pipeline PATH/TO/meshcast */
#include "tests/bench/peers.h"

#include <stdio.h>
#include <string.h>
#include <zmq.h>

enum { FRAME_BYTES = 1 << 20, IN_FLIGHT = 16 };

typedef struct {
    void *push, *pull;
} ends;

static void send_frame(void *context) {
    static char frame[FRAME_BYTES];
    bench_require(zmq_send_const(((ends *)context)->push, frame, sizeof frame, 0) >= 0, "send");
}

static void receive_frame(void *context) {
    zmq_msg_t frame;
    zmq_msg_init(&frame);
    bench_require(zmq_msg_recv(&frame, ((ends *)context)->pull, 0) == FRAME_BYTES,
                  "no whole frame");
    zmq_msg_close(&frame);
}

int main(int argc, char **argv) {
    bench_require(argc == 2, "usage: bench_pipeline PATH/TO/meshcast");
    const char *in[] = {bench_tcp(), bench_tcp()}, *out[] = {bench_tcp(), bench_tcp()};
    const char *there = bench_ipc("there"), *back = bench_ipc("back");
    char config[600];
    snprintf(config, sizeof config,
             "listen: tcp://127.0.0.1:*\nmeshes: {main: {shape: w=1, devices: cpu}}\npipelines:\n"
             "  p:\n    from: {socket: pull, bind: '%s', format: raw, dtype: float32}\n"
             "    steps: [{op: get}]\n    to: {socket: push, bind: '%s', format: raw}\n",
             in[0], out[0]);
    bench_meshcast(argv[1], config);
    bench_proxies(
        (bench_hop[]){{ZMQ_PULL, in[1], ZMQ_PUSH, there}, {ZMQ_PULL, back, ZMQ_PUSH, out[1]}}, 2);
    bench_proxies(&(bench_hop){ZMQ_PULL, there, ZMQ_PUSH, back, .connects = true}, 1);

    void *context = zmq_ctx_new();
    ends sides[2];
    for (int i = 0; i < 2; i++)
        sides[i] =
            (ends){bench_socket(context, ZMQ_PUSH, in[i]), bench_socket(context, ZMQ_PULL, out[i])};
    printf("%-28s %12s %12s %7s\n", "frames/s", "meshcast", "bare chain", "ratio");
    bench_compare(&(bench_load){"1 MiB frames, 16 in flight", IN_FLIGHT, send_frame, receive_frame},
                  &sides[0], &sides[1]);
    return 0;
}
