/* A worker's link to the broker: its connections, and the records about the worker itself.
 * Whichever thread has a reason works the sockets, under the link's lock; mailbox.h says when. The
 * link's own standby thread never computes, so a busy worker still sends heartbeats and hears of
 * aborts. */
#ifndef MC_ACTORS_WORKER_LINK_H
#define MC_ACTORS_WORKER_LINK_H

#include "actors/worker/host.h"
#include "actors/worker/mailbox.h"
#include "transport/worker_options.h"

typedef struct mc_link mc_link;

/* Connects, and serves the mailbox until it closes. All arguments must outlive the link. `host` may
 * be NULL. */
mc_status mc_link_open(const mc_worker_options *options, const mc_worker_host *host,
                       const mc_runtime *runtime, mc_mailbox *mailbox, mc_link **out,
                       mc_error *err);

/* Waits for the standby thread, once the mailbox has closed. */
void mc_link_destroy(mc_link **link);

#endif
