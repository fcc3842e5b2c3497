/* The logic of one pipeline. It is a client of the core, and like the core it reads no clock, and
 * apart from the log does no I/O: messages come and go through its ports. */
#ifndef MC_BROKER_PIPELINE_PIPELINE_H
#define MC_BROKER_PIPELINE_PIPELINE_H

#include "broker/core/core.h"
#include "broker/pipeline/ports.h"

typedef struct mc_pipeline mc_pipeline;

/* The config, the ports and the core must outlive it. */
mc_status mc_pipeline_new(const mc_pipeline_config *config, const mc_limits *limits,
                          const mc_ports *ports, mc_core *core, mc_pipeline **out, mc_error *err);

/* Cancels its requests, and logs what it has taken in and not passed on. */
void mc_pipeline_destroy(mc_pipeline **pipeline);

/* The core's reply about the message with this number, which it clears. An empty one stands for a
 * reply that there was no memory for. */
void mc_pipeline_reply(mc_pipeline *pipeline, mc_msg *msg, int64_t number, int64_t now_ms);

/* Moves all that can move, and gives the time by which to call again. The core may then have
 * actions. */
int64_t mc_pipeline_advance(mc_pipeline *pipeline, int64_t now_ms);

/* Takes what is already on its way, then finishes. With `at_once` it gives up instead. */
void mc_pipeline_drain(mc_pipeline *pipeline, bool at_once, int64_t now_ms);
bool mc_pipeline_is_drained(const mc_pipeline *pipeline);

mc_value mc_pipeline_status(const mc_pipeline *pipeline, mc_arena *arena);

#endif
