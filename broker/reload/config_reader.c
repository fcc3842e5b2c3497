#include "broker/reload/config_reader.h"

#include "codec/base/text.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Being asked without a path ends it. */
static void *serve(void *argument) {
    mc_config_reader_job *job = argument;
    uselocale(mc_c_locale());
    while (TEMP_FAILURE_RETRY(sem_wait(&job->asked)) == 0 && job->path) {
        job->load(job->path, &job->config, &job->error);
        eventfd_write(job->done_fd, 1);
    }
    return NULL;
}

static mc_status start_thread(mc_config_reader_job *job, mc_error *err) {
    job->done_fd = eventfd(0, EFD_CLOEXEC);
    if (job->done_fd < 0)
        return mc_fail(err, MC_FAILED, "eventfd: %m");
    sem_init(&job->asked, 0, 0);
    errno = pthread_create(&job->thread, NULL, serve, job);
    job->has_thread = errno == 0;
    if (job->has_thread)
        return MC_OK;
    mc_error_set(err, MC_FAILED, "pthread_create: %m");
    close(job->done_fd);
    return MC_FAILED;
}

mc_status mc_config_reader_start(mc_config_reader_job *job, mc_config_loader *load,
                                 const char *path, mc_error *err) {
    assert(!job->is_running && path);
    if (!job->has_thread)
        MC_TRY(start_thread(job, err));
    job->load = load;
    job->path = path;
    job->config = NULL;
    job->is_running = true;
    sem_post(&job->asked);
    return MC_OK;
}

mc_status mc_config_reader_finish(mc_config_reader_job *job, mc_config **out, mc_error *err) {
    assert(job->is_running);
    TEMP_FAILURE_RETRY(eventfd_read(job->done_fd, &(eventfd_t){0}));
    job->is_running = false;
    *out = job->config;
    *err = job->error;
    return *out ? MC_OK : err->code;
}

void mc_config_reader_clear(mc_config_reader_job *job) {
    mc_config *config = NULL;
    if (job->is_running)
        mc_config_reader_finish(job, &config, &(mc_error){0});
    mc_config_destroy(&config);
    if (!job->has_thread)
        return;
    job->path = NULL;
    sem_post(&job->asked);
    pthread_join(job->thread, NULL);
    sem_destroy(&job->asked);
    close(job->done_fd);
    job->has_thread = false;
}
