/* The checks of steps, plugins and devices load code, which a broker leaves to child processes. But
 * the child of a process with threads may do little but exec. So they run as `meshcast check`. */
#include "cli/up/reread.h"

#include "cli/local.h"
#include "codec/base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define ERROR_PREFIX "meshcast: "

enum { MOST_TRIES = 5 };

/* This process's, after the variables that make the child's last line its error. */
static const char **child_environment(void) {
    size_t count = 0;
    while (environ[count])
        count++;
    const char **all = calloc(count + 3, sizeof *all);
    if (!all)
        return NULL;
    all[0] = MC_LOG_FORMAT_VARIABLE "=plain";
    all[1] = MC_LOG_LEVEL_VARIABLE "=error";
    memcpy(all + 2, environ, count * sizeof *all);
    return all;
}

/* Gives 0 or an errno. /proc/self/exe is this very program, even if its file has been replaced. */
static int spawn_check(const char *path, int errors_fd, pid_t *child) {
    const char *command = mc_local_checks().default_command;
    const char *plain[] = {"meshcast", "check", "--", path, NULL};
    const char *full[] = {"meshcast", "check", "--default-command", command, "--", path, NULL};
    const char **argv = command ? full : plain;
    const char **environment = child_environment();
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    bool is_ready =
        environment && !posix_spawn_file_actions_adddup2(&files, errors_fd, STDERR_FILENO) &&
        !posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    int cause = is_ready ? posix_spawn(child, "/proc/self/exe", &files, NULL, (char *const *)argv,
                                       (char *const *)environment)
                         : ENOMEM;
    posix_spawn_file_actions_destroy(&files);
    free(environment);
    return cause;
}

/* A plugin may have printed before it. */
static mc_status fail_with_last_line(int fd, const char *path, mc_error *err) {
    char text[2048];
    off_t size = lseek(fd, 0, SEEK_END), most = sizeof text - 1;
    ssize_t got = pread(fd, text, (size_t)most, size > most ? size - most : 0);
    text[got > 0 ? got - 1 : 0] = '\0';
    const char *line = strrchr(text, '\n');
    line = strstr(line ? line : text, ERROR_PREFIX);
    if (!line)
        return mc_fail(err, MC_FAILED, "%s: `meshcast check` failed, and did not say why", path);
    return mc_fail(err, MC_BAD_ARGUMENT, "%s", line + strlen(ERROR_PREFIX));
}

static mc_status check_in_child(const char *path, mc_error *err) {
    pid_t child = 0;
    int exit_status = -1, errors_fd = memfd_create("meshcast-check", MFD_CLOEXEC);
    if (errors_fd < 0)
        return mc_fail(err, MC_FAILED, "memfd_create: %m");
    mc_status status = MC_OK;
    errno = spawn_check(path, errors_fd, &child);
    if (errno || TEMP_FAILURE_RETRY(waitpid(child, &exit_status, 0)) < 0)
        status = mc_fail(err, MC_FAILED, "cannot run `meshcast check`: %m");
    else if (exit_status != 0)
        status = fail_with_last_line(errors_fd, path, err);
    close(errors_fd);
    return status;
}

static bool is_unchanged(const char *path, const struct stat *before) {
    struct stat now;
    return stat(path, &now) == 0 && now.st_ino == before->st_ino &&
           now.st_size == before->st_size && now.st_ctim.tv_sec == before->st_ctim.tv_sec &&
           now.st_ctim.tv_nsec == before->st_ctim.tv_nsec;
}

mc_status mc_reread_config(const char *path, mc_config **out, mc_error *err) {
    mc_config_checks checks = mc_local_checks();
    checks.step = NULL;
    checks.program = NULL;
    checks.device = NULL;
    checks.plugins = NULL;
    /* What is loaded must be what was checked. */
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        struct stat before = {0};
        if (stat(path, &before) == 0 && !S_ISREG(before.st_mode))
            return mc_fail(err, MC_UNSUPPORTED, "%s is no regular file, and cannot be read again",
                           path);
        MC_TRY(mc_config_load(path, &checks, out, err));
        mc_status status = check_in_child(path, err);
        bool is_same_file = is_unchanged(path, &before);
        if (status || !is_same_file)
            mc_config_destroy(out);
        if (is_same_file)
            return status;
    }
    return mc_fail(err, MC_UNAVAILABLE, "%s keeps changing while it is read", path);
}
