/* The HTTP server for metrics, health and the status page. It has a thread of its own, and is an
 * ordinary client of the broker, so no HTTP peer can hold up routing. */
#ifndef MC_BROKER_METRICS_SERVER_H
#define MC_BROKER_METRICS_SERVER_H

#include "broker/config/config.h"

typedef struct mc_metrics mc_metrics;

/* Listens where the config says, which must outlive it, and logs the URL. `broker` is an
 * inproc endpoint in CZMQ's context. Destroy `*out` after a failure too. */
mc_status mc_metrics_start(const mc_config *config, const char *broker, mc_metrics **out,
                           mc_error *err);

/* Closes its connections, and waits for its thread. */
void mc_metrics_destroy(mc_metrics **metrics);

#endif
