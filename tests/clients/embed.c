#include "tests/clients/embedded.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdatomic.h>

#define CONFIG "listen: inproc://embed\n" MESH

static embedded mesh;
static mc_reply *reply;
static mc_error err;
static atomic_int forks, handled, handled_elsewhere, refused_binds;

#define WAIT_UNTIL(condition)                                                                      \
    for (int tries = 0; !(condition); tries++, zclock_sleep(1))                                    \
    require(tries < 60000, "it never came true: %s", #condition)

/* The library's calls come here first, as nothing else shows that it found a port taken. */
__attribute__((visibility("default"))) int zmq_bind(void *s_, const char *addr_) {
    int (*real)(void *, const char *) = dlsym(RTLD_NEXT, "zmq_bind");
    int result = real(s_, addr_);
    if (result != 0 && errno == EADDRINUSE)
        refused_binds++;
    return result;
}

static void count_fork(void) {
    forks++;
}

static void count_signal(int number) {
    (void)number;
    handled++;
    handled_elsewhere += gettid() != getpid();
}

typedef struct {
    void (*handlers[NSIG])(int);
    int flags[NSIG], blocked[NSIG];
} signal_state;

static void read_signals(signal_state *out) {
    sigset_t mask;
    memset(out, 0, sizeof *out);
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action = {0};
        sigaction(number, NULL, &action);
        out->handlers[number] = action.sa_handler;
        out->flags[number] = action.sa_flags;
        out->blocked[number] = sigismember(&mask, number);
    }
}

static void mask_one(int how, int number) {
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, number);
    pthread_sigmask(how, &one, NULL);
}

/* libzmq's threads belong to the program, and block signals only once they first run. */
static bool other_threads_block(int number) {
    glob_t tasks;
    size_t open = 0;
    require(glob("/proc/self/task/*/status", 0, NULL, &tasks) == 0, "no threads");
    for (size_t i = 0; i < tasks.gl_pathc; i++) {
        char text[4096] = "";
        FILE *file = fopen(tasks.gl_pathv[i], "r");
        const char *mask =
            file && fread(text, 1, sizeof text - 1, file) ? strstr(text, "SigBlk:") : NULL;
        open += mask && !(strtoull(mask + strlen("SigBlk:"), NULL, 16) >> (number - 1) & 1);
        if (file)
            fclose(file);
    }
    globfree(&tasks);
    return open == 1;
}

/* First, as CZMQ is not yet set up. */
static void signals_stay_the_programs(void **state) {
    (void)state;
    const int numbers[] = {SIGINT, SIGTERM, SIGCHLD, SIGALRM};
    signal_state before, now;
    for (size_t i = 0; i < 4; i++)
        sigaction(numbers[i], &(struct sigaction){.sa_handler = count_signal}, NULL);
    signal(SIGHUP, SIG_IGN);
    mask_one(SIG_BLOCK, SIGUSR2);
    read_signals(&before);
    start(&mesh, CONFIG);
    read_signals(&now);
    assert_memory_equal(&before, &now, sizeof now);

    WAIT_UNTIL(other_threads_block(SIGINT));

    /* While this thread blocks a signal, any other that did not would take it. */
    for (int i = 0; i < 4; i++) {
        mask_one(SIG_BLOCK, numbers[i]);
        kill(getpid(), numbers[i]);
        round_trip(mesh.client);
        assert_int_equal(handled, i);
        mask_one(SIG_UNBLOCK, numbers[i]);
    }
    ualarm(50, 50);
    mc_status status = MC_OK;
    for (int i = 0; status == MC_OK && i < 3000; i++) {
        status = mc_client_call(mesh.client, "worker.whoami", NONE, NONE, &reply, &err);
        mc_reply_destroy(&reply);
    }
    ualarm(0, 0);
    assert_ok(status);
    assert_true(handled > 4 && handled_elsewhere == 0);
    stop(&mesh);
    read_signals(&now);
    assert_memory_equal(&before, &now, sizeof now);
    for (size_t i = 0; i < 4; i++)
        signal(numbers[i], SIG_DFL);
}

static void it_starts_again_and_again_without_forking(void **state) {
    (void)state;
    pthread_atfork(count_fork, NULL, NULL);
    for (int i = 0; i < 10; i++) {
        start(&mesh, "listen: inproc://embed\nmeshes: {main: {shape: w=2, devices: cpu, launch: "
                     "thread, plugins: '" GAIN "', init: [{op: list}]}}");
        send_sleep(mesh.client, 60000);
        stop(&mesh);
    }
    assert_int_equal(forks, 0);
}

static void it_waits_for_a_port_that_is_being_closed(void **state) {
    (void)state;
    char config[256], *answer, *detail;
    embedded first;
    start(&first, "listen: tcp://127.0.0.1:*\n" MESH);
    snprintf(config, sizeof config, "listen: %.64s\n" MESH, first.detail);
    mc_embed_options options = {sizeof options, .text = config};
    refused_binds = 0;
    zactor_t *second = zactor_new(mc_embed_actor, &options);
    WAIT_UNTIL(refused_binds > 0);
    stop(&first);
    assert_int_equal(zstr_recvx(second, &answer, &detail, NULL), 2);
    require(streq(answer, "READY") && streq(detail, first.detail), "%s: %s", answer, detail);
    zstr_free(&answer);
    zstr_free(&detail);
    zactor_destroy(&second);
}

static bool is_draining(void) {
    assert_ok(mc_client_call(mesh.client, "broker.status", NONE, NONE, &reply, &err));
    bool draining = mc_any_get(reply->result, "draining").boolean;
    mc_reply_destroy(&reply);
    return draining;
}

static atomic_bool released;

static mc_status wait_for_release(void *self, const mc_plugin_host *host, mc_plugin_call *call,
                                  mc_error *why) {
    (void)self;
    for (; !released; zclock_sleep(1))
        MC_TRY(host->check(call, why));
    return MC_OK;
}

static void draining_finishes_what_was_admitted(void **state) {
    (void)state;
    static const mc_op_spec ops[] = {{"wait"}, {0}};
    static const mc_actor_type latch = {MC_ACTOR_HEAD, "latch", ops, .handle = wait_for_release};
    assert_ok(mc_embed_register(&latch, &err));
    start(&mesh, CONFIG);
    assert_ok(mc_client_send(mesh.client, "latch.wait", NONE, NONE, NULL, &err));
    round_trip(mesh.client);
    zstr_send(mesh.broker, "DRAIN");
    WAIT_UNTIL(is_draining());
    assert_false(zsock_events(mesh.broker) & ZMQ_POLLIN);
    released = true;
    char *answer = zstr_recv(mesh.broker);
    assert_string_equal(answer, "DRAINED");
    zstr_free(&answer);
    zactor_destroy(&mesh.broker);
    assert_ok(mc_client_receive(mesh.client, -1, &reply, &err));
    mc_reply_destroy(&reply);
    stop(&mesh);
}

static void refused(const char *path, const char *text, const char *cause) {
    embedded other;
    assert_false(start_with(&other, (mc_embed_options){sizeof(mc_embed_options), path, text}));
    stop(&other);
    require(strstr(other.detail, cause), "'%s' lacks '%s'", other.detail, cause);
}

static void start_errors_are_reported(void **state) {
    (void)state;
    refused(NULL, NULL, "a path or a text");
    refused("absent.yaml", NULL, "absent.yaml: cannot read");
    refused("../config/cpu4.yaml", NULL, "needs launch: thread");
    refused("mine.yaml", CONFIG "nope: 1", "mine.yaml:3: unknown key");
    refused(NULL,
            "listen: inproc://embed\nmeshes: {main: {shape: w=1, devices: cpu, launch: thread, "
            "init: [{op: get, args: {x: w}}]}}",
            "no resident tensor named 'w'");
    start(&mesh, CONFIG);
    refused(NULL, CONFIG, "already in use");
    round_trip(mesh.client);
    stop(&mesh);
    assert_fails(mc_client_connect("inproc://nobody", &mesh.client, &err), MC_UNAVAILABLE,
                 "no broker answers");
}

static void it_stops_while_waiting_for_workers(void **state) {
    (void)state;
    mc_embed_options options = {
        sizeof options,
        .text = "listen: inproc://waiting\nworkers_listen: tcp://127.0.0.1:*\nmeshes: {main: "
                "{shape: w=1, launch: external}}"};
    mesh.broker = zactor_new(mc_embed_actor, &options);
    assert_ok(mc_client_connect("inproc://waiting", &mesh.client, &err));
    assert_false(zsock_events(mesh.broker) & ZMQ_POLLIN);
    stop(&mesh);
}

static mc_status tell_rank(void *self, const mc_plugin_host *host, mc_plugin_call *call,
                           mc_error *why) {
    (void)self;
    return host->reply(call, mc_any_int(host->rank), why);
}

static void a_program_adds_its_own_actor(void **state) {
    (void)state;
    static const mc_op_spec ops[] = {{"rank"}, {0}};
    static const mc_actor_type own = {MC_ACTOR_HEAD, "own", ops, .handle = tell_rank};
    mc_any rank;
    assert_ok(mc_embed_register(&own, &err));
    assert_fails(mc_embed_register(&own, &err), MC_BAD_ARGUMENT, "taken by this program");
    assert_fails(mc_embed_register(NULL, &err), MC_BAD_ARGUMENT, "NULL");
    start(&mesh, CONFIG "programs: {p: [{actor: own, op: rank}]}");
    assert_ok(mc_client_call(mesh.client, "own.rank", NONE, NONE, &reply, &err));
    assert_ok(mc_reply_get(reply, 3, &rank, &err));
    assert_int_equal(rank.integer, 3);
    mc_reply_destroy(&reply);
    stop(&mesh);
}

static void it_says_that_it_cannot_reload(void **state) {
    (void)state;
    start(&mesh, CONFIG);
    assert_fails(mc_client_call(mesh.client, "broker.reload", NONE, NONE, &reply, &err),
                 MC_UNSUPPORTED, "an embedded broker");
    mc_reply_destroy(&reply);
    stop(&mesh);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(signals_stay_the_programs),
        cmocka_unit_test(it_starts_again_and_again_without_forking),
        cmocka_unit_test(it_waits_for_a_port_that_is_being_closed),
        cmocka_unit_test(draining_finishes_what_was_admitted),
        cmocka_unit_test(start_errors_are_reported),
        cmocka_unit_test(it_stops_while_waiting_for_workers),
        cmocka_unit_test(a_program_adds_its_own_actor),
        cmocka_unit_test(it_says_that_it_cannot_reload),
    };
    zsys_handler_set(NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
