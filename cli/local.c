#include "cli/local.h"

#include "actors/actors.h"
#include "actors/device.h"
#include "broker/endpoint.h"

#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_CPU_WORKERS = 4 };

typedef struct {
    int32_t count;
    mc_error why; /* there are none */
} gpu_census;

/* Asks in a child, so that the broker's process never loads CUDA. */
static const gpu_census *count_gpus(void) {
    static gpu_census census = {.count = -1};
    int ends[2];
    if (census.count >= 0)
        return &census;
    census = (gpu_census){.why = {MC_UNAVAILABLE, "the process that counts GPUs failed"}};
    if (pipe(ends) != 0)
        return &census;
    pid_t child = fork();
    if (child == 0) {
        census.count = mc_device_count_gpus(&census.why);
        _exit(write(ends[1], &census, sizeof census) != sizeof census);
    }
    close(ends[1]);
    gpu_census answer;
    if (read(ends[0], &answer, sizeof answer) == sizeof answer)
        census = answer;
    close(ends[0]);
    if (child > 0)
        waitpid(child, NULL, 0);
    return &census;
}

static mc_status check_device(const char *name, mc_error *err) {
    mc_device_index device;
    if (!mc_device_parse(name, &device) || device == MC_DEVICE_CPU)
        return MC_OK;
    const gpu_census *gpus = count_gpus();
    if (gpus->count == 0)
        return mc_fail(err, MC_UNAVAILABLE, "cannot use %s: %s", name, gpus->why.text);
    if (device >= gpus->count)
        return mc_fail(err, MC_UNAVAILABLE, "cannot use %s: the last GPU here is cuda:%d", name,
                       gpus->count - 1);
    return MC_OK;
}

static mc_status check_step(mc_value step, mc_step_place place, const mc_mesh_config *mesh,
                            const mc_config *config, mc_error *err) {
    if (mesh && mesh->command) /* only its hello tells what it offers */
        return MC_OK;
    return mc_actors_check_step(step, place == MC_IN_INIT, config->programs, err);
}

mc_status mc_local_load(const char *path, mc_config **out, mc_error *err) {
    const mc_config_checks checks = {.step = check_step, .device = check_device};
    return mc_config_load(path, &checks, out, err);
}

static int32_t usual_workers(void) {
    cpu_set_t cores;
    if (count_gpus()->count > 0)
        return count_gpus()->count;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0 || CPU_COUNT(&cores) > MOST_CPU_WORKERS)
        return MOST_CPU_WORKERS;
    return CPU_COUNT(&cores);
}

mc_status mc_local_default(int32_t workers, mc_config **out, mc_error *err) {
    char text[64];
    int size = snprintf(text, sizeof text, "meshes: {main: {shape: gpu=%d}}",
                        workers ? workers : usual_workers());
    return mc_config_parse("the default config", text, (size_t)size, NULL, out, err);
}

mc_status mc_local_listen(mc_config *config, const char *endpoint, mc_error *err) {
    config->listen_count = 1;
    return mc_endpoint_to_bind(config->arena, endpoint, NULL, config->insecure, config->listen,
                               err);
}

mc_status mc_local_start(const mc_config *config, mc_broker **out, mc_error *err) {
    /* Every peer takes a descriptor, and libzmq aborts when an ipc listener runs out of them. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    static char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        return mc_fail(err, MC_FAILED, "cannot find this program's file: %s", strerror(errno));
    static const mc_launcher_options launcher = {.program = program, .run_worker = mc_worker_run};
    return mc_broker_start(config, &launcher, out, err);
}
