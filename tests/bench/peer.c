/* What users would run in meshcast's place. bench_broker starts it, in one of these roles:
 *
 *   proxy FRONT BACK            zmq_proxy from a ROUTER to a DEALER
 *   echo BACK                   its worker
 *   chain IN THERE BACK OUT     two PULL to PUSH proxies
 *   step THERE BACK             the worker between them
 *   nats URL asap|buffered      an echo worker for NATS
 *
 * It prints one line once it is set up, and runs until it is killed. */
#include "tests/bench/report.h"
#include "tests/bench/sockets.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void *forward(void *sockets) {
    zmq_proxy(((void **)sockets)[0], ((void **)sockets)[1], NULL);
    return NULL;
}

static void *echo(void *socket) {
    zmq_msg_t part;
    zmq_msg_init(&part);
    while (zmq_msg_recv(&part, socket, 0) >= 0)
        zmq_msg_send(&part, socket, zmq_msg_more(&part) ? ZMQ_SNDMORE : 0);
    return NULL;
}

static void nats_echo(natsConnection *nats, natsSubscription *from, natsMsg *msg, void *unused) {
    (void)from, (void)unused;
    bench_nats_require(natsConnection_Publish(nats, natsMsg_GetReply(msg), natsMsg_GetData(msg),
                                              natsMsg_GetDataLength(msg)));
    natsMsg_Destroy(msg);
}

static void start(void *(*run)(void *), void *argument) {
    bench_require(pthread_create(&(pthread_t){0}, NULL, run, argument) == 0, "a thread");
}

static void start_proxy(void *sockets[2], int front, int back, char **endpoints, bool binds) {
    sockets[0] = bench_socket(front, endpoints[0], binds);
    sockets[1] = bench_socket(back, endpoints[1], binds);
    start(forward, sockets);
}

int main(int argc, char **argv) {
    static void *sockets[4];
    if (argc == 4 && strcmp(argv[1], "proxy") == 0) {
        start_proxy(sockets, ZMQ_ROUTER, ZMQ_DEALER, argv + 2, true);
    } else if (argc == 3 && strcmp(argv[1], "echo") == 0) {
        start(echo, bench_socket(ZMQ_DEALER, argv[2], false));
    } else if (argc == 6 && strcmp(argv[1], "chain") == 0) {
        start_proxy(sockets, ZMQ_PULL, ZMQ_PUSH, argv + 2, true);
        start_proxy(sockets + 2, ZMQ_PULL, ZMQ_PUSH, argv + 4, true);
    } else if (argc == 4 && strcmp(argv[1], "step") == 0) {
        start_proxy(sockets, ZMQ_PULL, ZMQ_PUSH, argv + 2, false);
    } else {
        bench_require(argc == 4 && strcmp(argv[1], "nats") == 0, "no such role");
        bench_nats_subscribe(bench_nats_connect(argv[2], strcmp(argv[3], "asap") == 0),
                             BENCH_NATS_SUBJECT, nats_echo);
    }
    puts("ready");
    fflush(stdout);
    pause();
}
