/* A plain TCP socket that listens on a ZeroMQ endpoint. */
#ifndef MC_BROKER_METRICS_LISTENER_H
#define MC_BROKER_METRICS_LISTENER_H

#include "meshcast/error.h"

typedef struct {
    int fd; /* the caller closes it */
    char url[128];
} mc_listener;

/* `endpoint` is a tcp:// result of mc_endpoint_to_bind. The URL has the resolved port. */
mc_status mc_listener_open(const char *endpoint, mc_listener *out, mc_error *err);

#endif
