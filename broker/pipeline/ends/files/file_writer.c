#include "broker/pipeline/ends/files/file_writer.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct mc_file_writer {
    mc_file_set *set; /* only the thread uses it */
    int done_fd;

    pthread_mutex_t lock; /* for the rest. It is never held during a write */
    pthread_cond_t changed;
    bool is_running, is_abandoned;
    mc_msg message;
    mc_existing_file existing; /* for that message */
    mc_error outcome;
};

static void release(mc_file_writer *writer) {
    mc_file_set_destroy(&writer->set);
    if (writer->done_fd >= 0)
        close(writer->done_fd);
    pthread_cond_destroy(&writer->changed);
    pthread_mutex_destroy(&writer->lock);
    free(writer);
}

/* False once there will be no more. */
static bool take_message(mc_file_writer *writer, mc_msg *message) {
    pthread_mutex_lock(&writer->lock);
    while (!writer->is_running && !writer->is_abandoned)
        pthread_cond_wait(&writer->changed, &writer->lock);
    *message = mc_msg_take(&writer->message);
    pthread_mutex_unlock(&writer->lock);
    return message->count > 0;
}

static void *run(void *argument) {
    mc_file_writer *writer = argument;
    for (mc_msg message; take_message(writer, &message);) {
        mc_bytes *frames = mc_msg_frames(&message);
        mc_msg rest = {.count = message.count - 1, .many = frames + 1}; /* a view */
        mc_error outcome;
        outcome.code = mc_file_set_add(writer->set, (const char *)frames->data, writer->existing,
                                       &rest, &outcome);
        mc_msg_clear(&message);
        pthread_mutex_lock(&writer->lock);
        writer->outcome = outcome;
        writer->is_running = false;
        pthread_mutex_unlock(&writer->lock);
        eventfd_write(writer->done_fd, 1);
    }
    release(writer);
    return NULL;
}

/* The thread takes no signals, so that a write past `ulimit -f` fails like any other. It is
 * detached, as a disk that hangs must not keep the broker from stopping. */
static int start_thread(mc_file_writer *writer) {
    sigset_t all, old;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    int failure = pthread_create(&thread, NULL, run, writer);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    if (failure)
        return failure;
    pthread_setname_np(thread, "meshcast-files");
    return pthread_detach(thread);
}

mc_status mc_file_writer_new(mc_file_set **set, mc_file_writer **out, mc_error *err) {
    mc_file_writer *writer = malloc(sizeof *writer);
    if (!writer)
        return mc_fail_memory(err);
    *writer = (mc_file_writer){.set = *set,
                               .done_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                               .lock = PTHREAD_MUTEX_INITIALIZER,
                               .changed = PTHREAD_COND_INITIALIZER};
    int failure = writer->done_fd < 0 ? errno : start_thread(writer);
    if (failure) {
        writer->set = NULL;
        release(writer);
        return mc_fail(err, MC_FAILED, "cannot start a thread to write files: %s",
                       strerror(failure));
    }
    *set = NULL;
    *out = writer;
    return MC_OK;
}

void mc_file_writer_destroy(mc_file_writer **writer_at) {
    mc_file_writer *writer = *writer_at;
    if (!writer)
        return;
    *writer_at = NULL;
    pthread_mutex_lock(&writer->lock);
    writer->is_abandoned = true;
    pthread_cond_signal(&writer->changed);
    pthread_mutex_unlock(&writer->lock);
}

int mc_file_writer_fd(const mc_file_writer *writer) {
    return writer->done_fd;
}

void mc_file_writer_acknowledge(mc_file_writer *writer) {
    eventfd_read(writer->done_fd, &(eventfd_t){0});
}

void mc_file_writer_start(mc_file_writer *writer, mc_msg *message, mc_existing_file existing) {
    pthread_mutex_lock(&writer->lock);
    assert(!writer->is_running && message->count > 1);
    writer->message = mc_msg_take(message);
    writer->existing = existing;
    writer->is_running = true;
    pthread_mutex_unlock(&writer->lock);
    pthread_cond_signal(&writer->changed);
}

bool mc_file_writer_is_done(mc_file_writer *writer, mc_error *outcome) {
    pthread_mutex_lock(&writer->lock);
    bool is_done = !writer->is_running;
    if (is_done)
        *outcome = writer->outcome;
    pthread_mutex_unlock(&writer->lock);
    return is_done;
}
