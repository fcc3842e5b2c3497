/* One call of a plugin's handler, for one request or a batch, and the host functions that it may
 * use meanwhile. */
#include "actors/plugin/plugin.h"
#include "actors/runtime/collective_op.h"
#include "actors/runtime/device.h"
#include "actors/runtime/memory.h"
#include "actors/runtime/names.h"
#include "actors/tensor/tensor_op.h"
#include "codec/base/error.h"
#include "codec/protocol/worker_link.h"
#include "codec/value/public_value.h"

#include <stdarg.h>
#include <stdio.h>

typedef struct {
    mc_plugin_call public_call; /* what the plugin sees */
    mc_call *call;              /* the requests of a batch share it, and so the memory limit */
    mc_batch_member *member;
} context;

static mc_call *call_of(mc_plugin_call *public_call) {
    return ((context *)public_call)->call;
}

static bool has_gpu(const mc_call *call) {
    return call->runtime->backend->device != MC_DEVICE_CPU;
}

/* Changes the value's tensors in place. */
static mc_status move(mc_call *call, mc_value value, bool on_device, bool *must_wait,
                      mc_error *err) {
    if (value.kind == MC_TENSOR) {
        *must_wait |= !on_device && value.tensor->on_device;
        return (on_device ? mc_upload : mc_download)(call, value.tensor, err);
    }
    for (uint32_t i = 0; value.kind == MC_LIST && i < value.size; i++)
        MC_TRY(move(call, value.items[i], on_device, must_wait, err));
    for (uint32_t i = 0; value.kind == MC_MAP && i < value.size; i++)
        MC_TRY(move(call, value.pairs[i].value, on_device, must_wait, err));
    return MC_OK;
}

/* Gives the plugin a value, with its tensors in the memory that it works on. */
static mc_status export_value(mc_call *call, mc_value value, bool on_device, mc_any *out,
                              mc_error *err) {
    bool must_wait = false;
    if (has_gpu(call)) {
        value = mc_value_copy(call->arena, value); /* later steps may use the original */
        MC_TRY(mc_arena_check(call->arena, err));
        MC_TRY(move(call, value, on_device, &must_wait, err));
    }
    if (must_wait)
        MC_TRY(mc_backend_finish(call->runtime->backend, err));
    return mc_any_export(call->arena, value, has_gpu(call), out, err);
}

static mc_status look_up(mc_call *call, const char *name, mc_value *tensor, mc_error *err) {
    if (tensor->kind == MC_STR)
        MC_TRY(mc_names_resolve(call, tensor, err));
    return mc_as_kind(*tensor, name, MC_TENSOR, err);
}

/* ---- The host's table ---- */

__attribute__((format(printf, 3, 4))) static mc_status fail(mc_error *err, mc_status code,
                                                            const char *format, ...) {
    char text[sizeof err->text];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    return mc_fail(err, code, "%s", text);
}

static const char *dtype_name(mc_dtype dtype) {
    return (unsigned)dtype < MC_DTYPE_COUNT ? mc_dtype_name(dtype) : "unknown";
}

static mc_status give_array(mc_call *call, mc_value tensor, bool on_device, const mc_array **out,
                            mc_error *err) {
    mc_any any;
    MC_TRY(export_value(call, tensor, on_device, &any, err));
    *out = any.array;
    return MC_OK;
}

static mc_status new_array(mc_plugin_call *public_call, mc_dtype dtype, int32_t ndim,
                           const int64_t *shape, const mc_array **out, mc_error *err) {
    mc_call *call = call_of(public_call);
    mc_tensor tensor;
    if ((unsigned)dtype >= MC_DTYPE_COUNT || ndim < 0)
        return mc_fail(err, MC_BAD_ARGUMENT, "cannot make an array of dtype %d and ndim %d", dtype,
                       ndim);
    MC_TRY(mc_tensor_init(&tensor, dtype, ndim, shape, err));
    if (has_gpu(call) && !public_call->on_device)
        MC_TRY(mc_tensor_alloc(&tensor, call->arena, err));
    else
        MC_TRY(mc_allocate(call, &tensor, err));
    return give_array(call, mc_tensor_over(&tensor), public_call->on_device, out, err);
}

static mc_status fetch(mc_plugin_call *public_call, mc_any tensor, bool on_device,
                       const mc_array **out, mc_error *err) {
    mc_value value;
    MC_TRY(mc_any_import(call_of(public_call)->arena, tensor, &value, err));
    MC_TRY(look_up(call_of(public_call), "what is fetched", &value, err));
    return give_array(call_of(public_call), value, on_device, out, err);
}

static mc_status run(mc_plugin_call *public_call, const char *op, mc_any args, mc_any *result,
                     mc_error *err) {
    mc_call *call = call_of(public_call);
    mc_call step = *call;
    step.actor = mc_tensor_actor.name;
    step.op = op ? op : "";

    MC_TRY(mc_any_import(call->arena, args, &step.args, err));
    mc_status status = mc_call_run(&step, err);
    assert(step.device_bytes >= call->device_bytes);
    call->device_bytes = step.device_bytes;
    if (status)
        return mc_fail(err, status, "tensor.%.60s: %s", step.op, err->text);
    return result ? export_value(call, step.result, public_call->on_device, result, err) : MC_OK;
}

static mc_status check(mc_plugin_call *public_call, mc_error *err) {
    return mc_call_check(call_of(public_call), err);
}

static mc_status reply(mc_plugin_call *public_call, mc_any result, mc_error *err) {
    mc_value value;
    if (mc_any_import(call_of(public_call)->arena, result, &value, err))
        return mc_fail(err, err->code, "the plugin's result: %s", err->text);
    ((context *)public_call)->member->result = value;
    return MC_OK;
}

static void reject(mc_plugin_call *public_call, const mc_error *why) {
    mc_error *own = &((context *)public_call)->member->error;
    *own = why && why->code ? *why : (mc_error){.code = MC_FAILED};
    mc_plugin_outcome(own->code, own);
}

static mc_status copy_bytes(mc_arena *arena, mc_bytes *bytes, mc_error *err) {
    mc_bytes from = *bytes;
    MC_TRY(mc_arena_bytes(arena, from.size, bytes, err));
    if (from.size)
        memcpy(bytes->data, from.data, from.size);
    return MC_OK;
}

/* Gives the value's tensors host memory of their own, in place. */
static mc_status detach(mc_call *call, mc_value value, bool *must_wait, mc_error *err) {
    for (uint32_t i = 0; value.kind == MC_LIST && i < value.size; i++)
        MC_TRY(detach(call, value.items[i], must_wait, err));
    for (uint32_t i = 0; value.kind == MC_MAP && i < value.size; i++)
        MC_TRY(detach(call, value.pairs[i].value, must_wait, err));
    if (value.kind != MC_TENSOR)
        return MC_OK;
    if (has_gpu(call) && value.tensor->on_device)
        return move(call, value, false, must_wait, err);
    value.tensor->on_device = false;
    if (value.tensor->scaling)
        MC_TRY(copy_bytes(call->arena, &value.tensor->scales, err));
    return copy_bytes(call->arena, &value.tensor->data, err);
}

static mc_status send_partial(mc_call *call, const mc_op_spec *op, mc_any any, mc_error *err) {
    const mc_broker_calls *broker = call->runtime->broker;
    mc_value value;
    bool must_wait = false;
    if (mc_any_import(call->arena, any, &value, err))
        return mc_fail(err, err->code, "the plugin's partial result: %s", err->text);
    if (!(op->flags & MC_OP_EMITS))
        return mc_fail(err, MC_UNSUPPORTED, "op '%s' emits, and lacks the flag MC_OP_EMITS",
                       op->name);
    if (!broker || call->drops_result)
        return mc_call_check(call, err);
    MC_TRY(detach(call, value, &must_wait, err));
    if (must_wait)
        MC_TRY(mc_backend_finish(call->runtime->backend, err));
    return broker->emit(broker->interrupt.context, value, err);
}

/* Each value has an arena of its own, so that a stream of any length holds only one. */
static mc_status emit(mc_plugin_call *public_call, mc_any value, mc_error *err) {
    mc_call call = *call_of(public_call);
    call.arena = mc_arena_new();
    mc_status status = send_partial(&call, public_call->op, value, err);
    mc_arena_destroy(&call.arena);
    return status;
}

mc_plugin_host mc_plugin_host_for(const mc_runtime *runtime) {
    return (mc_plugin_host){.abi_version = MC_PLUGIN_ABI,
                            .struct_size = sizeof(mc_plugin_host),
                            .rank = runtime->rank,
                            .device = runtime->backend->device,
                            .stream = runtime->backend->stream,
                            .fail = fail,
                            .dtype_name = dtype_name,
                            .new_array = new_array,
                            .fetch = fetch,
                            .run = run,
                            .check = check,
                            .reply = reply,
                            .reject = reject,
                            .emit = emit};
}

/* ---- The call ---- */

/* The argument as the kind that the plugin declared, given what mc_op_bind read. */
static mc_status argument_value(mc_call *call, const mc_slot *slot, const mc_batch_member *member,
                                mc_value *out, mc_error *err) {
    const mc_param *param = slot->param;
    const void *field = mc_slot_in(slot, member->bound);
    if (param->type == MC_ARG_TENSOR) {
        *out = *(const mc_value *)field;
        return out->kind ? look_up(call, param->name, out, err) : MC_OK;
    }
    *out = mc_map_get(member->args, param->name);
    if (!out->kind)
        *out = param->fallback;
    if (out->kind && param->type == MC_ARG_INT)
        *out = mc_int(*(const int64_t *)field);
    if (out->kind && param->type == MC_ARG_NUMBER)
        *out = mc_real(*(const double *)field);
    return MC_OK;
}

static mc_status prepare(mc_call *call, const mc_plugin_op *row, mc_batch_member *member,
                         context *out, mc_error *err) {
    const mc_op *op = &row->op;
    uint32_t flags = row->spec->flags;
    *out = (context){.public_call = {.op = row->spec,
                                     .slice = call->slice,
                                     .cast_rank = call->cast_rank,
                                     .on_device = has_gpu(call) && flags & MC_OP_DEVICE},
                     .call = call,
                     .member = member};
    size_t count = mc_op_param_count(op) - 1;
    mc_value args = mc_map(call->arena, count), value;
    for (size_t i = 0; i < count; i++) {
        MC_TRY(argument_value(call, &op->params[i], member, &value, err));
        mc_map_add(&args, op->params[i].param->name, value);
    }
    MC_TRY(mc_arena_check(call->arena, err));
    mc_slice_coords(call->slice, call->cast_rank, out->public_call.coords);
    MC_TRY(export_value(call, args, out->public_call.on_device, &out->public_call.args, err));
    /* The requests whose rows it gets may each have another. */
    mc_value meta = flags & MC_OP_ROWWISE ? mc_nil() : member->meta;
    return mc_any_export(call->arena, meta, false, &out->public_call.meta, err);
}

mc_status mc_plugin_outcome(mc_status status, mc_error *err) {
    if (status == MC_OK)
        return MC_OK;
    err->text[sizeof err->text - 1] = '\0';
    status = (unsigned)status >= MC_STATUS_COUNT ? MC_FAILED : status;
    return mc_fail(err, status, "%s", *err->text ? err->text : "the plugin gave no cause");
}

static mc_status keep_out(mc_call *call, mc_batch_member *member, mc_error *err) {
    mc_value out = mc_map_get(member->args, "out");
    if (!out.kind)
        return MC_OK;
    MC_TRY(mc_as_kind(member->result, "with out, the result", MC_TENSOR, err));
    call->result = member->result;
    MC_TRY(mc_names_put_result(call, out.bytes, MC_UNTIL_RUN_ENDS, err));
    member->result = call->result;
    return MC_OK;
}

/* `calls` are the first members of contexts. Only a batch op is given more than one. */
static mc_status run_handler(const mc_plugin_op *row, mc_plugin_call *const *calls, size_t count,
                             mc_error *err) {
    const mc_plugin *plugin = row->plugin;
    assert(count == 1 || row->op.batch_max);
    *err->text = '\0';
    mc_status status =
        row->op.batch_max
            ? plugin->type.handle_batch(plugin->self, &plugin->host, calls, count, err)
            : plugin->type.handle(plugin->self, &plugin->host, calls[0], err);
    MC_TRY(mc_plugin_outcome(status, err));
    for (size_t i = 0; i < count; i++) {
        const context *with = (const context *)calls[i];
        mc_error *own = &with->member->error;
        if (!own->code)
            own->code = keep_out(with->call, with->member, own);
    }
    return MC_OK;
}

mc_status mc_plugin_handle(mc_call *call, const mc_op *op, void *args, mc_error *err) {
    const mc_plugin_op *row = (const mc_plugin_op *)op;
    mc_batch_member member = {.args = call->args, .meta = call->meta, .bound = args};
    context with;
    MC_TRY(prepare(call, row, &member, &with, err));
    MC_TRY(run_handler(row, &(mc_plugin_call *){&with.public_call}, 1, err));
    call->result = member.result;
    if (member.error.code)
        *err = member.error;
    return member.error.code;
}

mc_status mc_plugin_handle_batch(mc_call *call, const mc_op *op, mc_batch_member *members,
                                 size_t count, mc_error *err) {
    const mc_plugin_op *row = (const mc_plugin_op *)op;
    context *contexts = mc_arena_alloc(call->arena, count, sizeof *contexts);
    mc_plugin_call **calls = mc_arena_alloc(call->arena, count, sizeof(mc_plugin_call *));
    if (!contexts || !calls)
        return mc_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        mc_error *own = &members[i].error;
        if (!own->code)
            own->code = prepare(call, row, &members[i], &contexts[i], own);
    }
    /* One rank alone may lack a tensor that a request names. The others leave that request out too,
     * or their collectives would pair different requests. */
    if (op->collective)
        MC_TRY(mc_share_refusals(call, members, count, err));
    size_t sound = 0;
    for (size_t i = 0; i < count; i++)
        if (!members[i].error.code)
            calls[sound++] = &contexts[i].public_call;
    return sound ? run_handler(row, calls, sound, err) : MC_OK;
}
