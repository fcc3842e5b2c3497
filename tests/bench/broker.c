/* The broker against zmq_proxy, in interleaved rounds: the same client, the same bytes, and the
 * same three processes on the same transports. TEXT picks the rows whose names hold it. */
#include "codec/message.h"
#include "tests/bench/peers.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#include <zmq.h>

enum { IDLE_SECONDS = 5 };

typedef struct {
    const char *name;
    size_t bytes;
    int in_flight;
} load;

typedef struct {
    void *socket;
    mc_msg *request;
    size_t bytes;
} side;

static void send_request(void *context) {
    void *socket = ((side *)context)->socket;
    mc_msg *request = ((side *)context)->request;
    for (uint32_t i = 0; i < request->count; i++) {
        mc_bytes frame = mc_msg_frames(request)[i];
        int more = i + 1 < request->count ? ZMQ_SNDMORE : 0;
        bench_require((i ? zmq_send_const : zmq_send)(socket, frame.data, frame.size, more) >= 0,
                      "send");
    }
}

/* An error would be shorter than the payload, or have no second frame. */
static void receive_reply(void *context) {
    const side *from = context;
    zmq_msg_t part;
    zmq_msg_init(&part);
    do
        bench_require(zmq_msg_recv(&part, from->socket, 0) >= 0, "no reply");
    while (zmq_msg_more(&part));
    bench_require(zmq_msg_size(&part) >= from->bytes &&
                      memmem(zmq_msg_data(&part), zmq_msg_size(&part), "xxxxxxxx", 8),
                  "the reply is no echo");
    zmq_msg_close(&part);
}

static mc_msg make_request(const load *work) {
    mc_tensor tensor = {MC_UINT8, 1, {(int64_t)work->bytes}};
    mc_msg request = {0};
    mc_error err;
    bench_require(mc_bytes_alloc(work->bytes, &tensor.data), "memory");
    memset(tensor.data.data, 'x', work->bytes);
    bool small = work->bytes < MC_FRAMES_LARGE;
    mc_value x = small
                     ? (mc_value){MC_BIN, (uint32_t)work->bytes, .bytes = (char *)tensor.data.data}
                     : (mc_value){MC_TENSOR, .tensor = &tensor};
    mc_value map =
        MC_MAP_OF(mc_entry("actor", mc_str("worker")), mc_entry("op", mc_str("echo")),
                  mc_entry("args", MC_MAP_OF(mc_entry("x", x))), mc_entry("frames", mc_bool(true)));
    map.size -= small;
    bench_require(mc_encode(map, MC_FRAMES_LARGE, &request, &err) == MC_OK, "encode");
    mc_bytes_unref(&tensor.data);
    return request;
}

static void compare(void *ours, void *peer, const load *work) {
    mc_msg request = make_request(work);
    bench_compare(&(bench_load){work->name, work->in_flight, send_request, receive_reply},
                  &(side){ours, &request, work->bytes}, &(side){peer, &request, work->bytes});
    mc_msg_clear(&request);
}

static double cpu_seconds(pid_t pid) {
    clockid_t clock;
    struct timespec used = {0};
    bench_require(clock_getcpuclockid(pid, &clock) == 0 && clock_gettime(clock, &used) == 0,
                  "CPU time");
    return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

static double pss_mib(pid_t pid) {
    char path[64], text[4096] = "";
    snprintf(path, sizeof path, "/proc/%d/smaps_rollup", pid);
    FILE *file = fopen(path, "r");
    bench_require(file && fread(text, 1, sizeof text - 1, file) && fclose(file) == 0, path);
    return strtod(strstr(text, "Pss:") + strlen("Pss:"), NULL) / 1024;
}

static pid_t worker_pid(void *socket) {
    uint8_t text[512];
    mc_msg request = {0};
    mc_arena *arena = mc_arena_new();
    mc_value reply,
        whoami = MC_MAP_OF(mc_entry("actor", mc_str("worker")), mc_entry("op", mc_str("whoami")),
                           mc_entry("mode", mc_str("first")));
    mc_error err;
    bench_require(arena && mc_encode(whoami, MC_FRAMES_NEVER, &request, &err) == MC_OK, "encode");
    send_request(&(side){socket, &request});
    mc_bytes frame = {NULL, text, (size_t)zmq_recv(socket, text, sizeof text, 0)};
    bench_require(frame.size <= sizeof text && mc_decode(arena, &frame, 1, &reply, &err) == MC_OK,
                  "whoami");
    pid_t pid = (pid_t)mc_map_get(mc_map_get(reply, "result"), "pid").integer;
    mc_msg_clear(&request);
    mc_arena_destroy(&arena);
    return pid;
}

static void report_idle(const char *when, const pid_t pids[2]) {
    sleep(3); /* pooled memory goes back after two */
    double before[] = {cpu_seconds(pids[0]), cpu_seconds(pids[1])};
    sleep(IDLE_SECONDS);
    for (int i = 0; i < 2; i++)
        printf("idle %s %s: %.3f%% of a core, %.1f MiB PSS\n", i ? "worker" : "broker", when,
               100 * (cpu_seconds(pids[i]) - before[i]) / IDLE_SECONDS, pss_mib(pids[i]));
}

int main(int argc, char **argv) {
    static const load loads[] = {{"64 B echo, 1,000 in flight", 64, 1000},
                                 {"64 B echo, 1 in flight", 64, 1},
                                 {"1 MiB echo, 8 in flight", 1 << 20, 8},
                                 {"16 MiB echo, 2 in flight", 16 << 20, 2}};
    bench_require(argc == 2 || argc == 3, "usage: bench_broker PATH/TO/meshcast [TEXT]");
    const char *only = argc == 3 ? argv[2] : "";
    char config[200];
    const char *listen = bench_tcp(), *front = bench_tcp(), *back = bench_ipc("back");
    snprintf(config, sizeof config, "listen: %s\nmeshes: {main: {shape: w=1, devices: cpu}}\n",
             listen);

    pid_t pids[] = {bench_meshcast(argv[1], config), 0};
    bench_proxies(&(bench_hop){ZMQ_ROUTER, front, ZMQ_DEALER, back}, 1);
    bench_proxies(&(bench_hop){ZMQ_DEALER, back, -1, .connects = true}, 1);

    void *context = zmq_ctx_new();
    void *ours = bench_socket(context, ZMQ_DEALER, listen),
         *peer = bench_socket(context, ZMQ_DEALER, front);
    pids[1] = worker_pid(ours);
    if (strstr("idle", only))
        report_idle("at the start", pids);
    printf("\n%-28s %12s %12s %7s\n", "requests/s", "meshcast", "zmq_proxy", "ratio");
    for (size_t i = 0; i < MC_COUNT(loads); i++)
        if (strstr(loads[i].name, only))
            compare(ours, peer, &loads[i]);
    puts("");
    if (strstr("idle", only))
        report_idle("afterwards", pids);
    return 0;
}
