/* The last five minutes of a few counters, so that the status page has a past when it opens. A
 * thread samples them. */
#ifndef MC_BROKER_METRICS_PAGE_HISTORY_H
#define MC_BROKER_METRICS_PAGE_HISTORY_H

#include "codec/value/value.h"

typedef struct mc_history mc_history;

/* `broker` is an inproc endpoint. Destroy `*out` after a failure too. */
mc_status mc_history_start(const char *broker, mc_history **out, mc_error *err);
void mc_history_destroy(mc_history **history);

/* The samples, oldest first: each has a few of the status's keys, in the status's own shape. */
mc_value mc_history_samples(mc_history *history, mc_arena *arena);

#endif
