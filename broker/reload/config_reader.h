/* Reads the config again, on a thread that lasts as long as that takes. */
#ifndef MC_BROKER_RELOAD_CONFIG_READER_H
#define MC_BROKER_RELOAD_CONFIG_READER_H

#include "broker/config/config.h"

#include <pthread.h>

typedef mc_status mc_config_loader(const char *path, mc_config **out, mc_error *err);

/* It starts zeroed. */
typedef struct {
    bool is_running; /* from its start until it is finished */
    int done_fd;     /* while it runs: readable once finishing it will not wait */
    pthread_t thread;
    mc_config_loader *load;
    const char *path;
    mc_config *config;
    mc_error error;
} mc_config_reader_job;

mc_status mc_config_reader_start(mc_config_reader_job *job, mc_config_loader *load,
                                 const char *path, mc_error *err);

/* Waits for the thread, and gives what it has read. */
mc_status mc_config_reader_finish(mc_config_reader_job *job, mc_config **out, mc_error *err);

#endif
