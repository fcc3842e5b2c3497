/* Where a pipeline's results, or its errors, go. Nothing here blocks. */
#ifndef MC_BROKER_PIPELINE_ENDS_OUTPUT_H
#define MC_BROKER_PIPELINE_ENDS_OUTPUT_H

#include "broker/core/meter.h"
#include "broker/pipeline/ends/socket.h"
#include "broker/pipeline/ports.h"

typedef struct {
    mc_output_port port;
    const mc_output_config *config;
    mc_pipeline_socket socket;
    mc_meter *unsent, *unsent_messages; /* what libzmq holds: its bytes, and its count */
    int commands_fd;                    /* readable when libzmq needs a call on the socket */
    struct mc_subscription *subscriptions;
    bool waits_for_peer; /* libzmq would queue messages for a peer that is absent */
    int64_t full_since_ms,
        full_at_ms; /* the first and last of the offers that it refused in a row */
} mc_pipeline_output;

/* `output` starts zeroed. Close it after a failure too. */
mc_status mc_pipeline_output_open(mc_pipeline_output *output, const mc_output_config *config,
                                  const char *pipeline, const char *role, size_t budget_bytes,
                                  mc_error *err);

/* Waits until `until_ms` at most for what libzmq holds to leave, and logs what does not. */
void mc_pipeline_output_close(mc_pipeline_output *output, int64_t until_ms);

/* As mc_peers_advance, with `has_events` true after `commands_fd` was readable too. Call it before
 * each turn's offers. */
int64_t mc_pipeline_output_advance(mc_pipeline_output *output, bool has_events, int64_t now_ms);

/* For a PUB whose socket is readable: takes note of who has subscribed. */
void mc_pipeline_output_read_subscriptions(mc_pipeline_output *output);

#endif
