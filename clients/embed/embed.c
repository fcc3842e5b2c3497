#include "meshcast/embed.h"

#include "actors/actors.h"
#include "actors/plugin/plugin.h"
#include "broker/broker.h"
#include "clients/embed/config_checks.h"
#include "codec/base/log.h"
#include "codec/base/text.h"

enum { REBIND_MS = 500, REBIND_PAUSE_MS = 10 };

mc_status mc_embed_register(const mc_actor_type *type, mc_error *err) {
    return mc_plugins_register(type, err);
}

/* Every other thread starts from this one, and inherits its mask. A fault's signal stays open, or
 * the program's crash handler would not run. */
static void block_signals(void) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGABRT};
    sigset_t blocked;
    sigfillset(&blocked);
    for (size_t i = 0; i < MC_COUNT(faults); i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, NULL);
}

static mc_status load(const mc_embed_options *options, mc_config **out, mc_error *err) {
    if (!options || options->struct_size < sizeof *options || !(options->path || options->text))
        return mc_fail(err, MC_BAD_ARGUMENT, "the options need struct_size, and a path or a text");
    const char *name = options->path ? options->path : "config";
    MC_TRY(options->text ? mc_config_parse(name, options->text, strlen(options->text),
                                           mc_checks_in_process(), out, err)
                         : mc_config_load(name, mc_checks_in_process(), out, err));
    for (size_t i = 0; i < (*out)->mesh_count; i++) {
        const mc_mesh_config *mesh = &(*out)->meshes[i];
        if (mesh->launch == MC_LAUNCH_PROCESS && !mesh->command)
            return mc_fail(err, MC_UNSUPPORTED,
                           "%s: mesh '%s' needs launch: thread or external, or a command: an "
                           "embedded broker starts no process of its own accord",
                           name, mesh->name);
    }
    return MC_OK;
}

/* libzmq closes sockets in the background, so a broker that has just stopped may still hold an
 * endpoint. */
static mc_status start(const mc_config *config, mc_broker **out, mc_error *err) {
    static const mc_launcher_options launcher = {.run_worker = mc_worker_run};
    static const mc_reload_options reload = {
        .why_not = "an embedded broker takes its config from its program, and cannot reload it"};
    int64_t until_ms = zclock_mono() + REBIND_MS;
    mc_status status = mc_broker_start(config, &launcher, &reload, out, err);
    while (status == MC_UNAVAILABLE && zclock_mono() < until_ms) {
        zclock_sleep(REBIND_PAUSE_MS);
        status = mc_broker_start(config, &launcher, &reload, out, err);
    }
    return status;
}

/* A socket's descriptor only says that something happened; asking for its events re-arms it. */
static bool has_command(zsock_t *pipe) {
    return zsock_events(pipe) & ZMQ_POLLIN;
}

static mc_status wait_ready(mc_broker *broker, zsock_t *pipe, mc_error *err) {
    mc_status status = MC_CANCELLED;
    while (status == MC_CANCELLED && !has_command(pipe))
        status = mc_broker_wait_ready(broker, zsock_fd(pipe), err);
    return status == MC_CANCELLED
               ? mc_fail(err, MC_CANCELLED, "a command came before the workers were up")
               : status;
}

/* `broker` is NULL after a failure. */
static void handle_commands(zsock_t *pipe, mc_broker *broker) {
    for (bool stop = false; !stop;) {
        char *command = zstr_recv(pipe);
        stop = !command || streq(command, "$TERM");
        if (!stop && streq(command, "DRAIN")) {
            if (broker && !has_command(pipe))
                mc_broker_drain(broker, zsock_fd(pipe));
            zstr_send(pipe, "DRAINED");
        }
        zstr_free(&command);
    }
}

void mc_embed_actor(zsock_t *pipe, void *options) {
    mc_config *config = NULL;
    mc_broker *broker = NULL;
    mc_error err;
    block_signals();
    uselocale(mc_c_locale()); /* for this thread alone, which reads the config */
    mc_log_start();
    zsock_signal(pipe, 0);
    if (mc_log_configure(NULL, NULL, &err) || load(options, &config, &err) ||
        start(config, &broker, &err) || wait_ready(broker, pipe, &err)) {
        mc_broker_destroy(&broker);
        zstr_sendx(pipe, "FAILED", err.text, NULL);
    } else {
        zstr_sendx(pipe, "READY", mc_broker_endpoint(broker), NULL);
    }
    handle_commands(pipe, broker);
    mc_broker_destroy(&broker);
    mc_config_destroy(&config);
}
