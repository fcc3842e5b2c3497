/* Which requests can run together. */
#include "broker/core/dispatch/batch.h"
#include "broker/core/state.h"

enum {
    MOST_SHARED_BYTES = 64 << 10,      /* of the other inputs, which are compared for each member */
    MOST_INLINE_BYTES = MC_MAX_VALUES, /* so that no record has too many values to decode */
    MOST_PASSED = 256                  /* requests that do not fit, while one batch is gathered */
};

static mc_value element_form(mc_arena *arena, const mc_tensor *x) {
    int64_t form[] = {x->dtype, x->scaling, x->scale_dtype, x->block[1]};
    return mc_int_list(arena, form, x->scaling ? MC_COUNT(form) : 1);
}

static mc_value row_shape(mc_arena *arena, const mc_tensor *x) {
    return mc_int_list(arena, x->shape + 1, (size_t)x->ndim - 1);
}

static mc_value meta_read(mc_arena *arena, mc_value names, mc_value meta) {
    mc_value values = mc_list(arena, names.size);
    for (uint32_t i = 0; i < names.size; i++)
        mc_list_add(&values, mc_map_get(meta, names.items[i].bytes));
    return values;
}

/* Nil if the request has no rows to join, and so runs alone. */
static mc_value program_signature(mc_arena *scratch, const mc_batch_rule *rule,
                                  const mc_request_keys *keys) {
    mc_value x = mc_map_get(keys->args, "x");
    if (x.kind != MC_TENSOR || x.tensor->ndim == 0 ||
        (x.tensor->scaling && x.tensor->block[0] != 1))
        return mc_nil();
    mc_value signature = mc_list(scratch, 6);
    mc_list_add(&signature, element_form(scratch, x.tensor));
    mc_list_add(&signature, row_shape(scratch, x.tensor));
    mc_list_add(&signature, mc_map_with(scratch, keys->args, "x", mc_nil()));
    mc_list_add(&signature, keys->split);
    mc_list_add(&signature, keys->joins ? mc_int(keys->join_axis) : mc_nil());
    mc_list_add(&signature, meta_read(scratch, rule->meta, keys->meta));
    return mc_value_bytes(signature) <= MOST_SHARED_BYTES ? signature : mc_nil();
}

mc_status mc_batch_prepare(mc_request *request, const mc_request_keys *keys, mc_error *err) {
    enum { DEEPEST = MC_MAX_DEPTH - 3 }; /* in a batch they lie in a map, a list and a map */
    mc_batch_place *place = &request->batch;
    if (keys->keep || mc_value_depth(keys->args) > DEEPEST || mc_value_depth(keys->meta) > DEEPEST)
        return MC_OK;
    if (!place->rule.is_program) {
        place->signature = mc_bool(true);
        return MC_OK;
    }
    mc_arena *scratch = mc_arena_new();
    if (!scratch)
        return mc_fail_memory(err);
    size_t before = mc_arena_size(request->arena);
    place->signature =
        mc_value_copy(request->arena, program_signature(scratch, &place->rule, keys));
    request->bytes += mc_arena_size(request->arena) - before;
    mc_status status = mc_arena_check(scratch, err);
    mc_arena_destroy(&scratch);
    return status ? status : mc_arena_check(request->arena, err);
}

/* ---- Gathering ---- */

typedef struct {
    const mc_core *core;
    mc_choice choice;
    mc_batch_group *group;
    size_t bytes, inline_bytes, frames;
    int32_t passed;
} gathering;

static bool can_share(const mc_core *core, const mc_request *request) {
    return request->batch.signature.kind && !request->runs_alone && !request->first_fault &&
           request->awaited_copy <= core->actions.released;
}

/* The rule came from the mesh's list of ops, and this worker may run another version. */
static bool has_batch_rule(const mc_worker *worker, const mc_request *request) {
    mc_value ops = mc_map_get(worker->hello.ops->actors, request->header->actor);
    mc_value max = mc_map_get(mc_map_get(mc_map_get(ops, request->header->op), "batch"), "max");
    return request->batch.rule.is_program ||
           (max.kind && (max.kind != MC_INT || max.integer >= request->batch.rule.max));
}

static bool takes_batches(const mc_request *request, mc_choice choice) {
    for (const mc_task *task = request->tasks; task < request->tasks + request->count; task++)
        if (!mc_choice_worker(task, choice)->hello.batch_calls ||
            !mc_choice_worker(task, choice)->hello.ops ||
            !has_batch_rule(mc_choice_worker(task, choice), request))
            return false;
    return true;
}

static bool is_barred(const mc_request *request, mc_choice choice) {
    mc_rank_set barred;
    mc_rank_set_clear(&barred);
    if (!mc_lines_bar(request, &barred))
        return false;
    for (const mc_task *task = request->tasks; task < request->tasks + request->count; task++)
        if (mc_rank_set_has(&barred, mc_choice_worker(task, choice)->rank))
            return true;
    return false;
}

/* The wait starts only once the workers are free. Otherwise callers that had fallen into two
 * batches would stay so: each half would be overdue before the other's next requests came. */
static int64_t due_ms_of(const mc_request *request, mc_choice choice) {
    int64_t wait_ms = request->batch.rule.wait_ms, start_us = request->admitted_us;
    int64_t free_us = mc_choice_worker(request->tasks, choice)->queue.busy_since_us;
    start_us = free_us > start_us ? free_us : start_us;
    int64_t round_up_us = wait_ms ? 999 : 0; /* or else a wait of 1 ms could be over at once */
    return mc_sooner((start_us + round_up_us) / 1000 + wait_ms,
                     request->admitted_us / 1000 + request->requester.keys.timeout_ms / 2);
}

/* The first rank's piece is never smaller than another's. */
static void add_member(gathering *so_far, mc_request *request) {
    mc_batch_group *group = so_far->group;
    so_far->bytes += request->requester.bytes;
    so_far->inline_bytes +=
        mc_msg_frames(request->packed_args)->size + mc_value_bytes(request->requester.keys.meta);
    so_far->frames += request->packed_args->count;
    group->is_full = so_far->bytes > (size_t)request->config->limits.message_bytes ||
                     so_far->inline_bytes > MOST_INLINE_BYTES || so_far->frames > MC_MAX_FRAMES / 2;
    if (group->is_full && group->count)
        return;
    group->due_ms = mc_sooner(group->due_ms, due_ms_of(request, so_far->choice));
    group->members[group->count++] = request;
    group->is_full |= group->count == request->batch.rule.max;
}

/* Takes the next of a lane that fits, and gives the one after it, or NULL. A program changes
 * nothing, so its requests may pass those that do not fit; an op's may not. Another config may have
 * other limits, and another `batch`. */
static mc_request *take_next(gathering *so_far, mc_request *request) {
    const mc_request *first = so_far->group->members[0];
    for (; request && so_far->passed < MOST_PASSED; request = request->wait.next_in_lane) {
        if (is_barred(request, so_far->choice))
            break;
        if (can_share(so_far->core, request) && request->config == first->config &&
            mc_value_equal(request->batch.signature, first->batch.signature)) {
            add_member(so_far, request);
            return request->wait.next_in_lane;
        }
        if (!first->batch.rule.is_program)
            break;
        so_far->passed++;
    }
    return NULL;
}

/* Lanes give one request each in turn, so that a busy client does not fill every batch. */
static void gather_in_turn(gathering *so_far, const mc_request *first) {
    mc_request *next_of_lane[MC_BATCH_MOST_REQUESTS];
    size_t lanes = 0;
    for (const mc_lane *lane = mc_line_of(first)->lanes; lane && lanes < MC_BATCH_MOST_REQUESTS - 1;
         lane = lane->next_in_line)
        if (lane != first->wait.lane)
            next_of_lane[lanes++] = lane->requests;
    next_of_lane[lanes++] = first->wait.next_in_lane;
    while (lanes && !so_far->group->is_full) {
        size_t lanes_left = 0;
        for (size_t i = 0; i < lanes && !so_far->group->is_full; i++) {
            next_of_lane[lanes_left] = take_next(so_far, next_of_lane[i]);
            lanes_left += next_of_lane[lanes_left] != NULL;
        }
        lanes = lanes_left;
    }
}

void mc_batch_gather(const mc_core *core, mc_request *first, mc_choice choice,
                     mc_batch_group *out) {
    out->members[0] = first;
    out->due_ms = MC_NEVER;
    if (!can_share(core, first) || !takes_batches(first, choice)) {
        out->count = 1;
        out->is_full = true;
        return;
    }
    gathering so_far = {.core = core, .choice = choice, .group = out};
    out->count = 0;
    add_member(&so_far, first);
    gather_in_turn(&so_far, first);
}
