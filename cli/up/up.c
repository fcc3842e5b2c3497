#include "cli/cli.h"

#include "cli/local.h"
#include "cli/up/owner.h"
#include "cli/up/reread.h"
#include "codec/base/log.h"
#include "codec/base/log_line.h"
#include "transport/endpoint.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <systemd/sd-daemon.h>
#include <time.h>
#include <unistd.h>

static const char help[] =
    "usage: meshcast up [CONFIG] [OPTIONS]\n\n"
    "Starts a broker and its workers, and prints `ready ENDPOINT` once all are up.\n"
    "Without a config it serves one mesh, `main`, of shape gpu=N: a worker for each\n"
    "GPU, or else up to four on the CPU. The CONFIG `-` is standard input.\n\n"
    "  --listen ENDPOINT   where clients connect, in place of the config's `listen`\n"
    "                      (default " MC_DEFAULT_ENDPOINT "; port * takes a free one)\n"
    "  --workers N         the size of the mesh, when there is no config\n"
    "  --default-listen ENDPOINT\n"
    "                      where clients connect, if the config has no `listen`\n"
    "  --default-command TEXT\n"
    "                      the `command` of each mesh of processes that has neither\n"
    "                      that nor `plugins`\n"
    "  --owner PID         stop, cancelling what is pending, when that process ends\n" MC_LOG_HELP
    "\n"
    "SIGINT or SIGTERM stops it once the admitted requests have their replies. A second\n"
    "signal cancels them. SIGHUP has it read its config again, as `meshcast reload` does.\n";

/* To systemd the end of a reload means `ready`, so it hears only of those while the broker is. */
static bool is_ready;

static void tell_systemd_of_reload(bool is_reloading) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (is_ready && is_reloading)
        sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%lld",
                   (long long)now.tv_sec * 1000000 + now.tv_nsec / 1000);
    else if (is_ready)
        sd_notify(0, "READY=1");
}

/* As mc_cli_signals. */
static mc_status watch_sighup(int *fd, mc_error *err) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    *fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    return *fd < 0 ? mc_fail(err, MC_FAILED, "cannot watch for signals: %m") : MC_OK;
}

/* Whoever reads `ready` may look in the log next, for the ports that were taken. */
static void *print_ready(void *line) {
    mc_log_flush();
    if (!mc_write_all(STDOUT_FILENO, line, strlen(line)))
        mc_log_warning("cannot write to standard output: %m");
    return NULL;
}

/* On a thread of its own, so that a standard output that blocks cannot keep signals waiting. */
static mc_status announce(const char *endpoint, mc_error *err) {
    static char line[300];
    pthread_t thread;
    snprintf(line, sizeof line, "ready %s\n", endpoint);
    errno = pthread_create(&thread, NULL, print_ready, line);
    if (errno)
        return mc_fail(err, MC_FAILED, "pthread_create: %m");
    pthread_detach(thread);
    return MC_OK;
}

static mc_status serve(mc_broker *broker, int signals, mc_error *err) {
    if (mc_broker_workers_endpoint(broker))
        mc_log("workers join at %s", mc_broker_workers_endpoint(broker));
    mc_status status = mc_broker_wait_ready(broker, signals, err);
    if (status == MC_OK)
        MC_TRY(announce(mc_broker_endpoint(broker), err));
    else if (status != MC_CANCELLED)
        return status;
    is_ready = status == MC_OK;
    if (is_ready)
        sd_notify(0, "READY=1");
    mc_broker_wait(broker, signals);
    is_ready = false;
    sd_notify(0, "STOPPING=1");
    struct signalfd_siginfo first;
    if (read(signals, &first, sizeof first) == sizeof first)
        mc_log("draining; a second signal cancels what is pending");
    mc_broker_drain(broker, signals);
    return MC_OK;
}

static mc_status run(const mc_config *config, const char *path, pid_t owner, mc_error *err) {
    int signals, sighup;
    mc_broker *broker;
    mc_reload_options reload = {.path = path && strcmp(path, "-") != 0 ? path : NULL,
                                .why_not = MC_NO_CONFIG_FILE,
                                .load = mc_reread_config,
                                .signal_fd = &sighup,
                                .on_state = tell_systemd_of_reload};
    MC_TRY(watch_sighup(&sighup, err));
    MC_TRY(mc_cli_start_service(&signals, err));
    if (owner)
        MC_TRY(mc_owner_watch(owner, err));
    MC_TRY(mc_local_start_reloadable(config, &reload, &broker, err));
    mc_status status = serve(broker, signals, err);
    mc_broker_destroy(&broker);
    return status;
}

int mc_up_main(int argc, char **argv) {
    static const struct option options[] = {{"listen", 1, NULL, 'l'},
                                            {"workers", 1, NULL, 'w'},
                                            {"default-listen", 1, NULL, 'L'},
                                            {"default-command", 1, NULL, 'C'},
                                            {"owner", 1, NULL, 'O'},
                                            {"log-format", 1, NULL, MC_OPTION_LOG_FORMAT},
                                            {"log-level", 1, NULL, MC_OPTION_LOG_LEVEL},
                                            {"help", 0, NULL, 'h'},
                                            {0}};
    const char *listen = NULL, *default_listen = NULL, *default_command = NULL;
    pid_t owner = 0;
    int32_t workers = 0;
    for (int option; (option = mc_cli_option(argc, argv, options, help)) != -1;) {
        if (option == 'l')
            listen = optarg;
        else if (option == 'w')
            workers = mc_cli_integer("--workers", 1, MC_MAX_WORKERS);
        else if (option == 'L')
            default_listen = optarg;
        else if (option == 'C')
            default_command = optarg;
        else if (option == 'O')
            owner = mc_cli_integer("--owner", 1, INT32_MAX);
        else
            mc_cli_log_option(option);
    }
    const char *path = argv[optind];
    if (argc - optind > 1)
        return mc_cli_usage("up takes one config, and '%s' is a second", argv[optind + 1]);
    if (path && workers)
        return mc_cli_usage("--workers is for use without a config; change the mesh's shape");

    mc_local_set_defaults(default_listen, default_command);
    mc_config *config = NULL;
    mc_error err;
    int status = 0;
    if (mc_log_configure(NULL, NULL, &err) ||
        (path ? mc_local_load(path, &config, &err) : mc_local_default(workers, &config, &err)) ||
        (listen && mc_local_listen(config, listen, &err)))
        status = mc_cli_fail(&err, MC_EXIT_USAGE);
    else if (run(config, path, owner, &err))
        status = mc_cli_fail(&err, MC_EXIT_FAILED);
    mc_config_destroy(&config);
    return status;
}
