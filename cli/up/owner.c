/* A pidfd becomes readable when a whole process has ended. PR_SET_PDEATHSIG would fire when only
 * the thread that started this program ends, and a pipe would stay open in the owner's forks. */
#include "cli/up/owner.h"

#include "cli/cli.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { STOP_SECONDS = 15 };

static struct pollfd owner_ended = {.events = POLLIN};

/* Two signals of one number would merge into one, which only drains. */
static void *stop_after_owner(void *unused) {
    (void)unused;
    TEMP_FAILURE_RETRY(poll(&owner_ended, 1, -1));
    kill(getpid(), SIGTERM);
    kill(getpid(), SIGINT);
    sleep(STOP_SECONDS); /* a worker that is a thread may be stuck for ever */
    _exit(MC_EXIT_FAILED);
}

mc_status mc_owner_watch(pid_t owner, mc_error *err) {
    pthread_t thread;
    owner_ended.fd = (int)syscall(SYS_pidfd_open, owner, 0);
    if (owner_ended.fd < 0)
        return mc_fail(err, MC_FAILED, "--owner: cannot watch process %d: pidfd_open: %m", owner);
    errno = pthread_create(&thread, NULL, stop_after_owner, NULL);
    if (errno)
        return mc_fail(err, MC_FAILED, "pthread_create: %m");
    pthread_detach(thread);
    return MC_OK;
}
