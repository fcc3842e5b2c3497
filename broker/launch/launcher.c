/* Each worker has a thread: its own, or one that waits for its process. When the worker ends, that
 * thread writes the worker's number into a pipe. So an embedding program needs no SIGCHLD handler,
 * and starting a process takes no descriptor, unless its last line is wanted. */
#include "broker/launch/launcher.h"

#include "broker/launch/command.h"
#include "broker/launch/torch_distributed.h"
#include "codec/base/log_line.h"
#include "transport/descriptors.h"

#include <czmq.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

enum { STOP_GRACE_MS = 2000 };

typedef struct {
    int32_t number;
    const mc_launcher *launcher;
    const mc_mesh_config *mesh;
    mc_worker_options options;
    int64_t round;
    mc_master_port *master_port; /* with torch_distributed */
    bool is_thread, wants_last_line;
    mc_stderr_relay *relay;
    mc_last_line last_line;
    pid_t pid;
    pthread_t thread;
    mc_error outcome; /* of a thread */
    UT_hash_handle hh;
} child;

struct mc_launcher {
    const mc_launcher_options *options;
    const char *process_endpoint, *thread_endpoint;
    int ended[2];    /* the pipe */
    child *children; /* by number, until they are reaped */
    char folder[];
};

mc_status mc_launcher_new(const char *folder, const mc_launcher_options *options,
                          const char *process_endpoint, const char *thread_endpoint,
                          mc_launcher **out, mc_error *err) {
    size_t folder_size = strlen(folder) + 1;
    mc_launcher *launcher = malloc(sizeof *launcher + folder_size);
    if (!launcher)
        return mc_fail_memory(err);
    *launcher = (mc_launcher){.options = options,
                              .process_endpoint = process_endpoint,
                              .thread_endpoint = thread_endpoint};
    memcpy(launcher->folder, folder, folder_size);
    if (pipe2(launcher->ended, O_CLOEXEC) != 0) {
        free(launcher);
        return mc_fail(err, MC_FAILED, "pipe: %m");
    }
    *out = launcher;
    return MC_OK;
}

static child *find_child(const mc_launcher *launcher, int32_t number) {
    child *found;
    HASH_FIND(hh, launcher->children, &number, sizeof number, found);
    return found;
}

static void report_end(const child *self) {
    mc_write_all(self->launcher->ended[1], (const char *)&self->number, sizeof self->number);
}

static void *run_thread(void *argument) {
    child *self = argument;
    if (self->launcher->options->run_worker(&self->options, &self->outcome) == MC_OK)
        mc_error_set(&self->outcome, MC_FAILED, "it was asked to");
    report_end(self);
    return NULL;
}

/* Leaves the process unreaped, so that its id stays its own. What it left in its group is killed
 * here, as that would keep the relay's pipe open. */
static void *await_process(void *argument) {
    child *self = argument;
    siginfo_t info;
    TEMP_FAILURE_RETRY(waitid(P_PID, (id_t)self->pid, &info, WEXITED | WNOWAIT));
    kill(-self->pid, SIGKILL);
    if (self->relay)
        self->last_line = mc_stderr_relay_finish(self->relay);
    report_end(self);
    return NULL;
}

static mc_status start_thread(child *self, mc_error *err) {
    errno = pthread_create(&self->thread, NULL, self->is_thread ? run_thread : await_process, self);
    if (errno == 0)
        return MC_OK;
    mc_error_set(err, MC_FAILED, "pthread_create: %m");
    if (!self->is_thread && kill(self->pid, SIGKILL) == 0)
        TEMP_FAILURE_RETRY(waitpid(self->pid, NULL, 0));
    return MC_FAILED;
}

/* Standard output is the broker's alone. A worker that wrote to a standard error that is closed, or
 * whose reader has gone, could end by it. */
static void redirect_output(void) {
    struct pollfd fault = {.fd = STDERR_FILENO};
    if (!mc_stderr_is_open() || poll(&fault, 1, 0) == 1) {
        close(STDERR_FILENO);
        dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
    }
    dup2(STDERR_FILENO, STDOUT_FILENO);
}

/* A program inherits ignored and blocked signals, and few expect to. */
static void reset_signals(void) {
    sigset_t none;
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    if (isatty(STDERR_FILENO)) /* a worker writes to the terminal from the background */
        signal(SIGTTOU, SIG_IGN);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

/* Programs that use select, or that close every possible descriptor, suffer from a raised limit. */
static void restore_file_limit(rlim_t original) {
    struct rlimit files;
    if (original && getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = original;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

/* Between fork and exec only async-signal-safe calls are allowed. The new process group keeps a
 * terminal's Ctrl-C from the workers, so that the broker can drain first. */
static _Noreturn void become_worker(const child *self, const mc_command *command, pid_t parent,
                                    int relay_fd) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    redirect_output();
    reset_signals();
    if (self->relay)
        dup2(relay_fd, STDERR_FILENO);
    if (self->mesh->command)
        restore_file_limit(self->launcher->options->command_file_limit);
    if (getppid() == parent && (!self->mesh->command || chdir(self->launcher->folder) == 0))
        execve(command->argv[0], (char *const *)command->argv, (char *const *)command->environment);
    _exit(127);
}

static mc_status fork_worker(child *self, const mc_command *command, mc_error *err) {
    pid_t parent = getpid();
    int relay_fd = -1;
    if (self->wants_last_line)
        self->relay = mc_stderr_relay_new(&relay_fd);
    self->pid = fork();
    if (self->pid == 0)
        become_worker(self, command, parent, relay_fd);
    mc_status status = self->pid < 0 ? mc_fail(err, MC_FAILED, "fork: %m") : MC_OK;
    if (self->relay)
        close(relay_fd);
    return status;
}

/* The ranks of one mesh that start in one round share a port. */
static mc_status take_master_port(child *self, mc_error *err) {
    for (const child *peer = self->launcher->children; peer; peer = peer->hh.next) {
        if (peer->master_port && peer->round == self->round &&
            streq(peer->mesh->name, self->mesh->name)) {
            self->master_port = mc_master_port_ref(peer->master_port);
            return MC_OK;
        }
    }
    return mc_master_port_new(&self->master_port, err);
}

static mc_status fork_with(child *self, mc_arena *arena, mc_error *err) {
    const mc_mesh_config *mesh = self->mesh;
    mc_value env = mesh->env;
    mc_command command;
    if (mesh->torch_distributed) {
        MC_TRY(take_master_port(self, err));
        env = mc_torch_environment(arena, mesh, self->options.rank, self->master_port);
    }
    MC_TRY(mc_command_for(arena, self->launcher->options->program, mesh->command, env,
                          &self->options, &command, err));
    return fork_worker(self, &command, err);
}

static mc_status start_process(child *self, mc_error *err) {
    mc_arena *arena = mc_arena_new();
    mc_status status = arena ? fork_with(self, arena, err) : mc_fail_memory(err);
    mc_arena_destroy(&arena);
    return status;
}

/* CZMQ aborts if it cannot make the worker's socket. */
static mc_status prepare_thread(child *self, mc_error *err) {
    if (mc_descriptors_free(MC_THREAD_WORKER_DESCRIPTORS) < MC_THREAD_WORKER_DESCRIPTORS)
        return mc_fail(err, MC_FAILED, "the limit of %d file descriptors is reached",
                       mc_descriptors_limit());
    self->options.stop_fd = eventfd(0, EFD_CLOEXEC);
    return self->options.stop_fd < 0 ? mc_fail(err, MC_FAILED, "eventfd: %m") : MC_OK;
}

static void forget_child(mc_launcher *launcher, child *self) {
    HASH_DEL(launcher->children, self);
    if (self->options.stop_fd >= 0)
        close(self->options.stop_fd);
    mc_master_port_unref(&self->master_port);
    mc_stderr_relay_destroy(&self->relay);
    mc_config_unref(&(const mc_config *){self->mesh->root});
    free(self);
}

mc_status mc_launcher_start(mc_launcher *launcher, const mc_launch *launch, mc_error *err) {
    assert(!find_child(launcher, launch->worker));
    const mc_mesh_config *mesh = launch->mesh;
    bool is_thread = mesh->launch == MC_LAUNCH_THREAD;
    child *self = malloc(sizeof *self);
    if (!self)
        return mc_fail_memory(err);
    *self = (child){
        .number = launch->worker,
        .launcher = launcher,
        .mesh = mesh,
        .options = {.endpoint = is_thread ? launcher->thread_endpoint : launcher->process_endpoint,
                    .mesh = mesh->name,
                    .rank = launch->rank,
                    .device = mesh->devices[(size_t)launch->rank % mesh->device_count],
                    .stop_fd = -1,
                    .plugins = mesh->plugins,
                    .plugin_count = mesh->plugin_count},
        .round = launch->round,
        .wants_last_line = launch->wants_last_line,
        .is_thread = is_thread};
    HASH_ADD(hh, launcher->children, number, sizeof self->number, self);
    if (!self->hh.tbl) {
        free(self);
        return mc_fail_memory(err);
    }
    mc_config_ref(mesh->root);
    if ((is_thread ? prepare_thread(self, err) : start_process(self, err)) ||
        start_thread(self, err)) {
        forget_child(launcher, self);
        return err->code;
    }
    return MC_OK;
}

/* The process is not yet reaped, so its id is still its own. `self` may be NULL. */
static void signal_child(const child *self, int number) {
    if (self && self->is_thread)
        eventfd_write(self->options.stop_fd, 1);
    else if (self && kill(-self->pid, number) != 0)
        kill(self->pid, number); /* it has not made its group yet */
}

static void signal_all(const mc_launcher *launcher, int number) {
    for (const child *each = launcher->children; each; each = each->hh.next)
        signal_child(each, number);
}

void mc_launcher_stop(mc_launcher *launcher, int32_t worker) {
    signal_child(find_child(launcher, worker), SIGTERM);
}

void mc_launcher_kill(mc_launcher *launcher, int32_t worker) {
    signal_child(find_child(launcher, worker), SIGKILL);
}

int mc_launcher_fd(const mc_launcher *launcher) {
    return launcher->ended[0];
}

static void reap(mc_launcher *launcher, child *self, mc_worker_exit *out) {
    mc_error *cause = &out->cause;
    int status = 0;
    pthread_join(self->thread, NULL);
    if (!self->is_thread)
        TEMP_FAILURE_RETRY(waitpid(self->pid, &status, 0));
    if (self->is_thread)
        mc_error_set(cause, MC_WORKER_LOST, "stopped: %s", self->outcome.text);
    else if (WIFSIGNALED(status))
        mc_error_set(cause, MC_WORKER_LOST, "was killed by signal %d (%s)", WTERMSIG(status),
                     strsignal(WTERMSIG(status)));
    else
        mc_error_set(cause, MC_WORKER_LOST, "exited with status %d", WEXITSTATUS(status));
    out->last_line = self->last_line;
    forget_child(launcher, self);
}

/* A wait of -1 has no end. */
static bool reap_within(mc_launcher *launcher, int64_t wait_ms, mc_worker_exit *out) {
    struct pollfd ended = {.fd = launcher->ended[0], .events = POLLIN};
    if (poll(&ended, 1, (int)wait_ms) != 1 ||
        read(ended.fd, &out->worker, sizeof out->worker) != sizeof out->worker)
        return false;
    reap(launcher, find_child(launcher, out->worker), out);
    return true;
}

bool mc_launcher_reap(mc_launcher *launcher, mc_worker_exit *out) {
    return reap_within(launcher, 0, out);
}

void mc_launcher_destroy(mc_launcher **launcher_at) {
    mc_launcher *launcher = *launcher_at;
    mc_worker_exit ended;
    if (!launcher)
        return;
    signal_all(launcher, SIGTERM);
    int64_t until_ms = zclock_mono() + STOP_GRACE_MS;
    for (int64_t left_ms = STOP_GRACE_MS; launcher->children && left_ms > 0;
         left_ms = until_ms - zclock_mono())
        reap_within(launcher, left_ms, &ended);
    signal_all(launcher, SIGKILL);
    while (launcher->children)
        reap_within(launcher, -1, &ended);
    close(launcher->ended[0]);
    close(launcher->ended[1]);
    free(launcher);
    *launcher_at = NULL;
}
