#include "clients/embed/config_checks.h"

#include "actors/actors.h"
#include "actors/plugin/plugin.h"
#include "actors/runtime/device.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_PLUGINS = 64, LOAD_SECONDS = 60 };

typedef struct {
    mc_status status;
    mc_error error;
    int32_t count, usable;
    uint32_t fault; /* the step of a program that the error is about */
} answer;

typedef void question(const void *about, answer *out);

/* The context of the loader's callbacks. */
typedef struct {
    bool forks; /* CUDA and plugins are loaded only in a child process */
} check_mode;

static void explain_exit(int status, answer *out) {
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
        out->status = mc_fail(&out->error, MC_FAILED, "loading took over %d s", LOAD_SECONDS);
    else if (WIFSIGNALED(status))
        out->status = mc_fail(&out->error, MC_FAILED, "loading ended in signal %d (%s)",
                              WTERMSIG(status), strsignal(WTERMSIG(status)));
    else
        out->status = mc_fail(&out->error, MC_FAILED, "loading ended in an exit with status %d",
                              WEXITSTATUS(status));
}

/* False if the child gave no answer; `out` then says why. */
static bool ask_child(question *ask, const void *about, answer *out) {
    int ends[2], status = 0;
    *out = (answer){0};
    if (pipe2(ends, O_CLOEXEC) != 0) {
        out->status = mc_fail(&out->error, MC_FAILED, "pipe: %m");
        return false;
    }
    pid_t child = fork();
    if (child == 0) {
        dup2(STDERR_FILENO, STDOUT_FILENO);
        alarm(LOAD_SECONDS);
        ask(about, out);
        _exit(write(ends[1], out, sizeof *out) != sizeof *out);
    }
    if (child < 0)
        out->status = mc_fail(&out->error, MC_FAILED, "fork: %m");
    close(ends[1]);
    ssize_t got = TEMP_FAILURE_RETRY(read(ends[0], out, sizeof *out));
    bool answered = got == sizeof *out;
    close(ends[0]);
    if (child > 0)
        TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    if (child > 0 && !answered)
        explain_exit(status, out);
    return answered;
}

/* ---- Devices ---- */

static void count_gpus(const void *unused, answer *out) {
    (void)unused;
    out->count = mc_device_count_gpus(&out->error);
    out->usable = mc_device_count_usable_gpus();
}

static const answer *gpu_count_from_child(void) {
    static answer gpus = {.count = -1};
    if (gpus.count < 0 && !ask_child(count_gpus, NULL, &gpus))
        mc_error_prefix(&gpus.error, "the CUDA module");
    return &gpus;
}

int32_t mc_checks_count_gpus(void) {
    return gpu_count_from_child()->usable;
}

static mc_status check_device(const void *context, const char *name, mc_error *err) {
    const check_mode *mode = context;
    mc_device_index device;
    answer gpus;

    if (!mc_device_parse(name, &device) || device == MC_DEVICE_CPU)
        return MC_OK;
    if (mode->forks)
        gpus = *gpu_count_from_child();
    else
        count_gpus(NULL, &gpus);
    return mc_device_check_gpu(device, gpus.count, &gpus.error, err);
}

/* ---- Plugins and steps ---- */

typedef struct {
    const check_mode *mode;
    const char *const *plugins;
    size_t plugin_count;
    mc_value step; /* or nil */
    mc_step_place place;
    mc_value programs;
    mc_value steps; /* of a whole program, or nil */
    bool is_batched;
    uint32_t *fault; /* with `steps` */
} plugin_check;

static void check_in_process(const void *about, answer *out) {
    const plugin_check *asked = about;
    mc_actor *plugins;
    out->status = mc_plugins_load(asked->plugins, asked->plugin_count, &plugins, &out->error);
    if (out->status == MC_OK && asked->step.kind)
        out->status =
            mc_actors_check_step(plugins, asked->step, asked->place, asked->programs, &out->error);
    if (out->status == MC_OK && asked->steps.kind)
        out->status = mc_actors_check_program(plugins, asked->steps, asked->is_batched, &out->fault,
                                              &out->error);
    mc_plugins_destroy(&plugins);
}

static mc_status run_check(const plugin_check *asked, mc_error *err) {
    answer got = {0};
    if (!asked->mode->forks || asked->plugin_count == 0)
        check_in_process(asked, &got);
    else if (!ask_child(check_in_process, asked, &got))
        mc_error_prefix(&got.error, "plugin %s", asked->plugins[asked->plugin_count - 1]);
    if (got.status)
        *err = got.error;
    if (asked->fault)
        *asked->fault = got.fault;
    return got.status;
}

static mc_status check_plugins(const void *context, const char *const *paths, size_t count,
                               mc_error *err) {
    if (count > MOST_PLUGINS)
        return mc_fail(err, MC_TOO_LARGE, "a mesh has at most %d plugins", MOST_PLUGINS);
    return run_check(&(plugin_check){.mode = context, .plugins = paths, .plugin_count = count},
                     err);
}

/* Only their hello tells what a command's workers offer, and which actors external ones add. */
static mc_status check_for_mesh(plugin_check asked, const mc_mesh_config *mesh, mc_error *err) {
    asked.plugins = mesh->plugins;
    asked.plugin_count = mesh->plugin_count;
    mc_status status = run_check(&asked, err);
    bool may_add_actors = mesh->command || mesh->launch == MC_LAUNCH_EXTERNAL;
    return status == MC_UNKNOWN_ACTOR && may_add_actors ? MC_OK : status;
}

/* A program's step must suit some mesh. One that knows its actor has the more telling error. */
static mc_status check_for_any_mesh(plugin_check asked, const mc_config *config, mc_error *err) {
    mc_status status = MC_UNKNOWN_ACTOR;
    for (size_t i = 0; i < config->mesh_count; i++) {
        mc_error why;
        mc_status got = check_for_mesh(asked, &config->meshes[i], &why);
        if (got == MC_OK)
            return MC_OK;
        if (status == MC_UNKNOWN_ACTOR) {
            status = got;
            *err = why;
        }
    }
    return status;
}

static mc_status check_step(const void *context, mc_value step, mc_step_place place,
                            const mc_mesh_config *mesh, const mc_config *config, mc_error *err) {
    plugin_check asked = {
        .mode = context, .step = step, .place = place, .programs = config->programs};
    if (!mesh)
        return check_for_any_mesh(asked, config, err);
    return mesh->command ? MC_OK : check_for_mesh(asked, mesh, err);
}

/* A program is judged by the meshes that have all of its ops. Those of a command or an external
 * mesh may be unknown here, and then its workers check each batch. */
static mc_status check_program(const void *context, mc_value steps, bool is_batched,
                               const mc_config *config, uint32_t *fault, mc_error *err) {
    mc_status status = MC_OK;
    for (size_t i = 0; i < config->mesh_count; i++) {
        uint32_t step;
        mc_error why;
        plugin_check asked = {.mode = context,
                              .plugins = config->meshes[i].plugins,
                              .plugin_count = config->meshes[i].plugin_count,
                              .steps = steps,
                              .is_batched = is_batched,
                              .fault = &step};
        mc_status got = run_check(&asked, &why);
        if (got == MC_OK)
            return MC_OK;
        if (status == MC_OK && got != MC_UNKNOWN_ACTOR && got != MC_UNKNOWN_OP) {
            status = got;
            *fault = step;
            *err = why;
        }
    }
    return status;
}

#define CHECKS(mode)                                                                               \
    {                                                                                              \
        .step = check_step, .program = check_program, .device = check_device,                      \
        .plugins = check_plugins, .typed_args = mc_actors_typed_args,                              \
        .gives_float8 = mc_actors_gives_float8, .context = (mode)                                  \
    }

const mc_config_checks *mc_checks_in_children(void) {
    static const check_mode mode = {.forks = true};
    static const mc_config_checks checks = CHECKS(&mode);
    return &checks;
}

const mc_config_checks *mc_checks_in_process(void) {
    static const check_mode mode = {.forks = false};
    static const mc_config_checks checks = CHECKS(&mode);
    return &checks;
}
