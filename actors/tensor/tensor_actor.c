/* The `tensor` actor: what happens around every op. */
#include "actors/runtime/names.h"
#include "actors/tensor/tensor_op.h"

/* Turns the op's tensor arguments into tensors that jobs can read. A number stays as it is. */
static mc_status resolve_arguments(mc_call *call, const mc_op *op, void *args, mc_error *err) {
    for (size_t i = 0; i < mc_op_param_count(op); i++) {
        const mc_param *param = op->params[i].param;
        if (param->type != MC_ARG_TENSOR && param->type != MC_ARG_OPERAND)
            continue;
        mc_value *argument = mc_slot_in(&op->params[i], args);
        if (!argument->kind || param->takes_bytes)
            continue;
        MC_TRY(mc_names_resolve(call, argument, err));
        double number;
        if (param->type != MC_ARG_OPERAND || mc_as_real(*argument, param->name, &number, err))
            MC_TRY(mc_as_kind(*argument, param->name, MC_TENSOR, err));
    }
    return MC_OK;
}

/* NULL if the op does not take that parameter. */
static const void *find_argument(const mc_op *op, void *args, const mc_param *param) {
    for (size_t i = 0; i < mc_op_param_count(op); i++)
        if (op->params[i].param == param)
            return mc_slot_in(&op->params[i], args);
    return NULL;
}

static size_t result_count(const mc_tensor_op *row) {
    size_t count = 1;
    while (count < MC_OP_RESULTS && row->results[count])
        count++;
    return count;
}

static mc_status compute(mc_call *call, const mc_tensor_op *row, const void *args,
                         mc_tensor *results, mc_error *err) {
    if (!row->shape_rule)
        return row->body(call, args, results, err);
    MC_TRY(row->shape_rule(args, results, err));
    bool all_empty = true;
    for (size_t i = 0; i < result_count(row); i++) {
        MC_TRY(mc_allocate(call, &results[i], err));
        all_empty &= results[i].data.size == 0;
    }
    return all_empty && !row->runs_when_empty ? MC_OK : row->body(call, args, results, err);
}

static void set_result(mc_call *call, const mc_tensor_op *row, const mc_tensor *results) {
    call->first_result = mc_tensor_value(call->arena, &results[0]);
    if (!row->results[0]) {
        call->result = call->first_result;
        return;
    }
    call->result = mc_map(call->arena, result_count(row));
    for (size_t i = 0; i < result_count(row); i++)
        mc_map_add(&call->result, row->results[i], mc_tensor_value(call->arena, &results[i]));
}

static mc_status handle(mc_call *call, const mc_op *op, void *args, mc_error *err) {
    const mc_tensor_op *row = (const mc_tensor_op *)op;
    assert((row->body != NULL) != (row->handler != NULL));
    MC_TRY(resolve_arguments(call, op, args, err));
    if (row->handler)
        return row->handler(call, args, err);

    mc_tensor results[MC_OP_RESULTS];
    MC_TRY(compute(call, row, args, results, err));
    const mc_dtype *dtype = find_argument(op, args, &mc_param_dtype);
    if (dtype)
        MC_TRY(mc_convert(call, &results[0], *dtype, err));
    set_result(call, row, results);
    const char *const *out = find_argument(op, args, &mc_param_out);
    return out && *out ? mc_names_put_result(call, *out, MC_UNTIL_RUN_ENDS, err) : MC_OK;
}

const mc_actor mc_tensor_actor = {
    .name = "tensor", .collectives = MC_COLLECTIVES_OWN, .ops = mc_tensor_ops, .handle = handle};
