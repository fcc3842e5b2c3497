#include "broker/core/dispatch/workload.h"
#include "broker/core/state.h"
#include "codec/base/text.h"
#include "codec/protocol/step.h"
#include "codec/value/coerce.h"

#include <stdio.h>

static mc_status fail_unknown(mc_status code, const char *noun, const char *name, mc_value known,
                              mc_error *err) {
    char names[400] = "";
    for (uint32_t i = 0; known.kind == MC_MAP && i < known.size; i++)
        if (known.pairs[i].key.kind == MC_STR)
            mc_text_list(names, sizeof names, known.pairs[i].key.bytes);
    return mc_fail(err, code, "unknown %s '%.60s' (known: %s%s)", noun, name,
                   code == MC_UNKNOWN_ACTOR ? "broker, " : "", names);
}

mc_status mc_find_op(mc_value actors, const char *actor, const char *op, mc_value *out,
                     mc_error *err) {
    mc_value ops = mc_map_get(actors, actor);
    if (ops.kind == MC_NIL)
        return fail_unknown(MC_UNKNOWN_ACTOR, "actor", actor, actors, err);
    *out = mc_map_get(ops, op);
    return out->kind ? MC_OK : fail_unknown(MC_UNKNOWN_OP, "op", op, ops, err);
}

mc_status mc_find_mesh(mc_core *core, const char *name, mc_mesh **out, mc_error *err) {
    for (*out = core->meshes; *out; *out = (*out)->next)
        if (!name || strcmp(name, (*out)->config->name) == 0)
            return MC_OK;
    char names[400] = "";
    for (size_t i = 0; i < core->config->mesh_count; i++)
        mc_text_list(names, sizeof names, core->config->meshes[i].name);
    return mc_fail(err, MC_UNKNOWN_MESH, "unknown mesh '%.60s' (known: %s)", name, names);
}

/* Notes the dimensions of a `?`, and leaves the choice to dispatch. */
static mc_status note_choices(void *context, const mc_slice *options, const mc_slice *each,
                              int32_t *option, mc_error *err) {
    (void)each, (void)err;
    mc_target *target = context;
    mc_choices *choices = &target->choices;
    target->chosen = true;
    *option = 0;
    for (int32_t dim = 0; dim < options->ndim; dim++) {
        if (options->sizes[dim] == 1)
            continue;
        assert(choices->ndim < MC_CHOICE_DIMS);
        choices->sizes[choices->ndim] = (int16_t)options->sizes[dim];
        choices->strides[choices->ndim++] = (int16_t)options->strides[dim];
        choices->count *= options->sizes[dim];
    }
    return MC_OK;
}

static void note_effects(mc_target *target, const char *actor, const char *op) {
    mc_value about = mc_map_get(mc_map_get(target->mesh->actors, actor), op);
    target->stateful |= mc_value_equal(mc_map_get(about, "stateful"), mc_bool(true));
    target->saves |= strcmp(op, "save") == 0;
}

/* A worker's hello is not trusted to be within the bounds. */
static mc_batch_rule read_batch_rule(mc_value batch, bool is_program) {
    int64_t max, wait_ms;
    mc_error ignored;
    if (batch.kind != MC_MAP ||
        mc_as_int(mc_map_get(batch, "max"), "max", 2, INT64_MAX, &max, &ignored))
        return (mc_batch_rule){0};
    if (mc_as_int(mc_map_get(batch, "wait_ms"), "wait_ms", 0, INT64_MAX, &wait_ms, &ignored))
        wait_ms = 0;
    return (mc_batch_rule){.max = (int32_t)mc_sooner(max, MC_BATCH_MOST_REQUESTS),
                           .is_program = is_program,
                           .wait_ms = mc_sooner(wait_ms, MC_BATCH_MOST_WAIT_MS),
                           .meta = is_program ? mc_map_get(batch, "meta") : mc_nil()};
}

/* A `run` has the effects of its steps. Gives the name of its program if the config has that. */
static const char *look_at_run(const mc_core *core, const mc_request_keys *keys, mc_target *out) {
    mc_arena *arena = core->request_arena;
    mc_value steps = mc_map_get(keys->args, "steps");
    mc_value program = mc_coerce_optional(arena, mc_map_get(keys->args, "program"), MC_STR);
    if (program.kind == MC_STR) {
        steps = mc_map_get(core->config->programs, program.bytes);
        out->batch = read_batch_rule(mc_map_get(core->config->batches, program.bytes), true);
    }
    for (uint32_t i = 0; steps.kind == MC_LIST && i < steps.size; i++) {
        mc_step step;
        mc_error left_to_the_worker;
        if (mc_step_read(arena, steps.items[i], &step, &left_to_the_worker) == MC_OK)
            note_effects(out, step.actor, step.op);
    }
    return program.kind == MC_STR && steps.kind ? program.bytes : NULL;
}

static mc_status fail_not_up(const mc_core *core, const mc_worker *worker, bool chosen,
                             mc_error *err) {
    mc_error room;
    const char *fault = mc_worker_fault(core, worker, &room);
    char loop[48] = "";
    if (fault == worker->life.fault && worker->life.losses >= MC_CRASH_LOOP)
        snprintf(loop, sizeof loop, "has failed %d times in a row, and last ", worker->life.losses);
    return mc_fail(err, MC_UNAVAILABLE, "rank %d of mesh %s is %s%s%s%s%s", worker->rank,
                   worker->mesh->config->name, mc_worker_state_name(worker),
                   chosen ? ", and '?' has no choice that is all up" : "", *fault ? "; it " : "",
                   loop, fault);
}

/* NULL if they are all up. */
static const mc_worker *first_not_up(const mc_mesh *mesh, const mc_slice *slice, int32_t offset) {
    for (int32_t i = 0, count = mc_slice_count(slice); i < count; i++) {
        const mc_worker *worker = mesh->workers[mc_slice_rank(slice, i) - slice->offset + offset];
        if (!mc_worker_is_available(worker))
            return worker;
    }
    return NULL;
}

bool mc_has_choice_up(const mc_mesh *mesh, const mc_slice *slice, const mc_choices *choices) {
    for (int32_t i = 0; i < choices->count; i++)
        if (!first_not_up(mesh, slice, mc_choice_offset(choices, i)))
            return true;
    return false;
}

mc_status mc_find_target(mc_core *core, const mc_request_keys *keys, mc_target *out,
                         mc_error *err) {
    mc_value op = mc_nil();
    mc_mesh *mesh;
    MC_TRY(mc_find_mesh(core, keys->mesh, &mesh, err));
    if (mesh->actors.kind)
        MC_TRY(mc_find_op(mesh->actors, keys->actor, keys->op, &op, err));
    *out = (mc_target){.mesh = mesh,
                       .choices = mc_one_choice(0),
                       .batch = read_batch_rule(mc_map_get(op, "batch"), false)};
    note_effects(out, keys->actor, keys->op);
    const char *program =
        mc_step_is_run(keys->actor, keys->op) ? look_at_run(core, keys, out) : NULL;
    if (mc_select(&mesh->config->shape, keys->select, &(mc_chooser){note_choices, out}, &out->slice,
                  err))
        return mc_fail(err, MC_BAD_SELECTION, "select '%.100s': %s", keys->select, err->text);
    out->choices.first = out->slice.offset;
    MC_TRY(mc_step_check_selection(keys->actor, keys->op, out->stateful, out->chosen, err));
    if (keys->retries && !out->chosen)
        return mc_fail(err, MC_BAD_REQUEST, "retries needs a selection with '?'");
    if (!mc_has_choice_up(mesh, &out->slice, &out->choices))
        return fail_not_up(core, first_not_up(mesh, &out->slice, out->slice.offset), out->chosen,
                           err);
    out->workload = mc_workload_find(mesh, keys->actor, keys->op, program);
    return out->workload ? MC_OK : mc_fail_memory(err);
}
