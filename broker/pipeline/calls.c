/* The request that takes an item through its stage.
 *
 * A compressed frame may grow 70-fold. So where a step can be a part of a `worker.run`, the frame
 * is decompressed in that same run, and never crosses the broker at its full size. */
#include "broker/pipeline/internal.h"
#include "codec/protocol/step.h"

#include <stdlib.h>

static mc_value with_argument(mc_arena *arena, mc_value call, const char *name, mc_value value) {
    return mc_map_with(arena, call, "args",
                       mc_map_with(arena, mc_map_get(call, "args"), name, value));
}

static mc_value decompress_call(const mc_stream_message *message, mc_arena *arena) {
    mc_value call = mc_map(arena, 3);
    mc_map_add(&call, "actor", mc_str(MC_STEP_DEFAULT_ACTOR));
    mc_map_add(&call, "op", mc_str("decompress"));
    mc_map_add(&call, "args", mc_map_with(arena, message->decompress, "x", message->x));
    return call;
}

/* It runs on the mesh of the next step that has one, or before the outputs, of the last. */
static mc_value decompress_request(const mc_pipeline_item *item, mc_arena *arena) {
    static const char *const shared_keys[] = {"mesh", "priority", "retries"};
    const mc_pipeline_config *config = item->pipeline->config;
    mc_value step = mc_nil(), request = decompress_call(&item->message, arena);
    for (uint32_t i = 0; i < config->steps.size && (!step.kind || i <= item->stage / 2); i++)
        if (!config->step_rules[i].filter)
            step = config->steps.items[i];
    for (size_t i = 0; i < MC_COUNT(shared_keys); i++)
        request = mc_map_with(arena, request, shared_keys[i], mc_map_get(step, shared_keys[i]));
    request = mc_map_with(arena, request, "mode", mc_str("first"));
    return mc_map_with(arena, request, "select", mc_str("?"));
}

static bool is_run(mc_value step) {
    return mc_step_is_run(mc_map_get(step, "actor").bytes, mc_map_get(step, "op").bytes);
}

/* The steps of a run may use `x` by name, and the run keeps its other inputs. */
static mc_value combined_request(const mc_pipeline_item *item, mc_value step, mc_value as_run,
                                 mc_arena *arena) {
    mc_value first = decompress_call(&item->message, arena), inputs = mc_nil();
    if (is_run(step)) {
        first = with_argument(arena, first, "out", mc_str("x"));
        inputs = mc_map_with(arena, mc_map_get(step, "args"), "program", mc_nil());
    }
    mc_value steps = mc_list(arena, (size_t)as_run.size + 1);
    mc_list_add(&steps, first);
    for (uint32_t i = 0; i < as_run.size; i++)
        mc_list_add(&steps, as_run.items[i]);
    step = mc_map_with(arena, step, "actor", mc_str("worker"));
    step = mc_map_with(arena, step, "op", mc_str("run"));
    return mc_map_with(arena, step, "args", mc_map_with(arena, inputs, "steps", steps));
}

mc_value mc_pipeline_request(const mc_pipeline_item *item, mc_arena *arena) {
    const mc_pipeline_config *config = item->pipeline->config;
    if (!mc_stage_is_step(item->stage))
        return decompress_request(item, arena);
    mc_value step = config->steps.items[item->stage / 2];
    mc_value as_run = config->step_rules[item->stage / 2].as_run;
    assert(!item->message.decompress.kind || as_run.kind);
    mc_value request = item->message.decompress.kind
                           ? combined_request(item, step, as_run, arena)
                           : with_argument(arena, step, "x", item->message.x);
    if (item->message.meta.kind)
        request = mc_map_with(arena, request, "meta", item->message.meta);
    return request;
}

/* What is wrong with the arguments is for the worker to say. */
size_t mc_pipeline_decompressed_bytes(const mc_pipeline_item *item) {
    mc_value args = item->message.decompress;
    int64_t shape[MC_TENSOR_DIMS];
    int32_t ndim;
    mc_dtype dtype;
    mc_tensor tensor;
    mc_error err;
    if (mc_as_dtype(mc_map_get(args, "dtype"), "dtype", &dtype, &err) ||
        mc_as_ints(mc_map_get(args, "shape"), "shape", MC_TENSOR_DIMS, shape, &ndim, &err) ||
        mc_tensor_init(&tensor, dtype, ndim, shape, &err))
        return 0;
    return tensor.data.size;
}

/* The worker numbers the steps of a combined run, which has one more than the user wrote. */
static void renumber_inner_step(mc_value step, mc_error *err) {
    static const char prefix[] = "step ";
    if (strncmp(err->text, prefix, strlen(prefix)) != 0)
        return;
    char *rest;
    long number = strtol(err->text + strlen(prefix), &rest, 10);
    if (strncmp(rest, ": ", 2) != 0)
        return;
    memmove(err->text, rest + 2, strlen(rest + 2) + 1);
    if (number > 1 && is_run(step))
        mc_error_prefix(err, "step %ld", number - 1);
}

void mc_pipeline_locate_error(const mc_pipeline_item *item, mc_error *err) {
    const mc_pipeline_config *config = item->pipeline->config;
    if (!mc_stage_is_step(item->stage)) {
        mc_error_prefix(err, "decompress");
        return;
    }
    if (item->message.decompress.kind && config->step_rules[item->stage / 2].as_run.kind)
        renumber_inner_step(config->steps.items[item->stage / 2], err);
    mc_error_prefix(err, "step %u", item->stage / 2 + 1);
}
