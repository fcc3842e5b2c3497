/* The process's file descriptors: how many it may have, and how many are left. */
#ifndef MC_TRANSPORT_DESCRIPTORS_H
#define MC_TRANSPORT_DESCRIPTORS_H

#include <stdint.h>

/* In the broker, a thread worker has a socket, two eventfds and a timer. Any other has two
 * connections. */
enum { MC_THREAD_WORKER_DESCRIPTORS = 4, MC_PROCESS_WORKER_DESCRIPTORS = 2 };

/* The soft limit, as `ulimit -n` shows it. */
int32_t mc_descriptors_limit(void);

/* How many more the process could open now, counting no further than `enough`. */
int32_t mc_descriptors_free(int32_t enough);

#endif
