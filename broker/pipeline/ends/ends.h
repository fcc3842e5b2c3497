/* The input and the outputs of one pipeline: all of its I/O. It lives on the routing thread. */
#ifndef MC_BROKER_PIPELINE_ENDS_ENDS_H
#define MC_BROKER_PIPELINE_ENDS_ENDS_H

#include "broker/pipeline/ports.h"

#include <czmq.h>

typedef struct mc_ends mc_ends;

/* The most poll items that they need: three for each output, the input and `errors`. */
#define MC_ENDS_SOURCES (3 * ((size_t)MC_MOST_PIPELINE_OUTPUTS + 2))

/* Binds and connects, and takes a reference to the config.
 *
 * The next two are NULL except in a reload. `predecessor` is the ends that the pipeline has now:
 * what they have open and the config still wants is not opened again. `in_force` is the config that
 * is being replaced: an endpoint that its pipelines bind is bound once they have let it go. Until
 * the reload is done, the new ends may only be destroyed, or asked for their ports. */
mc_status mc_ends_new(const mc_pipeline_config *config, const mc_ends *predecessor,
                      const mc_config *in_force, mc_ends **out, mc_error *err);

/* Whether they keep the predecessor's input, but will read it in another way. */
bool mc_ends_change_format(const mc_ends *ends);

/* Destroys the predecessor, with all that they do not keep of it. */
void mc_ends_take_over(mc_ends *ends, mc_ends **predecessor);

void mc_ends_set_limits(mc_ends *ends, const mc_limits *limits);

/* Waits so long at most for what has been sent to leave, and logs what is lost. */
void mc_ends_destroy(mc_ends **ends, int64_t linger_ms);

/* The ports live as long as the ends. */
const mc_ports *mc_ends_ports(const mc_ends *ends);

/* Fills in what to poll for now, and gives the count. */
size_t mc_ends_sources(mc_ends *ends, zmq_pollitem_t *sources);

/* A poll found one of its sources ready. */
void mc_ends_ready(mc_ends *ends, const zmq_pollitem_t *source);

/* Call them before and after each turn of the pipeline. Both give the time of the next. */
int64_t mc_ends_advance(mc_ends *ends, int64_t now_ms);
int64_t mc_ends_end_turn(mc_ends *ends, int64_t now_ms);

/* The pipeline's `status`, with `from`, `to`, `errors_to` and `sockets` added. */
mc_value mc_ends_status(const mc_ends *ends, mc_arena *arena, mc_value status);

#endif
