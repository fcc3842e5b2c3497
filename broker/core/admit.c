/* Admission: a request goes to all its workers' queues in one step, or to none. That gives every
 * worker the same order. */
#include "broker/core/state.h"
#include "codec/text.h"

static mc_status fail_unknown(mc_status code, const char *noun, const char *name, mc_value known,
                              mc_error *err) {
    char names[400] = "";
    for (uint32_t i = 0; known.kind == MC_MAP && i < known.size; i++)
        if (known.pairs[i].key.kind == MC_STR)
            mc_text_list(names, sizeof names, known.pairs[i].key.bytes);
    return mc_fail(err, code, "unknown %s '%.60s' (known: %s%s)", noun, name,
                   code == MC_UNKNOWN_ACTOR ? "broker, " : "", names);
}

mc_status mc_find_op(mc_value actors, const char *actor, const char *op, mc_value *out,
                     mc_error *err) {
    mc_value ops = mc_map_get(actors, actor);
    if (ops.kind == MC_NIL)
        return fail_unknown(MC_UNKNOWN_ACTOR, "actor", actor, actors, err);
    *out = mc_map_get(ops, op);
    return out->kind ? MC_OK : fail_unknown(MC_UNKNOWN_OP, "op", op, ops, err);
}

mc_status mc_find_mesh(mc_core *core, const char *name, mc_mesh **out, mc_error *err) {
    for (*out = core->meshes; *out < core->meshes + core->config->mesh_count; ++*out)
        if (!name || strcmp(name, (*out)->config->name) == 0)
            return MC_OK;
    char names[400] = "";
    for (size_t i = 0; i < core->config->mesh_count; i++)
        mc_text_list(names, sizeof names, core->config->meshes[i].name);
    return mc_fail(err, MC_UNKNOWN_MESH, "unknown mesh '%.60s' (known: %s)", name, names);
}

typedef struct {
    const mc_mesh *mesh;
    bool chosen;
} choice;

typedef struct {
    int64_t work, chosen_at;
} load;

static load load_of(const mc_mesh *mesh, const mc_slice *slice) {
    load sum = {0};
    for (int32_t i = 0, count = mc_slice_count(slice); i < count; i++) {
        const mc_worker *worker = &mesh->workers[mc_slice_rank(slice, i)];
        if (worker->state != MC_UP)
            return (load){INT64_MAX, INT64_MAX};
        sum.work += worker->queued + worker->running;
        sum.chosen_at = worker->chosen_at > sum.chosen_at ? worker->chosen_at : sum.chosen_at;
    }
    return sum;
}

/* The least work, then the longest since it was chosen. If no option is whole this gives the first,
 * so that a fault later in the selection is still found, and then the missing rank is named. */
static mc_status choose(void *context, const mc_slice *options, const mc_slice *each,
                        int32_t *option, mc_error *err) {
    (void)err;
    choice *from = context;
    mc_slice slice = *each;
    load best = {INT64_MAX, INT64_MAX};
    from->chosen = true;
    *option = 0;
    for (int32_t i = 0, count = mc_slice_count(options); i < count; i++) {
        slice.offset = mc_slice_rank(options, i);
        load next = load_of(from->mesh, &slice);
        if (next.work < best.work || (next.work == best.work && next.chosen_at < best.chosen_at)) {
            best = next;
            *option = i;
        }
    }
    return MC_OK;
}

static mc_status select_workers(const mc_spec *spec, choice *from, mc_slice *out, mc_error *err) {
    mc_value op = mc_nil();
    if (from->mesh->actors.kind)
        MC_TRY(mc_find_op(from->mesh->actors, spec->actor, spec->op, &op, err));
    if (mc_select(&from->mesh->config->shape, spec->select, &(mc_chooser){choose, from}, out, err))
        return mc_fail(err, MC_BAD_SELECTION, "select '%.100s': %s", spec->select, err->text);
    if (from->chosen && mc_value_equal(mc_map_get(op, "stateful"), mc_bool(true)))
        return mc_fail(err, MC_BAD_SELECTION,
                       "%s.%s is stateful, so select must name its workers and not use '?'",
                       spec->actor, spec->op);
    for (int32_t i = 0, count = mc_slice_count(out); i < count; i++) {
        const mc_worker *worker = &from->mesh->workers[mc_slice_rank(out, i)];
        if (worker->state != MC_UP)
            return mc_fail(err, MC_UNAVAILABLE, "rank %d of mesh %s is %s%s", worker->rank,
                           from->mesh->config->name, worker->state == MC_DOWN ? "down" : "starting",
                           from->chosen ? ", and '?' has no choice that is all up" : "");
    }
    return MC_OK;
}

static size_t request_size(int32_t count) {
    return sizeof(mc_request) + (size_t)count * sizeof(mc_task);
}

static mc_status keep_envelope(mc_origin *kept, mc_error *err) {
    mc_bytes *copy = mc_arena_alloc(kept->arena, kept->envelope_count, sizeof *copy);
    if (!copy)
        return mc_fail_memory(err);
    for (uint32_t i = 0; i < kept->envelope_count; i++) {
        copy[i] = kept->envelope[i];
        MC_TRY(mc_arena_adopt(kept->arena, mc_bytes_ref(copy[i]), err));
    }
    kept->envelope = copy;
    return MC_OK;
}

static mc_status keep_origin(const mc_origin *origin, mc_origin *kept, mc_error *err) {
    static const mc_bytes delimiter = {.data = (uint8_t *)""};
    const mc_spec *spec = &origin->spec;
    *kept = (mc_origin){origin->client,
                        NULL,
                        &delimiter,
                        origin->envelope_count,
                        {.id = spec->id,
                         .mode = spec->mode,
                         .frames = spec->frames,
                         .joins = spec->joins,
                         .join_axis = spec->join_axis,
                         .timeout_ms = spec->timeout_ms}};
    if (spec->id.kind < MC_STR && !spec->meta.kind && spec->mode != MC_MODE_CAST &&
        origin->envelope_count <= 1)
        return MC_OK;
    if (!(kept->arena = mc_arena_new()))
        return mc_fail_memory(err);
    kept->envelope = origin->envelope;
    kept->spec.id = mc_value_copy(kept->arena, spec->id);
    kept->spec.meta = mc_value_copy(kept->arena, spec->meta);
    kept->spec.actor = mc_str_copy(kept->arena, spec->actor).bytes;
    kept->spec.op = mc_str_copy(kept->arena, spec->op).bytes;
    MC_TRY(keep_envelope(kept, err));
    return mc_arena_check(kept->arena, err);
}

static mc_status prepare(mc_core *core, mc_request *request, const mc_origin *origin, bool chosen,
                         mc_error *err) {
    int64_t deadline_ms;
    if (__builtin_add_overflow(core->now_ms, origin->spec.timeout_ms, &deadline_ms))
        deadline_ms = MC_NEVER;
    MC_TRY(keep_origin(origin, &request->origin, err));
    MC_TRY(mc_calls_encode(request, origin, chosen, err));
    return mc_deadlines_add(core, request, deadline_ms) ? MC_OK : mc_fail_memory(err);
}

static mc_status enqueue(mc_core *core, const mc_origin *origin, mc_mesh *mesh,
                         const mc_slice *slice, size_t bytes, bool chosen, mc_error *err) {
    int32_t count = mc_slice_count(slice);
    mc_request *request = malloc(request_size(count));
    if (!request)
        return mc_fail_memory(err);
    memset(request, 0, offsetof(mc_request, slice));
    request->slice = *slice;
    request->number = ++core->last_number;
    request->count = count;
    request->held_bytes = bytes;
    for (int32_t i = 0; i < count; i++)
        request->tasks[i] = (mc_task){request, &mesh->workers[mc_slice_rank(slice, i)]};
    if (prepare(core, request, origin, chosen, err)) {
        mc_request_free(request);
        return err->code;
    }
    core->last_choice++;
    for (int32_t i = 0; chosen && i < count; i++)
        request->tasks[i].worker->chosen_at = core->last_choice;
    mc_request_start(core, request);
    return MC_OK;
}

mc_status mc_admit(mc_core *core, const mc_origin *origin, size_t bytes, mc_error *err) {
    mc_mesh *mesh;
    mc_slice slice;
    if (core->draining)
        return mc_fail(err, MC_UNAVAILABLE, "the broker is draining, and takes no new requests");
    MC_TRY(mc_find_mesh(core, origin->spec.mesh, &mesh, err));
    choice from = {mesh};
    MC_TRY(select_workers(&origin->spec, &from, &slice, err));

    /* With nothing pending only the wire bytes count, so that any size within the limits fits. */
    size_t held = mc_core_held_bytes(core), limit = (size_t)core->config->limits.queue_bytes;
    size_t cost = bytes + mc_arena_size(origin->arena) + request_size(mc_slice_count(&slice));
    if (held + (core->held_bytes ? cost : bytes) > limit)
        return mc_fail(err, MC_OVERLOADED,
                       "the broker holds %zu bytes and this request needs %zu more; "
                       "limits.queue_bytes is %zu",
                       held, cost, limit);
    return enqueue(core, origin, mesh, &slice, cost, from.chosen, err);
}

/* The worker sees the whole mesh as its slice, though only it gets the request. */
mc_status mc_admit_init(mc_core *core, mc_worker *worker, mc_value step, mc_error *err) {
    mc_value actor = mc_map_get(step, "actor"), args = mc_map_get(step, "args");
    mc_origin origin = {.spec = {.actor = actor.kind == MC_STR ? actor.bytes : "tensor",
                                 .args = args.kind ? args : mc_map_over(NULL, 0),
                                 .timeout_ms = INT64_MAX}};
    MC_TRY(mc_as_text(mc_map_get(step, "op"), "op", &origin.spec.op, err));
    if (!(origin.arena = mc_arena_new()))
        return mc_fail_memory(err);
    mc_slice alone = {.offset = worker->rank};
    mc_status status = enqueue(core, &origin, worker->mesh, &alone, 0, false, err);
    mc_arena_destroy(&origin.arena);
    return status;
}
