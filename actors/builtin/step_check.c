#include "actors/builtin/step_check.h"

#include "actors/builtin/row_check.h"
#include "actors/runtime/op.h"
#include "codec/base/text.h"
#include "codec/protocol/step.h"
#include "codec/value/coerce.h"

enum { MOST_STEPS = 4096 };

mc_status mc_find_run_steps(mc_value programs, const char *program, mc_value *steps,
                            mc_error *err) {
    bool has_program = program != NULL;
    bool has_steps = has_program ? !mc_is_zero_value(*steps, MC_LIST) : steps->kind != MC_NIL;
    if (has_program == has_steps)
        return mc_fail(err, MC_BAD_ARGUMENT, "worker.run needs exactly one of steps and program");
    if (has_program)
        MC_TRY(mc_program_find(programs, program, steps, err));
    if (steps->kind != MC_LIST || steps->size == 0 || steps->size > MOST_STEPS)
        return mc_fail(err, MC_BAD_ARGUMENT, "steps must be a list of 1 to %d", MOST_STEPS);
    return MC_OK;
}

static bool needs_other_ranks(const mc_op *op, mc_value args) {
    return op->collective || (!op->open && mc_map_get(args, "over").kind);
}

static mc_status check_run(mc_value args, const mc_step_context *context, mc_error *err) {
    if (context->in_run)
        return mc_fail(err, MC_BAD_ARGUMENT, "a step cannot be another worker.run");
    mc_value steps = mc_map_get(args, "steps");
    mc_value program = mc_map_get(args, "program");
    MC_TRY(mc_find_run_steps(context->programs, program.kind ? program.bytes : NULL, &steps, err));
    MC_TRY(mc_steps_put_inputs(context->arena, args, &steps, err));
    mc_step_context inside = *context;
    inside.pending = context->has_x ? MC_X_IS_PENDING : MC_NO_INPUT_IS_PENDING;
    return mc_check_run_steps(steps, &inside, err);
}

/* An argument that waits for an input is checked when the step runs. */
static mc_status bind_known(const mc_actor *actor, const mc_op *op, const mc_step_context *context,
                            mc_value *given, void **args, mc_error *err) {
    mc_op relaxed;
    bool is_partial;
    MC_TRY(mc_args_without_pending(context->arena, context->pending, op, given, &relaxed,
                                   &is_partial, err));
    mc_status status =
        mc_op_bind(actor, &relaxed, given, context->has_x, context->arena, args, err);
    if (status == MC_BAD_ARGUMENT && context->in_run)
        mc_args_blame_missing_input(op, *given, err);
    return status;
}

mc_status mc_check_step(mc_value step, const mc_step_context *context, mc_error *err) {
    mc_step call;
    const mc_actor *actor;
    const mc_op *op;
    void *args;
    MC_TRY(mc_step_read(context->arena, step, &call, err));
    MC_TRY(mc_op_find(&context->actors, call.actor, call.op, &actor, &op, err));
    MC_TRY(bind_known(actor, op, context, &call.args, &args, err));
    if (op->check && op->check(context->runtime, context->arena, args, err)) {
        mc_error_prefix(err, "%s", op->name);
        return err->code;
    }
    MC_TRY(mc_step_check_selection(call.actor, call.op, op->stateful, context->chosen, err));
    if (op->emits && context->has_next)
        return mc_fail(err, MC_BAD_ARGUMENT,
                       "%s.%s emits partial results, so it can only be the last step", call.actor,
                       call.op);
    if (context->in_init && needs_other_ranks(op, call.args))
        return mc_step_fail_collective_in_init(err);
    return mc_step_is_run(call.actor, call.op) ? check_run(call.args, context, err) : MC_OK;
}

mc_status mc_check_run_steps(mc_value steps, const mc_step_context *context, mc_error *err) {
    mc_step_context inside = *context;
    inside.in_run = true;
    inside.has_x = true;
    for (uint32_t i = 0; i < steps.size; i++) {
        inside.has_next = i + 1 < steps.size;
        if (mc_check_step(steps.items[i], &inside, err)) {
            mc_error_prefix(err, "step %u", i + 1);
            return err->code;
        }
    }
    return MC_OK;
}

mc_status mc_check_program(mc_value steps, bool is_batched, const mc_step_context *context,
                           uint32_t *fault, mc_error *err) {
    mc_step_context inside = *context;
    mc_tensor x = {.ndim = 1}; /* stands for the batch */
    mc_row_check rows = mc_row_check_start(context->arena, &context->actors, &x);
    for (uint32_t i = 0; i < steps.size; i++) {
        mc_step step;
        *fault = i;
        inside.has_next = i + 1 < steps.size;
        MC_TRY(mc_check_step(steps.items[i], &inside, err));
        MC_TRY(mc_step_read(context->arena, steps.items[i], &step, err));
        MC_TRY(mc_args_put_inputs(context->arena, MC_MAP_OF(mc_entry("x", mc_tensor_over(&x))),
                                  &step.args, err));
        if (is_batched && mc_row_check_step(&rows, &step, !inside.has_next, NULL, err))
            return mc_fail(err, err->code,
                           "step %u, %s.%s, cannot be batched: %s. Or drop the program's batch",
                           i + 1, step.actor, step.op, err->text);
    }
    return MC_OK;
}
