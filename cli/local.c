#include "cli/local.h"

#include "actors/actors.h"
#include "broker/io/descriptors/descriptor_needs.h"
#include "clients/embed/config_checks.h"
#include "codec/base/log.h"
#include "transport/endpoint.h"

#include <czmq.h>
#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

enum { MOST_CPU_WORKERS = 4 };

static char program[PATH_MAX];
static mc_launcher_options launcher = {.program = program, .run_worker = mc_worker_run};

static const char *default_listen, *default_command;

void mc_local_set_defaults(const char *listen, const char *command) {
    default_listen = listen;
    default_command = command;
}

static mc_config_checks with_defaults(mc_config_checks checks) {
    checks.default_listen = default_listen;
    checks.default_command = default_command;
    return checks;
}

/* Every peer takes a descriptor. */
static void raise_file_limit(void) {
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur == files.rlim_max)
        return;
    launcher.command_file_limit = files.rlim_cur;
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
}

mc_config_checks mc_local_checks(void) {
    return with_defaults(*mc_checks_in_children());
}

mc_status mc_local_load(const char *path, mc_config **out, mc_error *err) {
    mc_config_checks checks = mc_local_checks();
    MC_TRY(mc_config_load(path, &checks, out, err));
    raise_file_limit();
    mc_status status = mc_descriptors_check(*out, err);
    if (status) {
        mc_error_prefix(err, "%s", path);
        mc_config_destroy(out);
    }
    return status;
}

static int32_t usual_workers(void) {
    cpu_set_t cores;
    if (mc_checks_count_gpus() > 0)
        return mc_checks_count_gpus();
    if (sched_getaffinity(0, sizeof cores, &cores) != 0 || CPU_COUNT(&cores) > MOST_CPU_WORKERS)
        return MOST_CPU_WORKERS;
    return CPU_COUNT(&cores);
}

mc_status mc_local_default(int32_t workers, mc_config **out, mc_error *err) {
    char text[64];
    int size = snprintf(text, sizeof text, "meshes: {main: {shape: gpu=%d}}",
                        workers ? workers : usual_workers());
    mc_config_checks checks = with_defaults((mc_config_checks){0});
    return mc_config_parse("the default config", text, (size_t)size, &checks, out, err);
}

mc_status mc_local_temporary(int32_t workers, const char *endpoint, mc_config **out,
                             mc_error *err) {
    MC_TRY(mc_local_default(workers, out, err));
    (*out)->quiet = true;
    MC_TRY(mc_log_configure("plain", NULL, err));
    return mc_local_listen(*out, endpoint, err);
}

mc_status mc_local_listen(mc_config *config, const char *endpoint, mc_error *err) {
    config->listen_count = 1;
    return mc_endpoint_to_bind(config->arena, endpoint, NULL,
                               mc_config_confine(config, &config->clients, MC_LISTEN_REMEDY),
                               config->listen, err);
}

mc_status mc_local_start(const mc_config *config, mc_broker **out, mc_error *err) {
    static const mc_reload_options reload = {.why_not = MC_NO_CONFIG_FILE};
    return mc_local_start_reloadable(config, &reload, out, err);
}

mc_status mc_local_start_reloadable(const mc_config *config, const mc_reload_options *reload,
                                    mc_broker **out, mc_error *err) {
    raise_file_limit();
    /* This takes effect with the context's first socket. CZMQ's own setter asserts after that. */
    zmq_ctx_set(zsys_init(), ZMQ_MAX_SOCKETS,
                ZMQ_MAX_SOCKETS_DFLT + mc_descriptors_needed(config).sockets);
    if (!realpath("/proc/self/exe", program))
        return mc_fail(err, MC_FAILED, "cannot find this program's file: %s", strerror(errno));
    return mc_broker_start(config, &launcher, reload, out, err);
}

mc_connect_options mc_local_connect_options(const mc_broker *broker) {
    return (mc_connect_options){
        .endpoint = mc_broker_endpoint(broker), .key_path = "", .broker_key_path = ""};
}
