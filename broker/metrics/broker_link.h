/* How a thread of the HTTP server asks the broker: as an ordinary client, over inproc. */
#ifndef MC_BROKER_METRICS_BROKER_LINK_H
#define MC_BROKER_METRICS_BROKER_LINK_H

#include "codec/value/value.h"

#include <czmq.h>

typedef struct {
    zsock_t *socket;
    int64_t id, ask_at_ms;
} mc_broker_link;

/* `link` starts zeroed, and `name` tells it from other links. Close it after a failure too. */
mc_status mc_broker_link_open(mc_broker_link *link, const char *endpoint, const char *name,
                              mc_error *err);
void mc_broker_link_close(mc_broker_link *link);

/* Calls an op of the `broker` actor, and waits up to 2 s. The result lives in `arena`. */
mc_status mc_broker_link_ask(mc_broker_link *link, const char *op, mc_value args, mc_arena *arena,
                             mc_value *result, mc_error *err);

#endif
