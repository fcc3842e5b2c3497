/* Messages on their way through the stages. */
#include "broker/pipeline/internal.h"
#include "codec/base/log.h"
#include "codec/expression/condition.h"
#include "codec/protocol/worker_link.h"

enum { WIDEST_WINDOW = 256 };

static mc_status submit(mc_pipeline *pipeline, mc_pipeline_item *item, mc_error *err) {
    mc_stage_progress *progress = &pipeline->progress[item->stage];
    mc_arena *arena = mc_arena_new();
    if (!arena)
        return mc_fail_memory(err);
    mc_value request =
        mc_map_with(arena, mc_pipeline_request(item, arena), "id", mc_int(item->number));
    mc_status status = mc_arena_check(arena, err);
    if (status == MC_OK)
        status = mc_core_from_pipeline(pipeline->core, pipeline->source, arena, request,
                                       &progress->link, pipeline->now_ms, err);
    mc_arena_destroy(&arena);
    return status;
}

static void count_result_bytes(mc_pipeline *pipeline, mc_pipeline_item *item, size_t reserved) {
    assert(pipeline->bytes >= item->result_bytes);
    pipeline->bytes -= item->result_bytes;
    item->result_bytes = item->x_bytes + item->meta_bytes + reserved;
    pipeline->bytes += item->result_bytes;
}

static void fail_stage(mc_pipeline_item *item, mc_error *why) {
    mc_pipeline_locate_error(item, why);
    mc_pipeline_item_fail(item, why);
}

/* A tap sees a message once it has passed an even stage, and so never a compressed one. */
static void pass_stage(mc_pipeline_item *item) {
    if (item->pipeline->taps && !mc_stage_is_step(item->stage))
        mc_pipeline_answer_taps(item, item->stage / 2);
    item->stage++;
    if (item->pipeline->config->preview && item->stage == mc_pipeline_stage_count(item->pipeline))
        mc_pipeline_keep_preview(item);
}

static void stop(mc_pipeline *pipeline, const mc_error *why) {
    if (pipeline->stopped.code)
        return;
    pipeline->stopped = *why;
    mc_pipeline_close_input(pipeline);
    mc_log_error("pipeline %s has stopped: %s (`meshcast resume %s` starts it anew, and "
                 "`on_restart: continue` would go on)",
                 pipeline->config->name, why->text, pipeline->config->name);
}

/* Results take room too, so each request reserves some. The first message always goes on. */
static bool has_room(const mc_pipeline *pipeline, const mc_stage_progress *progress,
                     size_t result_bytes) {
    return (progress->running < progress->window ||
            progress->running < progress->link.concurrency) &&
           (progress->cursor == pipeline->first || pipeline->handover.is_hurried ||
            pipeline->bytes + result_bytes <= (size_t)pipeline->config->buffer_bytes / 4 * 3);
}

/* False if the message has to wait. */
static bool start_call(mc_pipeline *pipeline, mc_pipeline_item *item) {
    mc_stage_progress *progress = &pipeline->progress[item->stage];
    size_t result_bytes = mc_stage_is_step(item->stage) ? progress->result_bytes
                                                        : mc_pipeline_decompressed_bytes(item);
    mc_error err;
    if (!has_room(pipeline, progress, result_bytes))
        return false;
    mc_status status = submit(pipeline, item, &err);
    /* A broker that drains starts no worker, so then there is nothing to wait for. */
    if (status == MC_OVERLOADED ||
        (status == MC_UNAVAILABLE && pipeline->state == MC_PIPELINE_RUNNING)) {
        pipeline->blocked = true;
        return false;
    }
    if (status) {
        fail_stage(item, &err);
        if (status == MC_WORKER_LOST)
            stop(pipeline, &err);
        return true;
    }

    item->started_ms = pipeline->now_ms;
    item->running = true;
    progress->running++;
    count_result_bytes(pipeline, item, result_bytes);
    return true;
}

/* Whether what follows this even stage needs `x` decompressed by a request of its own. */
static bool must_decompress(const mc_pipeline *pipeline, const mc_pipeline_item *item) {
    const mc_pipeline_config *config = pipeline->config;
    uint32_t steps_done = item->stage / 2;
    if (!item->message.decompress.kind)
        return false;
    if (mc_pipeline_is_tapped(pipeline, steps_done))
        return true;
    if (steps_done == config->steps.size)
        return config->to_count > 0;
    return !config->step_rules[steps_done].filter && !config->step_rules[steps_done].as_run.kind;
}

static void apply_filter(mc_pipeline_item *item, const mc_expression *filter) {
    bool holds;
    mc_error err;
    if (mc_condition_test(filter, item->message.meta, &holds, &err)) {
        mc_error_prefix(&err, "filter");
        fail_stage(item, &err);
    } else if (holds) {
        pass_stage(item);
    } else {
        item->is_filtered = true;
    }
}

/* False if the message has to wait. */
static bool enter_stage(mc_pipeline *pipeline, mc_pipeline_item *item) {
    assert(!item->running);
    bool is_step = mc_stage_is_step(item->stage);
    const mc_expression *filter =
        is_step ? pipeline->config->step_rules[item->stage / 2].filter : NULL;
    if (filter)
        apply_filter(item, filter);
    else if (!is_step && !must_decompress(pipeline, item))
        pass_stage(item);
    else if (!start_call(pipeline, item))
        return false;
    mc_pipeline_answer_if_through(item);
    return true;
}

/* Every step sees the messages in their order, which a stateful one needs. */
void mc_pipeline_submit(mc_pipeline *pipeline) {
    int64_t end = mc_sooner(pipeline->next, mc_pipeline_held_from(pipeline));
    for (uint32_t stage = 0; stage < mc_pipeline_stage_count(pipeline); stage++) {
        mc_stage_progress *progress = &pipeline->progress[stage];
        if (progress->cursor < pipeline->first)
            progress->cursor = pipeline->first;
        for (; progress->cursor < end; progress->cursor++) {
            mc_pipeline_item *item = *mc_pipeline_slot(pipeline, progress->cursor);
            if (mc_pipeline_item_is_through(item))
                continue;
            assert(item->stage <= stage);
            if (item->stage < stage || !enter_stage(pipeline, item))
                break;
        }
    }
}

/* Other requests may have to wait behind a step's, so a slow step gets few at a time. It still gets
 * as many as can run at once: see has_room. */
static void adjust_window(const mc_pipeline *pipeline, const mc_pipeline_item *item,
                          mc_stage_progress *progress) {
    mc_value own = mc_nil();
    if (mc_stage_is_step(item->stage))
        own = mc_map_get(pipeline->config->steps.items[item->stage / 2], "timeout_ms");
    int64_t timeout_ms = own.kind == MC_INT ? own.integer : pipeline->timeout_ms;
    bool was_slow = pipeline->now_ms - item->started_ms > timeout_ms / 8;
    if (was_slow && progress->window > 1)
        progress->window--;
    if (!was_slow && progress->window < WIDEST_WINDOW)
        progress->window++;
}

static mc_status read_reply(mc_pipeline_item *item, mc_msg *msg, mc_arena **arena, mc_error *err) {
    mc_value reply;
    if (!*arena || msg->count == 0)
        return mc_fail_memory(err);
    MC_TRY(mc_decode_next(*arena, mc_msg_frames(msg), msg->count, &(size_t){0}, &reply, err));
    mc_value error = mc_map_get(reply, "error");
    if (error.kind) {
        item->failure_detail = mc_error_detail_copy(item->arena, mc_error_detail_of(error));
        item->meta_bytes += item->failure_detail ? strlen(item->failure_detail) : 0;
        return mc_error_from_value(error, err);
    }
    item->pipeline->progress[item->stage].result_bytes =
        mc_value_bytes(reply) + mc_arena_size(*arena);
    return mc_pipeline_take_result(item, mc_map_get(reply, "result"), arena, err);
}

static void take_reply(mc_pipeline_item *item, mc_msg *msg) {
    mc_arena *arena = mc_arena_new();
    mc_error err;
    if (read_reply(item, msg, &arena, &err))
        fail_stage(item, &err);
    else
        pass_stage(item);
    mc_arena_destroy(&arena);
}

void mc_pipeline_reply(mc_pipeline *pipeline, mc_msg *msg, int64_t number, int64_t now_ms) {
    mc_pipeline_item *item = *mc_pipeline_slot(pipeline, number);
    mc_stage_progress *progress = &pipeline->progress[item->stage];
    pipeline->now_ms = now_ms;
    pipeline->moved_ms = now_ms;

    assert(item->running && progress->running > 0);
    item->running = false;
    progress->running--;
    if (!item->failure) { /* as a run has whose client no longer waits */
        adjust_window(pipeline, item, progress);
        take_reply(item, msg);
    }
    count_result_bytes(pipeline, item, 0);
    mc_pipeline_answer_if_through(item);
    mc_msg_clear(msg);
}
