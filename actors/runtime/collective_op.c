#include "actors/runtime/collective_op.h"

#include "codec/protocol/worker_link.h"

#include <stdlib.h>

bool mc_collective_op_applies(const mc_call *call, const mc_actor *actor, const mc_op *op) {
    const mc_runtime *runtime = call->runtime;
    if (!op->collective || runtime->collective_op || mc_slice_count(call->slice) == 1)
        return false;
    switch (actor->collectives) {
    case MC_COLLECTIVES_ANY:
        return true;
    case MC_COLLECTIVES_OWN_IF_ALONE:
        return runtime->restarts_together;
    case MC_COLLECTIVES_OWN:
        return false;
    }
    abort();
}

static mc_value list_refusals(mc_arena *arena, const mc_batch_member *members, size_t count) {
    mc_value list = mc_list(arena, count);
    for (size_t i = 0; i < count; i++) {
        const mc_error *error = &members[i].error;
        mc_pair *pairs = error->code ? mc_arena_alloc(arena, 2, sizeof *pairs) : NULL;
        mc_list_add(&list, pairs ? mc_error_to_value(pairs, error->code, error->text) : mc_nil());
    }
    return list;
}

static mc_status take_refusals(const mc_call *call, mc_value lists, mc_batch_member *members,
                               size_t count, mc_error *err) {
    if (lists.kind != MC_LIST || lists.size != (uint32_t)mc_slice_count(call->slice))
        return mc_fail(err, MC_FAILED, "the broker's answer does not fit the group");
    for (uint32_t peer = 0; peer < lists.size; peer++) {
        mc_value errors = lists.items[peer];
        if (errors.kind != MC_LIST || errors.size != count)
            return mc_fail(err, MC_FAILED, "rank %d has another batch",
                           mc_slice_rank(call->slice, (int32_t)peer));
        for (size_t i = 0; i < count; i++)
            if (errors.items[i].kind && !members[i].error.code)
                mc_error_from_value(errors.items[i], &members[i].error);
    }
    return MC_OK;
}

/* `keys` are those of the exchange, besides its group and data. */
static mc_status meet(mc_call *call, mc_value keys, mc_batch_member *members, size_t count,
                      mc_error *err) {
    const mc_broker_calls *broker = call->runtime->broker;
    mc_arena *arena = call->arena;
    mc_slice group;
    mc_value answer;
    MC_TRY(mc_slice_group(call->slice, call->runtime->rank, "*", &group, err));
    keys = mc_map_with(arena, keys, "group", mc_slice_value(arena, &group));
    keys = mc_map_with(arena, keys, "data", list_refusals(arena, members, count));
    MC_TRY(broker->exchange(broker->interrupt.context, arena, keys, &answer, err));
    return take_refusals(call, mc_map_get(answer, "data"), members, count, err);
}

mc_status mc_share_refusals(mc_call *call, mc_batch_member *members, size_t count, mc_error *err) {
    return mc_slice_count(call->slice) == 1 ? MC_OK : meet(call, mc_nil(), members, count, err);
}

/* Its place among the ops that are known to use exchanges, or else a free one; or NULL. */
static const mc_op **place_of(mc_runtime *runtime, const mc_op *op) {
    for (size_t i = 0; i < MC_COUNT(runtime->exchanging_ops); i++)
        if (!runtime->exchanging_ops[i] || runtime->exchanging_ops[i] == op)
            return &runtime->exchanging_ops[i];
    return NULL;
}

mc_status mc_collective_op_enter_handler(mc_call *call, const mc_op *op, mc_batch_member *members,
                                         size_t count, mc_error *err) {
    mc_runtime *runtime = call->runtime;
    const mc_op **known = place_of(runtime, op);
    mc_value keys = MC_MAP_OF(mc_entry("enter", mc_bool(true)),
                              mc_entry("uses_exchanges", mc_bool(known && *known)));
    MC_TRY(meet(call, keys, members, count, err));
    runtime->collective_op = op;
    runtime->has_exchanged = known && *known;
    return MC_OK;
}

mc_status mc_collective_op_leave_handler(mc_call *call, const mc_op *op, mc_status status,
                                         mc_error *err) {
    mc_runtime *runtime = call->runtime;
    const mc_op **known = place_of(runtime, op);
    assert(runtime->collective_op == op);
    runtime->collective_op = NULL;
    if (known && runtime->has_exchanged)
        *known = op;
    return status ? status : runtime->broker->leave(runtime->broker->interrupt.context, err);
}
