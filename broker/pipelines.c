#include "broker/pipelines.h"

#include <utlist.h>

enum { LINGER_MS = 1000 };

mc_status mc_pipelines_start(mc_pipelines *pipelines, const mc_pipeline_config *config,
                             mc_ends **ends, mc_core *core, mc_error *err) {
    mc_running_pipeline *added = calloc(1, sizeof *added);
    if (!added)
        return mc_fail_memory(err);
    if (mc_pipeline_new(config, &config->root->limits, mc_ends_ports(*ends), core, &added->logic,
                        err)) {
        free(added);
        return err->code;
    }
    added->config = config;
    added->ends = *ends;
    *ends = NULL;
    LL_APPEND(pipelines->list, added);
    pipelines->count++;
    return MC_OK;
}

mc_status mc_pipelines_add(mc_pipelines *pipelines, const mc_pipeline_config *config, mc_core *core,
                           mc_error *err) {
    mc_ends *ends;
    if (mc_ends_new(config, NULL, NULL, &ends, err) == MC_OK &&
        mc_pipelines_start(pipelines, config, &ends, core, err) == MC_OK)
        return MC_OK;
    mc_ends_destroy(&ends, 0);
    mc_error_prefix(err, "pipeline %s", config->name);
    return err->code;
}

void mc_pipelines_remove(mc_pipelines *pipelines, mc_running_pipeline *pipeline,
                         int64_t linger_ms) {
    LL_DELETE(pipelines->list, pipeline);
    pipelines->count--;
    mc_pipeline_destroy(&pipeline->logic);
    mc_ends_destroy(&pipeline->ends, linger_ms);
    free(pipeline);
}

void mc_pipelines_clear(mc_pipelines *pipelines) {
    while (pipelines->list)
        mc_pipelines_remove(pipelines, pipelines->list, LINGER_MS);
}

size_t mc_pipelines_sources(mc_pipelines *pipelines, zmq_pollitem_t *sources) {
    size_t count = 0;
    for (mc_running_pipeline *each = pipelines->list; each; each = each->next) {
        each->source_count = mc_ends_sources(each->ends, sources + count);
        count += each->source_count;
    }
    return count;
}

void mc_pipelines_polled(mc_pipelines *pipelines, const zmq_pollitem_t *sources) {
    for (mc_running_pipeline *each = pipelines->list; each; each = each->next)
        for (size_t i = 0; i < each->source_count; i++, sources++)
            if (sources->revents)
                mc_ends_ready(each->ends, sources);
}

int64_t mc_pipelines_advance(mc_pipelines *pipelines, int64_t now_ms) {
    int64_t next_ms = MC_NEVER;
    for (mc_running_pipeline *each = pipelines->list; each; each = each->next) {
        next_ms = mc_sooner(next_ms, mc_ends_advance(each->ends, now_ms));
        next_ms = mc_sooner(next_ms, mc_pipeline_advance(each->logic, now_ms));
        next_ms = mc_sooner(next_ms, mc_ends_end_turn(each->ends, now_ms));
    }
    return next_ms;
}

void mc_pipelines_drain(mc_pipelines *pipelines, bool at_once, int64_t now_ms) {
    for (mc_running_pipeline *each = pipelines->list; each; each = each->next)
        mc_pipeline_drain(each->logic, at_once, now_ms);
}

bool mc_pipelines_are_drained(const mc_pipelines *pipelines) {
    for (const mc_running_pipeline *each = pipelines->list; each; each = each->next)
        if (!mc_pipeline_is_drained(each->logic))
            return false;
    return true;
}

mc_value mc_pipelines_status(const mc_pipelines *pipelines, mc_arena *arena) {
    mc_value all = mc_map(arena, pipelines->count);
    for (const mc_running_pipeline *each = pipelines->list; each; each = each->next)
        mc_map_add(&all, each->config->name,
                   mc_ends_status(each->ends, arena, mc_pipeline_status(each->logic, arena)));
    return all;
}
