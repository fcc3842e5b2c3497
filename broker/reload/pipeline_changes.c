#include "broker/reload/pipeline_changes.h"

#include "broker/config/diff.h"
#include "broker/pipeline/handover.h"
#include "codec/base/log.h"

#include <utlist.h>

typedef struct mc_pipeline_change {
    struct mc_pipeline_change *next;
    mc_running_pipeline *running;     /* NULL if it is added */
    const mc_pipeline_config *config; /* NULL if it is removed */
    mc_ends *ends;                    /* for `config` */
    bool has_begun;
} change;

static mc_running_pipeline *find_running(const mc_pipelines *pipelines, const char *name) {
    mc_running_pipeline *each = pipelines->list;
    while (each && !streq(each->config->name, name))
        each = each->next;
    return each;
}

/* A message goes through all its steps by one config, so their meshes and programs count too. */
static bool step_changes(mc_value step, const mc_config *current, const mc_config *next) {
    mc_value mesh = mc_map_get(step, "mesh");
    mc_value program = mc_map_get(mc_map_get(step, "args"), "program");
    if (mesh.kind != MC_STR && !streq(current->meshes->name, next->meshes->name))
        return true;
    return program.kind == MC_STR && !mc_value_equal(mc_map_get(current->programs, program.bytes),
                                                     mc_map_get(next->programs, program.bytes));
}

static bool is_affected(const mc_running_pipeline *running, const mc_pipeline_config *to,
                        const mc_config *current) {
    for (uint32_t i = 0; i < to->steps.size; i++)
        if (step_changes(to->steps.items[i], current, to->root))
            return true;
    return !mc_pipeline_same(running->config, to);
}

static mc_status add_change(mc_pipeline_changes *changes, mc_running_pipeline *running,
                            const mc_pipeline_config *config, const mc_config *current,
                            mc_error *err) {
    change *added = malloc(sizeof *added);
    if (!added)
        return mc_fail_memory(err);
    *added = (change){.running = running, .config = config};
    LL_APPEND(changes->list, added);
    if (!config ||
        mc_ends_new(config, running ? running->ends : NULL, current, &added->ends, err) == MC_OK)
        return MC_OK;
    mc_error_prefix(err, "pipeline %s", config->name);
    return err->code;
}

static mc_status list_changes(mc_pipeline_changes *changes, mc_pipelines *pipelines,
                              const mc_config *current, const mc_config *next, mc_error *err) {
    for (mc_running_pipeline *each = pipelines->list; each; each = each->next)
        if (!mc_config_pipeline(next, each->config->name))
            MC_TRY(add_change(changes, each, NULL, current, err));
    for (size_t i = 0; i < next->pipeline_count; i++) {
        const mc_pipeline_config *to = &next->pipelines[i];
        mc_running_pipeline *running = find_running(pipelines, to->name);
        if (!running || is_affected(running, to, current))
            MC_TRY(add_change(changes, running, to, current, err));
    }
    return MC_OK;
}

mc_status mc_pipeline_changes_prepare(mc_pipeline_changes *changes, mc_pipelines *pipelines,
                                      const mc_config *current, const mc_config *next,
                                      mc_error *err) {
    assert(!changes->list);
    mc_status status = list_changes(changes, pipelines, current, next, err);
    if (status)
        mc_pipeline_changes_abandon(changes);
    return status;
}

void mc_pipeline_changes_abandon(mc_pipeline_changes *changes) {
    for (change *each; (each = changes->list); free(each)) {
        changes->list = each->next;
        if (each->has_begun)
            mc_pipeline_abandon_handover(each->running->logic);
        mc_ends_destroy(&each->ends, 0);
    }
}

/* The removed come first, since the changed take no input while they wait. */
bool mc_pipeline_changes_drain(mc_pipeline_changes *changes, int64_t now_ms) {
    bool is_done = true;
    for (change *each = changes->list; each && !each->config; each = each->next) {
        mc_pipeline_drain(each->running->logic, false, now_ms);
        is_done &= mc_pipeline_is_drained(each->running->logic);
    }
    if (!is_done)
        return false;
    for (change *each = changes->list; each; each = each->next) {
        if (!each->config || !each->running)
            continue;
        mc_pipeline *logic = each->running->logic;
        if (!each->has_begun)
            mc_pipeline_begin_handover(logic, mc_ends_ports(each->ends),
                                       mc_ends_change_format(each->ends), now_ms);
        each->has_begun = true;
        is_done &= mc_pipeline_can_hand_over(logic);
    }
    return is_done;
}

static void apply(change *it, mc_pipelines *pipelines, mc_core *core) {
    mc_running_pipeline *running = it->running;
    mc_error err;
    if (!it->config) {
        mc_pipelines_remove(pipelines, running, 0);
    } else if (running) {
        mc_pipeline_hand_over(running->logic, it->config);
        mc_ends_take_over(it->ends, &running->ends);
        running->ends = it->ends;
        running->config = it->config;
    } else if (mc_pipelines_start(pipelines, it->config, &it->ends, core, &err)) {
        mc_log_error("reload: pipeline %s could not be started: %s", it->config->name, err.text);
        mc_ends_destroy(&it->ends, 0);
    }
}

void mc_pipeline_changes_commit(mc_pipeline_changes *changes, mc_pipelines *pipelines,
                                const mc_config *next, mc_core *core) {
    for (change *each; (each = changes->list); free(each)) {
        changes->list = each->next;
        apply(each, pipelines, core);
    }
    for (mc_running_pipeline *each = pipelines->list; each; each = each->next) {
        mc_pipeline_set_limits(each->logic, &next->limits);
        mc_ends_set_limits(each->ends, &next->limits);
    }
}
