#include "broker/pipeline/handover.h"

#include "broker/pipeline/internal.h"
#include "codec/base/log.h"

/* How long it may stand still. The second is for when waiting longer could save messages. */
enum { STILL_MS = 500, LEAVING_STILL_MS = 5000 };

void mc_pipeline_set_limits(mc_pipeline *pipeline, const mc_limits *limits) {
    pipeline->timeout_ms = limits->timeout_ms;
}

/* The port's place among the coming outputs, or -1. */
static int coming_index(const mc_pipeline *pipeline, const mc_output_port *port) {
    for (int i = 0; i < MC_MOST_PIPELINE_OUTPUTS; i++)
        if (pipeline->handover.ports.to[i] == port)
            return i;
    return -1;
}

static bool output_leaves(const mc_pipeline *pipeline, size_t index) {
    if (index == pipeline->config->to_count)
        return pipeline->ports.errors && pipeline->ports.errors != pipeline->handover.ports.errors;
    return coming_index(pipeline, pipeline->ports.to[index]) < 0;
}

static bool input_leaves(const mc_pipeline *pipeline) {
    return pipeline->ports.input && pipeline->ports.input != pipeline->handover.ports.input;
}

/* ---- Waiting ---- */

void mc_pipeline_begin_handover(mc_pipeline *pipeline, const mc_ports *ports, bool flushes_input,
                                int64_t now_ms) {
    assert(!pipeline->handover.is_on);
    pipeline->handover =
        (mc_pipeline_handover){.is_on = true, .ports = *ports, .held_from = MC_NEVER};
    pipeline->moved_ms = now_ms;
    if (input_leaves(pipeline))
        mc_pipeline_begin_input_drain(pipeline, now_ms);
    else if (flushes_input)
        mc_pipeline_close_input(pipeline);
    else
        pipeline->handover.held_from = pipeline->next;
}

void mc_pipeline_abandon_handover(mc_pipeline *pipeline) {
    pipeline->handover = (mc_pipeline_handover){0};
}

static bool is_any_running(const mc_pipeline *pipeline) {
    for (uint32_t stage = 0; stage < mc_pipeline_stage_count(pipeline); stage++)
        if (pipeline->progress[stage].running)
            return true;
    return false;
}

/* The number after the last message before `end` that is at this stage or later, and not through.
 */
static int64_t end_of_unfinished(mc_pipeline *pipeline, int64_t end, uint32_t stage) {
    for (; end > pipeline->first; end--) {
        const mc_pipeline_item *item = *mc_pipeline_slot(pipeline, end - 1);
        if (!mc_pipeline_item_is_through(item) && item->stage >= stage)
            break;
    }
    return end;
}

static void fail_unfinished(mc_pipeline *pipeline) {
    mc_error why;
    mc_error_set(&why, MC_TIMEOUT, "its workers were not up, and a reload changed its steps");
    for (int64_t number = pipeline->first; number < pipeline->handover.held_from; number++) {
        mc_pipeline_item *item = *mc_pipeline_slot(pipeline, number);
        if (mc_pipeline_item_is_through(item))
            continue;
        mc_pipeline_item_fail(item, &why);
        mc_pipeline_answer_if_through(item);
    }
}

static bool owes_leaving_outputs(mc_pipeline *pipeline) {
    size_t errors = pipeline->config->to_count;
    bool owes = output_leaves(pipeline, errors) && pipeline->dead_letters;
    for (size_t i = 0; i <= errors; i++)
        if (output_leaves(pipeline, i))
            owes |= mc_pipeline_is_delivering(pipeline, i) ||
                    pipeline->first < pipeline->handover.held_from;
    return owes;
}

static void finish_input(mc_pipeline *pipeline, bool gives_up) {
    const mc_input_port *input = pipeline->ports.input;
    if (input && !input->closing && !gives_up)
        mc_pipeline_advance_input_drain(pipeline);
    if (gives_up)
        mc_pipeline_close_input(pipeline);
    if (gives_up || !input || (input->closing && !input->ready))
        pipeline->handover.held_from = pipeline->next;
}

void mc_pipeline_advance_handover(mc_pipeline *pipeline) {
    enum { AFTER_FIRST_STEP = 2 };
    mc_pipeline_handover *handover = &pipeline->handover;
    bool owes = owes_leaving_outputs(pipeline), is_running = is_any_running(pipeline);
    int64_t still_ms = is_running ? 0 : pipeline->now_ms - pipeline->moved_ms;
    pipeline->blocked = true; /* it looks at the clock */
    if (handover->held_from == MC_NEVER)
        finish_input(pipeline, still_ms >= LEAVING_STILL_MS);
    if (handover->held_from == MC_NEVER)
        return;

    if (!handover->is_hurried && still_ms >= (owes ? LEAVING_STILL_MS : STILL_MS)) {
        handover->is_hurried = true;
        handover->held_from = end_of_unfinished(pipeline, handover->held_from, AFTER_FIRST_STEP);
    } else if (handover->is_hurried && still_ms > pipeline->timeout_ms) {
        fail_unfinished(pipeline);
    }
    handover->is_ready = !is_running && (!owes || handover->is_hurried) &&
                         end_of_unfinished(pipeline, handover->held_from, 0) <= pipeline->first;
}

bool mc_pipeline_can_hand_over(const mc_pipeline *pipeline) {
    return pipeline->handover.is_ready;
}

/* ---- The switch ---- */

/* Only the oldest message can have been written. It is written anew if no output stays; otherwise
 * it goes on to those that do. */
static void move_written(mc_pipeline *pipeline, mc_pipeline_item *item, size_t coming_count) {
    mc_msg *written = mc_arena_alloc(item->arena, coming_count, sizeof *written);
    uint32_t outputs = 0;
    bool any_stays = false, is_missed = false;
    for (size_t i = 0; i < pipeline->config->to_count; i++) {
        int index = written ? coming_index(pipeline, pipeline->ports.to[i]) : -1;
        bool is_owed = item->outputs >> i & 1;
        any_stays |= index >= 0;
        is_missed |= is_owed && index < 0;
        if (is_owed && index >= 0) {
            written[index] = mc_msg_take(&item->written[i]);
            outputs |= 1U << index;
        }
        mc_msg_clear(&item->written[i]);
    }
    item->written = any_stays ? written : NULL;
    item->outputs = outputs;
    item->dropped |= is_missed && any_stays;
}

static bool has_same_steps(const mc_pipeline_config *a, const mc_pipeline_config *b) {
    return mc_value_equal(a->steps, b->steps) &&
           (!a->root || strcmp(a->root->meshes->name, b->root->meshes->name) == 0);
}

/* A step that stays goes on watching its workers for a restart. */
static void reset_stages(mc_pipeline *pipeline, bool keeps_steps) {
    bool stops = pipeline->config->on_restart == MC_ON_RESTART_STOP;
    for (uint32_t stage = 0; stage < mc_pipeline_stage_count(pipeline); stage++) {
        mc_stage_progress *progress = &pipeline->progress[stage];
        if (!keeps_steps || !stops)
            *progress = (mc_stage_progress){.window = 1};
        progress->cursor = pipeline->first;
        progress->link.stops_on_restart = stops;
    }
    if (!keeps_steps || !stops)
        pipeline->stopped.code = MC_OK;
}

void mc_pipeline_hand_over(mc_pipeline *pipeline, const mc_pipeline_config *config) {
    const mc_pipeline_config *old = pipeline->config;
    uint32_t old_stages = mc_pipeline_stage_count(pipeline);
    assert(pipeline->handover.is_ready && !is_any_running(pipeline));
    if (pipeline->first < pipeline->next && (*mc_pipeline_slot(pipeline, pipeline->first))->written)
        move_written(pipeline, *mc_pipeline_slot(pipeline, pipeline->first), config->to_count);
    if (output_leaves(pipeline, old->to_count))
        mc_pipeline_clear_dead_letters(pipeline);

    pipeline->config = config;
    pipeline->ports = pipeline->handover.ports;
    pipeline->handover = (mc_pipeline_handover){0};
    memset(pipeline->flows, 0, sizeof pipeline->flows);
    reset_stages(pipeline, has_same_steps(old, config));
    for (int64_t number = pipeline->first; number < pipeline->next; number++) {
        mc_pipeline_item *item = *mc_pipeline_slot(pipeline, number);
        item->stage = item->stage == old_stages ? mc_pipeline_stage_count(pipeline) : 0;
    }
    if (pipeline->ports.input)
        pipeline->ports.input->closing = pipeline->stopped.code != MC_OK;
}
