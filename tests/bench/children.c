#include "tests/bench/children.h"

#include "tests/bench/report.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MOST_CHILDREN = 100 };

static char folder[] = "/tmp/meshcast-bench-XXXXXX";
static bench_child children[MOST_CHILDREN];
static int child_count, path_count;
static FILE *errors; /* all the children's */

void bench_stop_children(void) {
    while (child_count > 0) {
        bench_child child = children[--child_count];
        kill(child.pid, SIGTERM);
        waitpid(child.pid, NULL, 0);
        fclose(child.input);
        fclose(child.output);
    }
}

static void finish(int status, void *unused) {
    (void)unused;
    bench_stop_children();
    rewind(errors);
    for (int c; status != 0 && (c = getc(errors)) != EOF;)
        putc(c, stderr);
}

bench_child bench_spawn(const char *const *argv) {
    int in[2] = {0}, out[2] = {0};
    if (!errors)
        bench_require((errors = tmpfile()) && on_exit(finish, NULL) == 0, "tmpfile");
    bench_require(child_count < MOST_CHILDREN && pipe2(in, O_CLOEXEC) == 0 &&
                      pipe2(out, O_CLOEXEC) == 0,
                  "too many children");
    pid_t pid = fork();
    bench_require(pid >= 0, "fork");
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        dup2(in[0], STDIN_FILENO);
        dup2(out[1], STDOUT_FILENO);
        dup2(fileno(errors), STDERR_FILENO);
        execvp(argv[0], (char *const *)argv);
        perror(argv[0]);
        _exit(1);
    }
    close(in[0]);
    close(out[1]);
    return children[child_count++] = (bench_child){pid, fdopen(in[1], "w"), fdopen(out[0], "r")};
}

const char *bench_read_line(bench_child child) {
    static char line[256];
    bench_require(fgets(line, sizeof line, child.output) != NULL, "a child process ended");
    line[strcspn(line, "\n")] = 0;
    return line;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *place) {
    (void)info, (void)type, (void)place;
    return remove(path);
}

static void remove_folder(void) {
    nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

const char *bench_path(void) {
    if (path_count == 0)
        bench_require(mkdtemp(folder) && atexit(remove_folder) == 0, "mkdtemp");
    return bench_text("%s/%d", folder, path_count++);
}

int bench_port(void) {
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    bench_require(bind(fd, (struct sockaddr *)&address, size) == 0 &&
                      getsockname(fd, (struct sockaddr *)&address, &size) == 0,
                  "finding a port");
    close(fd);
    return ntohs(address.sin_port);
}

double bench_cpu_seconds(pid_t pid) {
    clockid_t clock;
    bench_require(clock_getcpuclockid(pid, &clock) == 0, "a child process ended");
    return mc_clock_seconds(clock);
}

double bench_pss_mib(pid_t pid) {
    char path[64], text[4096] = "";
    snprintf(path, sizeof path, "/proc/%d/smaps_rollup", pid);
    FILE *file = fopen(path, "r");
    bench_require(file && fread(text, 1, sizeof text - 1, file) && fclose(file) == 0, path);
    return strtod(strstr(text, "Pss:") + strlen("Pss:"), NULL) / 1024;
}
