/* A pipeline's life, its intake, and its clock.
 *
 * Of buffer_bytes, messages come in up to a half, their results may bring that to three quarters,
 * and the outputs share the rest. */
#include "broker/pipeline/internal.h"
#include "codec/base/log.h"

#include <stdlib.h>

enum { TURN_MESSAGES = 256, LONGEST_RETRY_MS = 50 };

mc_status mc_pipeline_new(const mc_pipeline_config *config, const mc_limits *limits,
                          const mc_ports *ports, mc_core *core, mc_pipeline **out, mc_error *err) {
    mc_pipeline *pipeline = calloc(1, sizeof *pipeline);
    *out = pipeline;
    if (!pipeline)
        return mc_fail_memory(err);
    pipeline->config = config;
    pipeline->timeout_ms = limits->timeout_ms;
    pipeline->core = core;
    pipeline->ports = *ports;
    pipeline->source = mc_core_add_pipeline(core, config->name, pipeline, &mc_pipeline_control);
    pipeline->progress = calloc(2 * MC_MOST_PIPELINE_STEPS + 1, sizeof *pipeline->progress);
    if (!pipeline->source || !pipeline->progress) {
        mc_pipeline_destroy(out);
        return mc_fail_memory(err);
    }
    for (uint32_t i = 0; i < mc_pipeline_stage_count(pipeline); i++)
        pipeline->progress[i] = (mc_stage_progress){
            .window = 1, .link.stops_on_restart = config->on_restart == MC_ON_RESTART_STOP};
    return MC_OK;
}

mc_pipeline_item *mc_pipeline_item_new(mc_pipeline *pipeline) {
    mc_arena *arena = mc_arena_new();
    mc_pipeline_item *item = arena ? mc_arena_alloc(arena, 1, sizeof *item) : NULL;
    if (!item) {
        mc_arena_destroy(&arena);
        return NULL;
    }
    item->pipeline = pipeline;
    item->arena = arena;
    return item;
}

void mc_pipeline_item_add(mc_pipeline_item *item, size_t data_bytes) {
    mc_pipeline *pipeline = item->pipeline;
    item->number = pipeline->next++;
    item->bytes = data_bytes + mc_arena_size(item->arena);
    *mc_pipeline_slot(pipeline, item->number) = item;
    pipeline->bytes += item->bytes;
    if (item->is_run) {
        pipeline->runs++;
        pipeline->run_bytes += item->bytes;
    }
    mc_pipeline_assert_balance(pipeline);
}

void mc_pipeline_item_fail(mc_pipeline_item *item, const mc_error *why) {
    static mc_error no_memory = {.code = MC_OUT_OF_MEMORY, .text = "out of host memory"};
    assert(!item->failure);
    item->failure = mc_arena_alloc(item->arena, 1, sizeof *why);
    if (item->failure)
        *item->failure = *why;
    else
        item->failure = &no_memory;
}

void mc_pipeline_remove_first(mc_pipeline *pipeline) {
    mc_pipeline_item *item = *mc_pipeline_slot(pipeline, pipeline->first);
    mc_arena *arena = item->arena;
    assert(pipeline->bytes >= item->bytes + item->result_bytes && !item->reply);
    if (item->is_run) {
        pipeline->runs--;
        pipeline->run_bytes -= item->bytes;
    }
    pipeline->first++;
    pipeline->bytes -= item->bytes + item->result_bytes;
    pipeline->moved_ms = pipeline->now_ms;
    for (size_t i = 0; item->written && i < pipeline->config->to_count; i++)
        mc_msg_clear(&item->written[i]);
    mc_msg_clear(&item->message.topic);
    mc_msg_clear(&item->message.frames);
    mc_arena_destroy(&item->result);
    mc_arena_destroy(&arena);
}

void mc_pipeline_destroy(mc_pipeline **pipeline_at) {
    mc_pipeline *pipeline = *pipeline_at;
    if (!pipeline)
        return;
    mc_pipeline_dismiss_clients(pipeline);
    mc_core_remove_pipeline(pipeline->core, &pipeline->source);
    if (pipeline->next)
        mc_log("pipeline %s ends: %lld in, %lld out, %lld errors, %lld dropped, %lld abandoned, "
               "%lld filtered",
               pipeline->config->name, (long long)pipeline->next, (long long)pipeline->out,
               (long long)pipeline->failed, (long long)pipeline->dropped,
               (long long)(pipeline->next - pipeline->first), (long long)pipeline->filtered);
    while (pipeline->first < pipeline->next)
        mc_pipeline_remove_first(pipeline);
    assert(pipeline->bytes == 0);
    mc_pipeline_clear_dead_letters(pipeline);
    if (pipeline->ports.input && pipeline->state != MC_PIPELINE_RUNNING)
        pipeline->ports.input->closing = true;
    mc_arena_destroy(&pipeline->preview_arena);
    free(pipeline->progress);
    free(pipeline);
    *pipeline_at = NULL;
}

/* Nothing is taken in before the workers are up, as `up` may yet fail. */
bool mc_pipeline_has_room(const mc_pipeline *pipeline) {
    mc_error err;
    int64_t count = pipeline->next - pipeline->first - pipeline->runs;
    size_t bytes = pipeline->bytes - pipeline->run_bytes;
    return pipeline->state != MC_PIPELINE_DRAINED &&
           mc_core_started(pipeline->core, &err) == MC_OK && count < MC_PIPELINE_MOST_MESSAGES &&
           (count == 0 || bytes < (size_t)pipeline->config->buffer_bytes / 2);
}

/* An input that is closing reads no more, so even a paused pipeline takes what it still gives. */
static bool may_take(const mc_pipeline *pipeline) {
    return mc_pipeline_held_from(pipeline) == MC_NEVER &&
           (!pipeline->is_paused || pipeline->ports.input->closing) &&
           mc_pipeline_has_room(pipeline);
}

static bool take_one(mc_pipeline *pipeline) {
    mc_input_port *input = pipeline->ports.input;
    mc_pipeline_item *item = mc_pipeline_item_new(pipeline);
    if (!item)
        return false;
    mc_arena *arena = item->arena;
    mc_stream_message *message = &item->message;
    mc_error err;
    mc_status status = input->ops->next(input, arena, message, &err);
    if (status == MC_OK && message->frames.count == 0) {
        mc_arena_destroy(&arena);
        return false;
    }
    if (status)
        mc_pipeline_item_fail(item, &err);
    if (message->is_meta_alone)
        item->stage = mc_pipeline_stage_count(pipeline);
    mc_pipeline_item_add(item, mc_msg_bytes(&message->topic) + mc_msg_bytes(&message->frames));
    return true;
}

static void take_in(mc_pipeline *pipeline, mc_input_port *input) {
    int64_t received = input->received;
    for (int i = 0; input->ready && i < TURN_MESSAGES && may_take(pipeline); i++)
        input->ready = take_one(pipeline);
    if (input->received != received || input->ready || !mc_pipeline_has_room(pipeline))
        pipeline->input_at_ms = pipeline->now_ms;
}

void mc_pipeline_close_input(mc_pipeline *pipeline) {
    mc_input_port *input = pipeline->ports.input;
    if (!input)
        return;
    input->closing = true;
    input->ready = true; /* its format may have kept some */
}

int64_t mc_pipeline_advance(mc_pipeline *pipeline, int64_t now_ms) {
    mc_input_port *input = pipeline->ports.input;
    pipeline->now_ms = now_ms;
    pipeline->blocked = false;
    pipeline->waits_for_consumer = false;
    mc_pipeline_deliver(pipeline);
    if (input)
        take_in(pipeline, input);
    if (pipeline->state != MC_PIPELINE_DRAINED)
        mc_pipeline_submit(pipeline);
    int64_t first = pipeline->first;
    mc_pipeline_deliver(pipeline);
    if (pipeline->state == MC_PIPELINE_DRAINING)
        mc_pipeline_advance_drain(pipeline);
    if (pipeline->handover.is_on)
        mc_pipeline_advance_handover(pipeline);
    if (input) {
        input->draining = pipeline->state != MC_PIPELINE_RUNNING || pipeline->handover.is_on;
        input->wanted = !input->closing && may_take(pipeline);
    }
    bool made_room = pipeline->first != first && pipeline->first != pipeline->next;
    if (made_room || (input && input->ready && may_take(pipeline)))
        return now_ms;
    int64_t wait_ms = 1 + (now_ms - pipeline->moved_ms) / 8; /* the longer stuck, the less often */
    return pipeline->blocked ? now_ms + mc_sooner(wait_ms, LONGEST_RETRY_MS) : MC_NEVER;
}
