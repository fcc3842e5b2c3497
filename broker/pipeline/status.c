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

static mc_value step_names(const mc_pipeline_config *config, mc_arena *arena) {
    mc_value names = mc_list(arena, config->steps.size);
    for (uint32_t i = 0; i < config->steps.size; i++) {
        mc_value step = config->steps.items[i];
        char name[200] = "filter";
        if (!config->step_rules[i].filter)
            snprintf(name, sizeof name, "%s.%s", mc_map_get(step, "actor").bytes,
                     mc_map_get(step, "op").bytes);
        mc_list_add(&names, mc_str_clean(arena, name));
    }
    return names;
}

static mc_value last_error(const mc_pipeline *pipeline, mc_arena *arena) {
    const mc_error *last = &pipeline->last_error;
    if (!last->code)
        return mc_nil();
    return mc_value_copy(
        arena, MC_MAP_OF(mc_entry("code", mc_str(mc_status_name(last->code))),
                         mc_entry("message", mc_str(last->text)),
                         mc_entry("age_ms", mc_int(pipeline->now_ms - pipeline->last_error_ms))));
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
                  mc_entry("bytes", mc_int((int64_t)bytes)),
                  mc_entry("steps", step_names(pipeline->config, arena)),
                  mc_entry("last_error", last_error(pipeline, arena)),
                  mc_entry("preview", mc_bool(pipeline->config->preview))));
}
