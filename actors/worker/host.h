/* A worker inside a program that brings actors and a device of its own, as Python does. */
#ifndef MC_ACTORS_WORKER_HOST_H
#define MC_ACTORS_WORKER_HOST_H

#include "actors/runtime/call.h"
#include "transport/worker_options.h"

typedef struct {
    mc_actor_set actors;
    int wake_fd; /* or -1. It does not block, and the worker reads all that is written to it */
    /* Asked on the compute thread between calls, and with `is_woken` after a write to `wake_fd`.
     * False stops the worker in good order: the results of the calls that have ended are sent. */
    bool (*goes_on)(void *context, bool is_woken);
    /* Called on another thread, when the process is about to exit as a handler is stuck. */
    void (*before_exit)(void *context);
    void *context;
} mc_worker_host;

/* As mc_worker_run, with the calling thread as the compute thread. It loads no plugins. */
mc_status mc_worker_run_hosted(const mc_worker_options *options, mc_backend *backend,
                               const mc_worker_host *host, mc_error *err);

#endif
