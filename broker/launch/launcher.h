/* Starts and ends the workers that the broker launches, as processes or threads. All calls come
 * from one thread, which must outlive the workers: the kernel kills each process when it ends. */
#ifndef MC_BROKER_LAUNCH_LAUNCHER_H
#define MC_BROKER_LAUNCH_LAUNCHER_H

#include "broker/config/config.h"
#include "broker/launch/stderr_relay.h"
#include "transport/worker_options.h"

#include <sys/resource.h>

typedef struct mc_launcher mc_launcher;

typedef struct {
    /* The program that `launch: process` runs, as
     * PROGRAM worker --connect ENDPOINT --mesh NAME --rank N --device NAME [--plugin FILE]... */
    const char *program;
    /* What `launch: thread` runs. */
    mc_status (*run_worker)(const mc_worker_options *options, mc_error *err);
    /* The soft limit on descriptors for a mesh's `command`, or 0 for this process's own. */
    rlim_t command_file_limit;
} mc_launcher_options;

/* Commands run in `folder`. The other arguments must outlive the launcher. */
mc_status mc_launcher_new(const char *folder, const mc_launcher_options *options,
                          const char *process_endpoint, const char *thread_endpoint,
                          mc_launcher **out, mc_error *err);

/* Asks every worker to stop, waits, and kills the processes that take too long. */
void mc_launcher_destroy(mc_launcher **launcher);

typedef struct {
    int32_t worker;             /* the core's number for it */
    const mc_mesh_config *mesh; /* the launcher holds a reference until the worker is reaped */
    int32_t rank;
    int64_t round;        /* the same for ranks that start together */
    bool wants_last_line; /* of a process's standard error, if a descriptor is free for that */
} mc_launch;

mc_status mc_launcher_start(mc_launcher *launcher, const mc_launch *launch, mc_error *err);

/* SIGTERM and SIGKILL. A thread can only be asked to stop. */
void mc_launcher_stop(mc_launcher *launcher, int32_t worker);
void mc_launcher_kill(mc_launcher *launcher, int32_t worker);

/* Readable when a worker has ended. */
int mc_launcher_fd(const mc_launcher *launcher);

typedef struct {
    int32_t worker;
    mc_error cause;
    mc_last_line last_line;
} mc_worker_exit;

/* Collects one worker that has ended. False if there is none. */
bool mc_launcher_reap(mc_launcher *launcher, mc_worker_exit *out);

#endif
