#include "broker/launch/stderr_relay.h"

#include "codec/base/log_line.h"
#include "codec/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    PIPE_BYTES = 64 << 10, /* a read of all that a pipe holds cuts no line in two */
    FINISH_S = 1
};

struct mc_stderr_relay {
    int fd;
    pthread_mutex_t lock; /* for the rest */
    pthread_cond_t ended;
    bool has_ended, is_abandoned; /* whichever side comes second frees it */
    mc_last_line line;
    size_t line_size; /* 0 once the line is whole */
};

/* Blank lines and indents are skipped. */
static void remember(mc_stderr_relay *relay, const char *bytes, size_t size) {
    pthread_mutex_lock(&relay->lock);
    for (const char *at = bytes; at < bytes + size; at++) {
        bool is_indent = relay->line_size == 0 && (unsigned char)*at <= ' ';
        if (*at == '\n' || *at == '\r') {
            relay->line_size = 0;
        } else if (!is_indent && relay->line_size < sizeof relay->line.text - 1) {
            relay->line.text[relay->line_size++] = *at;
            relay->line.text[relay->line_size] = '\0';
        }
    }
    pthread_mutex_unlock(&relay->lock);
}

/* A line at a time, so that those of several writers do not mix. */
static void pass_on(const char *bytes, size_t size) {
    for (size_t done = 0, length; done < size && mc_stderr_is_open(); done += length) {
        const char *end = memchr(bytes + done, '\n', size - done);
        length = end ? (size_t)(end - bytes) + 1 - done : size - done;
        mc_write_all(STDERR_FILENO, bytes + done, length);
    }
}

static void let_go(mc_stderr_relay *relay, bool *own_flag) {
    pthread_mutex_lock(&relay->lock);
    *own_flag = true;
    bool is_last = relay->has_ended && relay->is_abandoned;
    pthread_cond_signal(&relay->ended);
    pthread_mutex_unlock(&relay->lock);
    if (is_last)
        free(relay);
}

/* With signals blocked, a reader that has gone gives EPIPE and not SIGPIPE. */
static void *relay_output(void *argument) {
    mc_stderr_relay *relay = argument;
    char bytes[PIPE_BYTES];
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    for (ssize_t size; (size = TEMP_FAILURE_RETRY(read(relay->fd, bytes, sizeof bytes))) > 0;) {
        remember(relay, bytes, (size_t)size);
        pass_on(bytes, (size_t)size);
    }
    close(relay->fd);
    let_go(relay, &relay->has_ended);
    return NULL;
}

mc_stderr_relay *mc_stderr_relay_new(int *write_fd) {
    int ends[2];
    pthread_t thread;
    mc_stderr_relay *relay = malloc(sizeof *relay);
    if (!relay || pipe2(ends, O_CLOEXEC) != 0) {
        free(relay);
        return NULL;
    }
    *relay = (mc_stderr_relay){
        .fd = ends[0], .lock = PTHREAD_MUTEX_INITIALIZER, .ended = PTHREAD_COND_INITIALIZER};
    if (pthread_create(&thread, NULL, relay_output, relay) != 0) {
        close(ends[0]);
        close(ends[1]);
        free(relay);
        return NULL;
    }
    pthread_detach(thread);
    *write_fd = ends[1];
    return relay;
}

mc_last_line mc_stderr_relay_finish(mc_stderr_relay *relay) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += FINISH_S;
    pthread_mutex_lock(&relay->lock);
    while (!relay->has_ended && pthread_cond_timedwait(&relay->ended, &relay->lock, &until) == 0)
        continue;
    mc_last_line line = relay->line;
    pthread_mutex_unlock(&relay->lock);
    mc_text_clean(line.text);
    return line;
}

void mc_stderr_relay_destroy(mc_stderr_relay **relay) {
    if (*relay)
        let_go(*relay, &(*relay)->is_abandoned);
    *relay = NULL;
}
