#include "actors/runtime/call.h"

#include "actors/runtime/collective_op.h"
#include "actors/runtime/memory.h"
#include "actors/runtime/nccl_groups.h"
#include "actors/runtime/op.h"
#include "codec/protocol/step.h"
#include "codec/protocol/worker_link.h"
#include "transport/shm/shm_boards.h"

/* Call ids start anew with a new broker, so no board outlasts a welcome. */
static void configure_boards(mc_boards *boards, mc_value welcome) {
    mc_value limit = mc_map_get(welcome, "message_bytes");
    mc_boards_clear(&boards->cached);
    boards->are_offered = mc_value_equal(mc_map_get(welcome, "boards"), mc_bool(true));
    boards->most_bytes = limit.kind == MC_INT ? (size_t)limit.integer : 0;
}

mc_status mc_runtime_configure(mc_runtime *runtime, mc_value welcome, mc_error *err) {
    mc_arena *settings = mc_arena_new();
    mc_value copy = settings ? mc_value_copy(settings, welcome) : mc_nil();
    if (!settings || mc_arena_check(settings, err)) {
        mc_arena_destroy(&settings);
        return mc_fail_memory(err);
    }
    mc_value data_dir = mc_map_get(copy, "data_dir"), limit = mc_map_get(copy, "memory_bytes");
    mc_arena_destroy(&runtime->settings);
    runtime->settings = settings;
    runtime->data_dir = data_dir.kind == MC_STR ? data_dir.bytes : NULL;
    runtime->read_dirs = mc_map_get(copy, "read_dirs");
    runtime->restarts_together = mc_value_equal(mc_map_get(copy, "together"), mc_bool(true));
    runtime->programs = mc_map_get(copy, "programs");
    runtime->backend->settings.wgmma = mc_value_is(mc_map_get(copy, "matmul"), "wgmma");
    runtime->backend->settings.data_dir = runtime->data_dir;
    runtime->memory_bytes = limit.kind == MC_INT ? limit.integer : 0;
    configure_boards(&runtime->boards, copy);
    return MC_OK;
}

void mc_runtime_clear(mc_runtime *runtime) {
    mc_nccl_groups_clear(runtime);
    mc_boards_clear(&runtime->boards.cached);
    mc_store_clear(&runtime->resident);
    mc_expression_cache_clear(&runtime->expressions);
    if (runtime->backend)
        runtime->backend->settings.data_dir = NULL;
    mc_arena_destroy(&runtime->settings);
}

mc_status mc_call_check(const mc_call *call, mc_error *err) {
    const mc_broker_calls *broker = call->runtime->broker;
    return broker ? broker->interrupt.check(broker->interrupt.context, err) : MC_OK;
}

/* In a step, an omitted `x` is the last result. */
static mc_status imply_x(const mc_scope *scope, const mc_op *op, void *args, mc_error *err) {
    for (size_t i = 0; i < mc_op_param_count(op); i++) {
        const mc_slot *slot = &op->params[i];
        if (!mc_param_can_be_implied(slot->param))
            continue;
        mc_value *x = mc_slot_in(slot, args);
        if (!x->kind)
            *x = scope->previous;
        if (!x->kind && slot->param->required)
            return mc_fail(err, MC_BAD_ARGUMENT,
                           "x is omitted, and no tensor comes before this step");
    }
    return MC_OK;
}

mc_status mc_call_run(mc_call *call, mc_error *err) {
    const mc_actor *actor;
    const mc_op *op;
    void *args;
    call->result = mc_nil();
    call->first_result = mc_nil();
    call->result_is_stored = false;
    call->error_detail = NULL;
    const mc_actor_set *actors = call->actors ? call->actors : &call->runtime->actors;
    MC_TRY(mc_op_find(actors, call->actor, call->op, &actor, &op, err));
    MC_TRY(mc_op_bind(actor, op, &call->args, call->scope != NULL, call->arena, &args, err));
    if (call->scope)
        MC_TRY(imply_x(call->scope, op, args, err));
    bool is_guarded = mc_collective_op_applies(call, actor, op);
    if (is_guarded)
        MC_TRY(mc_collective_op_enter_handler(call, op, NULL, 0, err));
    mc_status status = actor->handle(call, op, args, err);
    MC_TRY(is_guarded ? mc_collective_op_leave_handler(call, op, status, err) : status);
    return mc_arena_check(call->arena, err);
}

static mc_status set_batch_result(mc_call *call, const mc_batch_member *members, size_t count,
                                  mc_error *err) {
    mc_value results = mc_list(call->arena, count), errors = mc_list(call->arena, count);
    bool has_error = false;
    for (size_t i = 0; i < count; i++) {
        const mc_error *error = &members[i].error;
        const char *detail = members[i].error_detail;
        mc_pair *pairs = error->code ? mc_arena_alloc(call->arena, 3, sizeof *pairs) : NULL;
        mc_list_add(&results, error->code || call->drops_result ? mc_nil() : members[i].result);
        mc_list_add(&errors, pairs ? mc_error_with_detail(pairs, error->code, error->text, detail)
                                   : mc_nil());
        has_error |= error->code != MC_OK;
    }
    call->result = mc_map(call->arena, 2);
    mc_map_add(&call->result, "results", results);
    if (has_error)
        mc_map_add(&call->result, "errors", errors);
    return mc_arena_check(call->arena, err);
}

mc_status mc_call_run_batch(mc_call *call, mc_value batch, mc_error *err) {
    const mc_actor *actor;
    const mc_op *op;
    if (batch.kind != MC_LIST || batch.size == 0 || batch.size > MC_BATCH_MOST_REQUESTS)
        return mc_fail(err, MC_BAD_REQUEST, "a batch is a list of 1 to %d requests",
                       MC_BATCH_MOST_REQUESTS);
    MC_TRY(mc_op_find(&call->runtime->actors, call->actor, call->op, &actor, &op, err));
    if (!op->batch_max && !mc_step_is_run(actor->name, op->name))
        return mc_fail(err, MC_UNSUPPORTED, "%s.%s takes no batches", actor->name, op->name);
    if (op->batch_max && batch.size > op->batch_max)
        return mc_fail(err, MC_TOO_LARGE, "%s.%s takes batches of at most %d, not %u", actor->name,
                       op->name, (int)op->batch_max, batch.size);
    mc_batch_member *members = mc_arena_alloc(call->arena, batch.size, sizeof *members);
    if (!members)
        return mc_fail_memory(err);
    for (uint32_t i = 0; i < batch.size; i++) {
        mc_batch_member *member = &members[i];
        member->args = mc_map_get(batch.items[i], "args");
        member->meta = mc_map_get(batch.items[i], "meta");
        /* Binding may leave an error behind, and then succeed by coercing. */
        member->error.code = mc_op_bind(actor, op, &member->args, false, call->arena,
                                        &member->bound, &member->error);
    }
    assert(actor->handle_batch);
    bool is_guarded = mc_collective_op_applies(call, actor, op);
    if (is_guarded)
        MC_TRY(mc_collective_op_enter_handler(call, op, members, batch.size, err));
    mc_status status = actor->handle_batch(call, op, members, batch.size, err);
    MC_TRY(is_guarded ? mc_collective_op_leave_handler(call, op, status, err) : status);
    return set_batch_result(call, members, batch.size, err);
}

static mc_status fetch(mc_call *call, mc_value value, mc_error *err) {
    if (value.kind == MC_TENSOR)
        return mc_download(call, value.tensor, err);
    for (uint32_t i = 0; value.kind == MC_LIST && i < value.size; i++)
        MC_TRY(fetch(call, value.items[i], err));
    for (uint32_t i = 0; value.kind == MC_MAP && i < value.size; i++)
        MC_TRY(fetch(call, value.pairs[i].value, err));
    return MC_OK;
}

mc_status mc_call_fetch_result(mc_call *call, mc_error *err) {
    return fetch(call, call->result, err);
}
