#include "broker/reload/config_reader.h"

#include "codec/base/text.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

static void *read_config(void *argument) {
    mc_config_reader_job *job = argument;
    uselocale(mc_c_locale());
    job->load(job->path, &job->config, &job->error);
    eventfd_write(job->done_fd, 1);
    return NULL;
}

mc_status mc_config_reader_start(mc_config_reader_job *job, mc_config_loader *load,
                                 const char *path, mc_error *err) {
    assert(!job->is_running);
    *job = (mc_config_reader_job){.load = load, .path = path, .done_fd = eventfd(0, EFD_CLOEXEC)};
    if (job->done_fd < 0)
        return mc_fail(err, MC_FAILED, "eventfd: %m");
    errno = pthread_create(&job->thread, NULL, read_config, job);
    if (errno) {
        mc_error_set(err, MC_FAILED, "pthread_create: %m");
        close(job->done_fd);
        return MC_FAILED;
    }
    job->is_running = true;
    return MC_OK;
}

mc_status mc_config_reader_finish(mc_config_reader_job *job, mc_config **out, mc_error *err) {
    assert(job->is_running);
    pthread_join(job->thread, NULL);
    close(job->done_fd);
    job->is_running = false;
    *out = job->config;
    *err = job->error;
    return *out ? MC_OK : err->code;
}
