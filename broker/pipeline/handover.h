/* How a running pipeline takes on a new config, with its counts, its pause and its messages.
 *
 * It stops taking input, and lets the messages that it has finish by the old steps; values of
 * `broker.run` that come meanwhile wait for the new. Finished messages need not have left: they go
 * to the new config's outputs. Only an output that is going away is waited for.
 *
 * A consumer that takes nothing, or a worker that is down, must not hold up the reload that may
 * mend it. So once the pipeline has stood still for a while, the messages that have begun no step
 * wait for the new config too, and the others finish without regard to buffer_bytes. */
#ifndef MC_BROKER_PIPELINE_HANDOVER_H
#define MC_BROKER_PIPELINE_HANDOVER_H

#include "broker/pipeline/pipeline.h"

/* `ports` are those that it will have; one that it keeps has the same address. With
 * `flushes_input`, a kept input first gives what its format has held back. */
void mc_pipeline_begin_handover(mc_pipeline *pipeline, const mc_ports *ports, bool flushes_input,
                                int64_t now_ms);

/* As of its last turn. */
bool mc_pipeline_can_hand_over(const mc_pipeline *pipeline);

/* Call it once that is true. The old config and ports are not used afterwards. */
void mc_pipeline_hand_over(mc_pipeline *pipeline, const mc_pipeline_config *config);

/* For a broker that stops instead. */
void mc_pipeline_abandon_handover(mc_pipeline *pipeline);

void mc_pipeline_set_limits(mc_pipeline *pipeline, const mc_limits *limits);

#endif
