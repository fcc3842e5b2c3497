/* A worker's I/O thread. It never computes, so a busy worker still sends heartbeats and hears
 * of aborts. */
#ifndef MC_ACTORS_WORKER_IO_THREAD_H
#define MC_ACTORS_WORKER_IO_THREAD_H

#include "actors/worker/host.h"
#include "actors/worker/mailbox.h"
#include "transport/worker_options.h"

typedef struct mc_io_thread mc_io_thread;

/* Connects, and runs until the mailbox closes. All arguments must outlive it. `host` may be NULL.
 */
mc_status mc_io_thread_start(const mc_worker_options *options, const mc_worker_host *host,
                             const mc_runtime *runtime, mc_mailbox *mailbox, mc_io_thread **out,
                             mc_error *err);

/* Waits for the thread, once the mailbox has closed. */
void mc_io_thread_destroy(mc_io_thread **io_thread);

#endif
