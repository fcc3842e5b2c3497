/* Messages on their way through the steps. */
#include "broker/pipeline/internal.h"
#include "codec/base/log.h"
#include "codec/protocol/worker_link.h"

enum { WIDEST_WINDOW = 256 };

static mc_status submit(mc_pipeline *pipeline, int64_t number, mc_pipeline_item *item,
                        mc_error *err) {
    mc_value request = pipeline->config->steps.items[item->step];
    mc_step_progress *progress = &pipeline->progress[item->step];
    mc_arena *arena = mc_arena_new();
    if (!arena)
        return mc_fail_memory(err);
    request = mc_map_with(arena, request, "args",
                          mc_map_with(arena, mc_map_get(request, "args"), "x", item->message.x));
    request = mc_map_with(arena, request, "id", mc_int(number));
    if (item->message.meta.kind)
        request = mc_map_with(arena, request, "meta", item->message.meta);
    mc_status status = mc_arena_check(arena, err);
    if (status == MC_OK)
        status = mc_core_from_pipeline(pipeline->core, pipeline->source, arena, request,
                                       &progress->link, pipeline->now_ms, err);
    mc_arena_destroy(&arena);
    return status;
}

static void set_result_bytes(mc_pipeline *pipeline, mc_pipeline_item *item, size_t bytes) {
    assert(pipeline->bytes >= item->result_bytes);
    pipeline->bytes -= item->result_bytes;
    pipeline->bytes += bytes;
    item->result_bytes = bytes;
}

static void fail_step(mc_pipeline_item *item, mc_error *why) {
    mc_error_prefix(why, "step %u", item->step + 1);
    mc_pipeline_item_fail(item, why);
}

static void stop(mc_pipeline *pipeline, const mc_error *why) {
    if (pipeline->stopped.code)
        return;
    pipeline->stopped = *why;
    mc_pipeline_close_input(pipeline);
    mc_log_error("pipeline %s has stopped: %s (`on_restart: continue` would go on)",
                 pipeline->config->name, why->text);
}

/* Results take room too, so each request reserves some. The first message always goes on. */
static bool has_room(const mc_pipeline *pipeline, const mc_step_progress *progress) {
    return (progress->running < progress->window ||
            progress->running < progress->link.concurrency) &&
           (progress->cursor == pipeline->first ||
            pipeline->bytes + progress->result_bytes <=
                (size_t)pipeline->config->buffer_bytes / 4 * 3);
}

/* False if the message has to wait. */
static bool enter_step(mc_pipeline *pipeline, mc_step_progress *progress, mc_pipeline_item *item) {
    mc_error err;
    assert(!item->running && progress == &pipeline->progress[item->step]);
    if (!has_room(pipeline, progress))
        return false;
    mc_status status = submit(pipeline, progress->cursor, item, &err);
    /* A broker that drains starts no worker, so then there is nothing to wait for. */
    if (status == MC_OVERLOADED ||
        (status == MC_UNAVAILABLE && pipeline->state == MC_PIPELINE_RUNNING)) {
        pipeline->blocked = true;
        return false;
    }
    if (status) {
        fail_step(item, &err);
        if (status == MC_WORKER_LOST)
            stop(pipeline, &err);
        return true;
    }

    item->started_ms = pipeline->now_ms;
    item->running = true;
    progress->running++;
    set_result_bytes(pipeline, item, item->result_bytes + progress->result_bytes);
    return true;
}

/* Every step sees the messages in their order, which a stateful one needs. */
void mc_pipeline_submit(mc_pipeline *pipeline) {
    for (uint32_t step = 0; step < pipeline->config->steps.size; step++) {
        mc_step_progress *progress = &pipeline->progress[step];
        if (progress->cursor < pipeline->first)
            progress->cursor = pipeline->first;
        for (; progress->cursor < pipeline->next; progress->cursor++) {
            mc_pipeline_item *item = *mc_pipeline_slot(pipeline, progress->cursor);
            if (!item->failure && (item->step < step || !enter_step(pipeline, progress, item)))
                break;
        }
    }
}

/* Other requests may have to wait behind a step's, so a slow step gets few at a time. It still gets
 * as many as can run at once: see has_room. */
static void adjust_window(const mc_pipeline *pipeline, const mc_pipeline_item *item,
                          mc_step_progress *progress) {
    mc_value own = mc_map_get(pipeline->config->steps.items[item->step], "timeout_ms");
    int64_t timeout_ms = own.kind == MC_INT ? own.integer : pipeline->timeout_ms;
    bool was_slow = pipeline->now_ms - item->started_ms > timeout_ms / 8;
    if (was_slow && progress->window > 1)
        progress->window--;
    if (!was_slow && progress->window < WIDEST_WINDOW)
        progress->window++;
}

static void take_result(mc_pipeline *pipeline, mc_pipeline_item *item, mc_value reply,
                        mc_arena **arena) {
    mc_step_progress *progress = &pipeline->progress[item->step];
    item->message.x = mc_map_get(reply, "result");
    mc_arena_destroy(&item->result);
    item->result = *arena;
    *arena = NULL;
    progress->result_bytes = mc_value_bytes(reply) + mc_arena_size(item->result);
    set_result_bytes(pipeline, item, progress->result_bytes);
    item->step++;
}

static void take_detail(mc_pipeline *pipeline, mc_pipeline_item *item, mc_value error) {
    item->failure_detail = mc_error_detail_copy(item->arena, mc_error_detail_of(error));
    if (item->failure_detail)
        set_result_bytes(pipeline, item, item->result_bytes + strlen(item->failure_detail));
}

void mc_pipeline_reply(mc_pipeline *pipeline, mc_msg *msg, int64_t number, int64_t now_ms) {
    mc_pipeline_item *item = *mc_pipeline_slot(pipeline, number);
    mc_arena *arena = mc_arena_new();
    mc_value reply = mc_nil();
    mc_error err;
    pipeline->now_ms = now_ms;
    pipeline->moved_ms = now_ms;

    assert(item->running);
    mc_step_progress *progress = &pipeline->progress[item->step];
    assert(progress->running > 0);
    item->running = false;
    progress->running--;
    adjust_window(pipeline, item, progress);
    mc_status status = arena && msg->count ? mc_decode_next(arena, mc_msg_frames(msg), msg->count,
                                                            &(size_t){0}, &reply, &err)
                                           : mc_fail_memory(&err);
    mc_value error = mc_map_get(reply, "error");
    if (status == MC_OK && error.kind) {
        status = mc_error_from_value(error, &err);
        take_detail(pipeline, item, error);
    }
    if (status)
        fail_step(item, &err);
    else
        take_result(pipeline, item, reply, &arena);
    mc_arena_destroy(&arena);
    mc_msg_clear(msg);
}
