#include "actors/actors.h"

#include "actors/builtin/builtin.h"
#include "actors/builtin/step_check.h"

static mc_value describe_param(mc_arena *arena, const mc_param *param) {
    static const char *const types[] = {
        [MC_ARG_TENSOR] = "tensor",
        [MC_ARG_OPERAND] = "tensor or number",
        [MC_ARG_ANY] = "any",
        [MC_ARG_LIST] = "list",
        [MC_ARG_MAP] = "map",
        [MC_ARG_INT] = "integer",
        [MC_ARG_NUMBER] = "number",
        [MC_ARG_FLAG] = "boolean",
        [MC_ARG_TEXT] = "string",
        [MC_ARG_NAME] = "name",
        [MC_ARG_CHOICE] = "string",
        [MC_ARG_DTYPE] = "dtype",
        [MC_ARG_BLOCK] = "[rows, columns]",
        [MC_ARG_INTS] = "list of integers",
        [MC_ARG_SPLIT] = "axis or {axis, over, multiple}",
    };
    mc_value map = mc_map(arena, 4);
    mc_map_add(&map, "type", mc_str(param->takes_bytes ? "bytes or tensor" : types[param->type]));
    mc_map_add(&map, "required", mc_bool(param->required));
    mc_map_add(&map, "default", param->fallback);
    mc_map_add(&map, "help", mc_str(param->help));
    return map;
}

static mc_value describe_op(mc_arena *arena, const mc_op *op) {
    mc_value args = mc_map(arena, MC_OP_PARAMS), map = mc_map(arena, 5);
    for (size_t i = 0; !op->described_args.kind && i < mc_op_param_count(op); i++)
        mc_map_add(&args, op->params[i].param->name, describe_param(arena, op->params[i].param));
    mc_map_add(&map, "help", mc_str(op->help));
    mc_map_add(&map, "stateful", mc_bool(op->stateful));
    mc_map_add(&map, "args", op->described_args.kind ? op->described_args : args);
    if (op->collective)
        mc_map_add(&map, "collective", mc_bool(true));
    if (op->batch_max) {
        mc_value batch = mc_map(arena, 2);
        mc_map_add(&batch, "max", mc_int(op->batch_max));
        mc_map_add(&batch, "wait_ms", mc_int(op->batch_wait_ms));
        mc_map_add(&map, "batch", batch);
    }
    return map;
}

mc_value mc_actors_describe_set(const mc_actor_set *actors, mc_arena *arena) {
    mc_value all = mc_nil();
    for (size_t i = 0; mc_actor_at(actors, i); i++) {
        const mc_actor *actor = mc_actor_at(actors, i);
        mc_value ops = mc_map(arena, mc_actor_op_count(actor));
        for (const mc_op *const *op = actor->ops; *op; op++)
            mc_map_add(&ops, (*op)->name, describe_op(arena, *op));
        all = mc_map_with(arena, all, actor->name, ops);
    }
    return all;
}

mc_value mc_actors_describe(mc_arena *arena) {
    mc_actor_set actors = mc_builtin_actors_with(NULL);
    return mc_actors_describe_set(&actors, arena);
}

bool mc_actors_gives_float8(const char *actor, const char *op) {
    mc_actor_set actors = mc_builtin_actors_with(NULL);
    const mc_actor *found;
    const mc_op *row;
    mc_error unknown;
    return mc_op_find(&actors, actor, op, &found, &row, &unknown) == MC_OK && row->gives_float8;
}

mc_status mc_actors_check_step(mc_actor *plugins, mc_value step, mc_step_place place,
                               mc_value programs, mc_error *err) {
    mc_step_context context = {.actors = mc_builtin_actors_with(plugins),
                               .programs = programs,
                               .arena = mc_arena_new(),
                               .in_run = place == MC_IN_PROGRAM,
                               .in_init = place == MC_IN_INIT,
                               .has_x = place != MC_IN_INIT,
                               .chosen = place == MC_IN_PIPELINE_ANYWHERE,
                               .pending = place == MC_IN_PROGRAM ? MC_ANY_INPUT_IS_PENDING
                                                                 : MC_NO_INPUT_IS_PENDING};
    if (!context.arena)
        return mc_fail_memory(err);
    mc_status status = mc_check_step(step, &context, err);
    mc_arena_destroy(&context.arena);
    return status;
}

mc_status mc_actors_check_program(mc_actor *plugins, mc_value steps, bool is_batched,
                                  uint32_t *fault, mc_error *err) {
    mc_step_context context = {.actors = mc_builtin_actors_with(plugins),
                               .arena = mc_arena_new(),
                               .in_run = true,
                               .has_x = true,
                               .pending = MC_ANY_INPUT_IS_PENDING};
    if (!context.arena)
        return mc_fail_memory(err);
    mc_status status = mc_check_program(steps, is_batched, &context, fault, err);
    mc_arena_destroy(&context.arena);
    return status;
}
