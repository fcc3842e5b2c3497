/* A pipeline's part of `broker.status`. */
#include "broker/pipeline/internal.h"

const char *mc_pipeline_state_name(const mc_pipeline *pipeline) {
    if (pipeline->stopped.code)
        return "stopped";
    if (pipeline->state != MC_PIPELINE_RUNNING)
        return "draining";
    if (pipeline->handover.is_on)
        return "reloading";
    return pipeline->is_paused ? "paused" : "running";
}

mc_value mc_pipeline_status(const mc_pipeline *pipeline, mc_arena *arena) {
    mc_pipeline_assert_balance(pipeline);
    const mc_input_port *input = pipeline->ports.input;
    size_t bytes = pipeline->bytes + pipeline->dead_letter_bytes;
    for (size_t i = 0; i < pipeline->config->to_count; i++)
        bytes += pipeline->ports.to[i]->ops->held_bytes(pipeline->ports.to[i]);
    return mc_value_copy(
        arena,
        MC_MAP_OF(mc_entry("state", mc_str(mc_pipeline_state_name(pipeline))),
                  mc_entry("cause", mc_str(pipeline->stopped.code ? pipeline->stopped.text : NULL)),
                  mc_entry("in", mc_int(pipeline->next)), mc_entry("out", mc_int(pipeline->out)),
                  mc_entry("errors", mc_int(pipeline->failed)),
                  mc_entry("dropped", mc_int(pipeline->dropped)),
                  mc_entry("filtered", mc_int(pipeline->filtered)),
                  mc_entry("pending", mc_int(pipeline->next - pipeline->first)),
                  mc_entry("missed", mc_int(input ? input->missed : 0)),
                  mc_entry("bytes", mc_int((int64_t)bytes))));
}
