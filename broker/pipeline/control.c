/* What clients ask of a pipeline through the `broker` actor: run, tap, preview, pause and resume.
 *
 * A run's value is an item like any other, so every step sees it in its turn and the counts include
 * it. Its client is answered as soon as it is through the steps, even while earlier messages wait
 * for a slow output. */
#include "broker/pipeline/internal.h"
#include "codec/base/log.h"

#include <stdlib.h>
#include <utlist.h>

enum { MOST_TAPS = 64 };

typedef struct mc_tap {
    struct mc_tap *prev, *next;
    mc_pipeline *pipeline;
    uint32_t steps_done;
    mc_deferred_reply *reply;
} tap;

static mc_status fail_in_state(const mc_pipeline *pipeline, mc_error *err) {
    return mc_fail(err, MC_UNAVAILABLE, "pipeline %s is %s%s%s", pipeline->config->name,
                   mc_pipeline_state_name(pipeline), pipeline->stopped.code ? ": " : "",
                   pipeline->stopped.code ? pipeline->stopped.text : "");
}

static mc_status answer(const mc_pipeline_item *item, mc_deferred_reply **reply, mc_error *err) {
    const mc_stream_message *message = &item->message;
    mc_value result = MC_LOCAL_MAP(3);
    mc_map_add(&result, "x", item->is_filtered ? mc_nil() : message->x);
    mc_map_add(&result, "meta", message->meta.kind ? message->meta : mc_map_over(NULL, 0));
    if (item->is_filtered)
        mc_map_add(&result, "filtered", mc_bool(true));
    return mc_deferred_reply_succeed_if_room(item->pipeline->core, reply, result, err);
}

/* ---- Runs ---- */

void mc_pipeline_answer_if_through(mc_pipeline_item *item) {
    mc_error err;
    if (!item->reply || !mc_pipeline_item_is_through(item))
        return;
    if (item->failure)
        mc_deferred_reply_fail_with_detail(item->pipeline->core, &item->reply, item->failure,
                                           item->failure_detail);
    else if (answer(item, &item->reply, &err))
        mc_pipeline_item_fail(item, &err);
}

static void abandon_run(void *context, const mc_error *why) {
    mc_pipeline_item *item = context;
    mc_pipeline_item_fail(item, why);
    mc_pipeline_answer_if_through(item);
    if (item->running)
        mc_core_cancel_step(item->pipeline->core, item->pipeline->source, item->number);
}

/* Beside an input, runs get a share of their own, so that neither shuts the other out. */
static mc_status check_room_for_run(const mc_pipeline *pipeline, mc_error *err) {
    size_t share = (size_t)pipeline->config->buffer_bytes / (pipeline->ports.input ? 8 : 2);
    if (pipeline->runs < MC_PIPELINE_MOST_RUNS && (!pipeline->runs || pipeline->run_bytes < share))
        return MC_OK;
    return mc_fail(err, MC_OVERLOADED,
                   "pipeline %s holds %d runs of %zu bytes; it takes %d, and %zu bytes of its "
                   "buffer_bytes",
                   pipeline->config->name, pipeline->runs, pipeline->run_bytes,
                   MC_PIPELINE_MOST_RUNS, share);
}

static mc_status run(mc_pipeline *pipeline, mc_deferred_reply *reply, mc_value x, mc_value meta,
                     mc_error *err) {
    if (pipeline->state != MC_PIPELINE_RUNNING || pipeline->stopped.code || pipeline->is_paused)
        return fail_in_state(pipeline, err);
    MC_TRY(check_room_for_run(pipeline, err));
    mc_pipeline_item *item = mc_pipeline_item_new(pipeline);
    if (!item)
        return mc_fail_memory(err);
    mc_arena *arena = item->arena;
    item->message.x = mc_value_copy(arena, x);
    item->message.meta = mc_value_copy(arena, meta);
    if (mc_arena_check(arena, err)) {
        mc_arena_destroy(&arena);
        return err->code;
    }
    item->is_run = true;
    item->reply = reply;
    mc_deferred_reply_on_abandon(reply, abandon_run, item);
    mc_pipeline_item_add(item, mc_value_bytes(x) + mc_value_bytes(meta));
    return MC_OK;
}

/* ---- Taps ---- */

static void remove_tap(tap *waiting) {
    assert(!waiting->reply);
    DL_DELETE(waiting->pipeline->taps, waiting);
    free(waiting);
}

static void abandon_tap(void *context, const mc_error *why) {
    tap *waiting = context;
    mc_deferred_reply_fail(waiting->pipeline->core, &waiting->reply, why);
    remove_tap(waiting);
}

static mc_status add_tap(mc_pipeline *pipeline, mc_deferred_reply *reply, int64_t steps_done,
                         mc_error *err) {
    const mc_pipeline_config *config = pipeline->config;
    int count;
    tap *added;
    DL_COUNT(pipeline->taps, added, count);
    if (steps_done > config->steps.size)
        return mc_fail(err, MC_BAD_ARGUMENT, "step must be from 0 to %u for pipeline %s, not %lld",
                       config->steps.size, config->name, (long long)steps_done);
    if (pipeline->state != MC_PIPELINE_RUNNING || pipeline->stopped.code)
        return fail_in_state(pipeline, err);
    if (count == MOST_TAPS)
        return mc_fail(err, MC_OVERLOADED, "%d taps already wait on pipeline %s", count,
                       config->name);
    added = malloc(sizeof *added);
    if (!added)
        return mc_fail_memory(err);
    *added = (tap){.pipeline = pipeline, .steps_done = (uint32_t)steps_done, .reply = reply};
    DL_APPEND(pipeline->taps, added);
    mc_deferred_reply_on_abandon(reply, abandon_tap, added);
    return MC_OK;
}

bool mc_pipeline_is_tapped(const mc_pipeline *pipeline, uint32_t steps_done) {
    const tap *found;
    DL_SEARCH_SCALAR(pipeline->taps, found, steps_done, steps_done);
    return found != NULL;
}

void mc_pipeline_answer_taps(mc_pipeline_item *item, uint32_t steps_done) {
    tap *waiting, *next;
    mc_error told_to_its_client;
    DL_FOREACH_SAFE(item->pipeline->taps, waiting, next) {
        if (waiting->steps_done != steps_done)
            continue;
        assert(!item->message.decompress.kind);
        answer(item, &waiting->reply, &told_to_its_client);
        remove_tap(waiting);
    }
}

void mc_pipeline_dismiss_clients(mc_pipeline *pipeline) {
    mc_error why;
    mc_error_set(&why, MC_CANCELLED, "pipeline %s has ended", pipeline->config->name);
    while (pipeline->taps)
        abandon_tap(pipeline->taps, &why); // NOLINT(clang-analyzer-unix.Malloc): misreads utlist
    for (int64_t number = pipeline->first; number < pipeline->next; number++) {
        mc_pipeline_item *item = *mc_pipeline_slot(pipeline, number);
        if (item->reply)
            abandon_run(item, &why);
    }
}

/* ---- Previews ---- */

/* It shares the message's bytes. Without memory, the one before stays. */
void mc_pipeline_keep_preview(const mc_pipeline_item *item) {
    mc_pipeline *pipeline = item->pipeline;
    mc_arena *arena = item->message.x.kind ? mc_arena_new() : NULL;
    mc_value x = arena ? mc_value_copy(arena, item->message.x) : mc_nil();
    mc_error err;
    if (!arena || mc_arena_check(arena, &err)) {
        mc_arena_destroy(&arena);
        return;
    }
    mc_arena_destroy(&pipeline->preview_arena);
    pipeline->preview_arena = arena;
    pipeline->preview = x;
}

static mc_status get_preview(const mc_pipeline *pipeline, mc_value *x, mc_error *err) {
    const char *name = pipeline->config->name;
    if (!pipeline->config->preview)
        return mc_fail(err, MC_DENIED, "pipeline %s does not have `preview: true`", name);
    if (!pipeline->preview_arena)
        return mc_fail(err, MC_NOT_FOUND, "no message has passed pipeline %s yet", name);
    *x = pipeline->preview;
    return MC_OK;
}

/* ---- Pausing ---- */

/* The steps take their workers as they are now. */
static void start_anew(mc_pipeline *pipeline) {
    pipeline->stopped.code = MC_OK;
    for (uint32_t stage = 0; stage < mc_pipeline_stage_count(pipeline); stage++)
        pipeline->progress[stage].link.starts = 0;
    if (pipeline->ports.input)
        pipeline->ports.input->closing = false;
}

static mc_status set_paused(mc_pipeline *pipeline, bool is_paused, const char **state,
                            mc_error *err) {
    if (pipeline->state != MC_PIPELINE_RUNNING)
        return fail_in_state(pipeline, err);
    const char *before = mc_pipeline_state_name(pipeline);
    pipeline->is_paused = is_paused;
    if (!is_paused && pipeline->stopped.code)
        start_anew(pipeline);
    *state = mc_pipeline_state_name(pipeline);
    if (strcmp(*state, before) != 0)
        mc_log("pipeline %s was %s, and is now %s", pipeline->config->name, before, *state);
    return MC_OK;
}

const mc_pipeline_handlers mc_pipeline_control = {
    .run = run, .tap = add_tap, .preview = get_preview, .set_paused = set_paused};
