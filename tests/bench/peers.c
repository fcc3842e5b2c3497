#include "tests/bench/peers.h"

#include <arpa/inet.h>
#include <ftw.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <zmq.h>

enum { MOST = 32, PATIENCE_MS = 20000, ROUNDS = 21 };
#define ROUND_SECONDS 0.3

static char folder[] = "/tmp/meshcast-bench-XXXXXX";
static char endpoints[MOST][80];
static pid_t children[MOST], owner;
static int endpoint_count, child_count;

void bench_require(bool condition, const char *what) {
    if (condition)
        return;
    fprintf(stderr, "benchmark failed: %s\n", what);
    exit(1);
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, compare);
    return values[count / 2];
}

static double rate(const bench_load *load, void *side) {
    double start = seconds();
    long done = 0;
    for (int i = 0; i < load->in_flight; i++)
        load->send(side);
    for (; seconds() - start < ROUND_SECONDS; done++) {
        load->receive(side);
        load->send(side);
    }
    for (int i = 0; i < load->in_flight; i++, done++)
        load->receive(side);
    return (double)done / (seconds() - start);
}

void bench_compare(const bench_load *load, void *ours, void *peer) {
    double rates[2][ROUNDS], ratios[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        for (int turn = 0, side = round % 2; turn < 2; turn++, side = !side)
            rates[side][round] = rate(load, side ? peer : ours);
        ratios[round] = rates[0][round] / rates[1][round];
    }
    double ratio = median(ratios, ROUNDS);
    printf("%-28s %12.0f %12.0f %7.2f  (%.2f to %.2f)\n", load->name, median(rates[0], ROUNDS),
           median(rates[1], ROUNDS), ratio, ratios[0], ratios[ROUNDS - 1]);
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *place) {
    (void)info, (void)type, (void)place;
    return remove(path);
}

static void clean_up(void) {
    if (getpid() != owner)
        return;
    for (int i = 0; i < child_count; i++) {
        kill(children[i], SIGTERM);
        waitpid(children[i], NULL, 0);
    }
    nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

static char *new_endpoint(void) {
    if (!owner) {
        owner = getpid();
        bench_require(mkdtemp(folder) && atexit(clean_up) == 0, "mkdtemp");
    }
    bench_require(endpoint_count < MOST, "too many endpoints");
    return endpoints[endpoint_count++];
}

const char *bench_ipc(const char *name) {
    char *endpoint = new_endpoint();
    snprintf(endpoint, sizeof *endpoints, "ipc://%s/%s", folder, name);
    return endpoint;
}

const char *bench_tcp(void) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    bench_require(bind(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
                      getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) ==
                          0,
                  "finding a port");
    close(fd);
    char *endpoint = new_endpoint();
    snprintf(endpoint, sizeof *endpoints, "tcp://127.0.0.1:%d", ntohs(address.sin_port));
    return endpoint;
}

static bool in_new_child(void) {
    bench_require(child_count < MOST && fflush(stdout) == 0, "too many children");
    pid_t pid = children[child_count++] = fork();
    bench_require(pid >= 0, "fork");
    if (pid == 0)
        prctl(PR_SET_PDEATHSIG, SIGTERM);
    return pid == 0;
}

static void *open_socket(void *context, int type, const char *endpoint, bool connects) {
    void *socket = zmq_socket(context, type);
    /* The client bounds what is in flight, and a ROUTER at its high-water mark would drop. */
    zmq_setsockopt(socket, ZMQ_SNDHWM, &(int){0}, sizeof(int));
    zmq_setsockopt(socket, ZMQ_RCVHWM, &(int){0}, sizeof(int));
    zmq_setsockopt(socket, ZMQ_LINGER, &(int){0}, sizeof(int));
    bench_require((connects ? zmq_connect : zmq_bind)(socket, endpoint) == 0, endpoint);
    return socket;
}

void *bench_socket(void *context, int type, const char *endpoint) {
    void *socket = open_socket(context, type, endpoint, true);
    zmq_setsockopt(socket, ZMQ_RCVTIMEO, &(int){PATIENCE_MS}, sizeof(int));
    return socket;
}

static _Noreturn void echo(void *socket) {
    zmq_msg_t part;
    zmq_msg_init(&part);
    while (zmq_msg_recv(&part, socket, 0) >= 0)
        zmq_msg_send(&part, socket, zmq_msg_more(&part) ? ZMQ_SNDMORE : 0);
    exit(1);
}

static void *child_context;

static void *run_hop(void *argument) {
    const bench_hop *hop = argument;
    void *front = open_socket(child_context, hop->front_type, hop->front, hop->connects);
    if (hop->back_type < 0)
        echo(front);
    zmq_proxy(front, open_socket(child_context, hop->back_type, hop->back, hop->connects), NULL);
    exit(1);
}

void bench_proxies(const bench_hop *hops, size_t count) {
    if (!in_new_child())
        return;
    child_context = zmq_ctx_new();
    for (size_t i = 1; i < count; i++)
        bench_require(pthread_create(&(pthread_t){0}, NULL, run_hop, (void *)&hops[i]) == 0,
                      "thread");
    run_hop((void *)hops);
}

pid_t bench_meshcast(const char *program, const char *config) {
    char name[32], line[300];
    snprintf(name, sizeof name, "%d.yaml", child_count);
    const char *path = bench_ipc(name) + strlen("ipc://");
    FILE *file = fopen(path, "w");
    int ends[2];
    bench_require(file && fputs(config, file) >= 0 && fclose(file) == 0 && pipe(ends) == 0, path);
    if (in_new_child()) {
        dup2(ends[1], STDOUT_FILENO);
        execl(program, program, "up", path, NULL);
        bench_require(false, program);
    }
    close(ends[1]);
    bench_require(read(ends[0], line, sizeof line) > 0, "meshcast did not start");
    return children[child_count - 1];
}
