/* Reads the config again, on a thread that starts with the first reload and then stays: each thread
 * that ends leaves freed memory in tcmalloc's caches, where a new one does not look. */
#ifndef MC_BROKER_RELOAD_CONFIG_READER_H
#define MC_BROKER_RELOAD_CONFIG_READER_H

#include "broker/config/config.h"

#include <pthread.h>
#include <semaphore.h>

typedef mc_status mc_config_loader(const char *path, mc_config **out, mc_error *err);

/* It starts zeroed. */
typedef struct {
    bool is_running; /* from a read's start until it is finished */
    bool has_thread;
    int done_fd; /* while it runs: readable once finishing it will not wait */
    sem_t asked;
    pthread_t thread;
    mc_config_loader *load;
    const char *path;
    mc_config *config;
    mc_error error;
} mc_config_reader_job;

mc_status mc_config_reader_start(mc_config_reader_job *job, mc_config_loader *load,
                                 const char *path, mc_error *err);

/* Waits for the read, and gives what it has read. */
mc_status mc_config_reader_finish(mc_config_reader_job *job, mc_config **out, mc_error *err);

/* Waits for a read in progress, and ends the thread. */
void mc_config_reader_clear(mc_config_reader_job *job);

#endif
