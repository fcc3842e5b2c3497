#include "broker/core/calls/call_records.h"

#include "broker/core/state.h"
#include "codec/tensor/split_join.h"

/* ---- Packed arguments ---- */

/* One argument that `split` names. */
typedef struct {
    mc_split how;
    const mc_tensor *whole;
    mc_value *argument; /* in the arguments, where each worker's piece goes in turn */
    mc_value *pieces;   /* cut on first use; with `over`, several workers get the same */
} cut;

static mc_status plan_cut(const mc_request *request, mc_arena *arena, mc_value args, mc_pair split,
                          cut *out, mc_error *err) {
    if (mc_as_split(split.value, &out->how, err)) {
        err->code = MC_BAD_REQUEST;
        return MC_BAD_REQUEST;
    }
    for (uint32_t i = 0; i < args.size; i++)
        if (mc_value_is(args.pairs[i].key, split.key.bytes) && args.pairs[i].value.kind)
            out->argument = &args.pairs[i].value;
    if (!out->argument)
        return mc_fail(err, MC_BAD_ARGUMENT, "args has no such argument");
    if (out->argument->kind != MC_TENSOR)
        return mc_fail(err, MC_BAD_ARGUMENT, "only a tensor in the request can be split, not %s",
                       mc_value_kind_name(*out->argument));
    out->whole = out->argument->tensor;
    out->pieces = mc_arena_alloc(arena, (size_t)request->count, sizeof(mc_value));
    return out->pieces ? MC_OK : mc_fail_memory(err);
}

static mc_status apply_cut(mc_request *request, mc_arena *arena, const cut *plan, int32_t rank,
                           mc_error *err) {
    int32_t index, count;
    MC_TRY(mc_split_place(&plan->how, &request->header->slice, rank, &index, &count, err));
    if (plan->pieces[index].kind == MC_NIL) {
        mc_piece piece;
        mc_tensor part;
        MC_TRY(mc_piece_of(plan->whole, &plan->how, index, count, &piece, err));
        MC_TRY(mc_piece_cut(arena, plan->whole, piece, &part, err));
        plan->pieces[index] = mc_tensor_value(arena, &part);
        MC_TRY(mc_arena_check(arena, err));
        if (part.data.owner != plan->whole->data.owner)
            request->bytes += part.data.size;
    }
    *plan->argument = plan->pieces[index];
    return MC_OK;
}

static mc_status pack(mc_core *core, mc_request *request, mc_value args, mc_msg *out,
                      mc_error *err) {
    mc_encoding how = {.frame_from = MC_FRAMES_LARGE, .later = &core->actions.copies};
    MC_TRY(mc_encode_with(args, &how, out, err));
    request->bytes += mc_msg_frames(out)->size;
    return MC_OK;
}

static mc_status fail_split(mc_pair split, mc_error *err) {
    mc_error_prefix(err, "split %.40s", split.key.bytes);
    return err->code;
}

/* The records share only large tensors. Admission could not know what the rest takes. */
static mc_status check_copies(const mc_core *core, size_t bytes, mc_error *err) {
    if (bytes <= (size_t)core->config->limits.queue_bytes)
        return MC_OK;
    return mc_fail(err, MC_TOO_LARGE,
                   "with split each worker gets a copy of meta and the other arguments, and the "
                   "copies pass limits.queue_bytes; send large values as tensors");
}

/* Changes the arguments in place; the broker has no other use for them. */
static mc_status pack_pieces(mc_core *core, mc_request *request, const mc_requester *requester,
                             mc_error *err) {
    mc_value split = requester->keys.split, args = requester->keys.args;
    enum { MOST_CUTS = 64 };
    cut cuts[MOST_CUTS] = {0};
    if (split.size > MOST_CUTS)
        return mc_fail(err, MC_TOO_LARGE, "split names more than %d arguments", MOST_CUTS);
    for (uint32_t i = 0; i < split.size; i++) {
        mc_pair pair = split.pairs[i];
        if (pair.key.kind != MC_STR && pair.key.kind != MC_BIN)
            return mc_fail(err, MC_BAD_REQUEST, "the keys of split are the names of arguments");
        if (pair.value.kind && plan_cut(request, requester->arena, args, pair, &cuts[i], err))
            return fail_split(pair, err);
        for (uint32_t other = 0; other < i; other++)
            if (cuts[i].argument && cuts[other].argument == cuts[i].argument)
                return mc_fail(err, MC_BAD_REQUEST, "split names '%.40s' twice", pair.key.bytes);
    }
    size_t copied = 0, meta_bytes = mc_value_bytes(requester->keys.meta);
    for (int32_t i = 0; i < request->count; i++) {
        for (uint32_t at = 0; at < split.size; at++)
            if (cuts[at].argument && apply_cut(request, requester->arena, &cuts[at],
                                               request->tasks[i].worker->rank, err))
                return fail_split(split.pairs[at], err);
        MC_TRY(pack(core, request, args, &request->packed_args[i], err));
        request->bytes += meta_bytes;
        copied += mc_msg_frames(&request->packed_args[i])->size + meta_bytes;
        MC_TRY(check_copies(core, copied, err));
    }
    return MC_OK;
}

mc_status mc_call_records_pack_args(mc_core *core, mc_request *request,
                                    const mc_requester *requester, mc_error *err) {
    int32_t count = requester->keys.split.size ? request->count : 1;
    request->packed_args = mc_arena_alloc(request->arena, (size_t)count, sizeof(mc_msg));
    if (!request->packed_args)
        return mc_fail_memory(err);
    request->packed_count = count;
    int64_t begun = mc_copies_begin(core);
    mc_arena_set_copy_queue(requester->arena, &core->actions.copies);
    mc_status status = requester->keys.split.size
                           ? pack_pieces(core, request, requester, err)
                           : pack(core, request, requester->keys.args, request->packed_args, err);
    mc_arena_set_copy_queue(requester->arena, NULL);
    request->awaited_copy = mc_copies_awaited(core, begun);
    return status;
}

void mc_call_records_drop_args(mc_request *request) {
    for (int32_t i = 0; i < request->packed_count; i++)
        mc_msg_clear(&request->packed_args[i]);
    request->packed_count = 0;
}

static mc_msg *packed_args_of(const mc_request *request, int32_t cast_rank) {
    assert(request->packed_count > 0);
    return &request->packed_args[request->packed_count > 1 ? cast_rank : 0];
}

/* ---- Records ---- */

/* What a record holds besides its header. */
typedef struct {
    const char *key; /* "args" or "batch" */
    mc_value value;
    const mc_bytes *frames; /* that a packed value names */
    uint32_t frame_count;
} payload;

static mc_status encode_record(mc_value record, const payload *body, mc_msg *out, mc_error *err) {
    MC_TRY(mc_encode(record, body->frame_count ? MC_FRAMES_NEVER : MC_FRAMES_LARGE, out, err));
    for (uint32_t i = 0; i < body->frame_count; i++)
        MC_TRY(mc_msg_add(out, mc_bytes_ref(body->frames[i]), err));
    return MC_OK;
}

static mc_status encode_full(const mc_request *request, const payload *body, mc_msg *out,
                             mc_error *err) {
    const mc_shared_header *header = request->header;
    mc_value record = MC_LOCAL_MAP(11);
    mc_map_add(&record, "type", mc_str("call"));
    mc_map_add(&record, "id", mc_int(request->number));
    mc_map_add(&record, "actor", mc_str(header->actor));
    mc_map_add(&record, "op", mc_str(header->op));
    mc_map_add(&record, body->key, body->value);
    mc_map_add(&record, "slice", header->packed_slice);
    if (request->requester.keys.meta.kind)
        mc_map_add(&record, "meta", request->requester.keys.meta);
    if (header->mode != MC_MODE_CALL)
        mc_map_add(&record, "mode", mc_str(mc_mode_names[header->mode]));
    if (header->chosen)
        mc_map_add(&record, "chosen", mc_bool(true));
    if (header->timed)
        mc_map_add(&record, "timed", mc_bool(true));
    if (request->kept)
        mc_map_add(&record, "kept", mc_bool(true));
    return encode_record(record, body, out, err);
}

/* The short form means "as the call before", so it is used only for a call that every worker is
 * sent at once, right after one with the same header. A call that waits in a queue is always whole,
 * and a queue may therefore drop its calls. */
static bool follows_same_header(const mc_request *request, size_t bytes) {
    for (const mc_task *task = request->tasks; task < request->tasks + request->count; task++) {
        const mc_worker *worker = task->worker;
        if (!worker->hello.repeats || worker->queue.last_header != request->header ||
            !mc_queue_would_send(worker, bytes))
            return false;
    }
    return true;
}

/* The short form cannot say `timed`, and a kept record will be sent again after other calls. */
static mc_status encode_call(const mc_request *request, const payload *body, mc_msg *out,
                             mc_error *err) {
    mc_value meta = request->requester.keys.meta;
    size_t guess = request->requester.bytes;
    if (request->header->timed || request->kept || !follows_same_header(request, guess))
        return encode_full(request, body, out, err);
    mc_value items[] = {mc_int(request->number), body->value, meta};
    MC_TRY(encode_record(mc_list_over(items, meta.kind ? 3 : 2), body, out, err));
    if (mc_msg_bytes(out) <= guess || follows_same_header(request, mc_msg_bytes(out)))
        return MC_OK;
    mc_msg_clear(out);
    return encode_full(request, body, out, err);
}

static mc_status list_members(mc_arena *arena, const mc_request *batch, int32_t cast_rank,
                              mc_value *out, mc_error *err) {
    *out = mc_list(arena, (size_t)batch->batch.size);
    for (int32_t i = 0; i < batch->batch.size; i++) {
        const mc_request *member = batch->batch.members[i];
        mc_msg *packed = packed_args_of(member, cast_rank);
        mc_value args, entry = mc_map(arena, 2);
        MC_TRY(mc_decode(arena, mc_msg_frames(packed), packed->count, &args, err));
        mc_map_add(&entry, "args", args);
        if (member->requester.keys.meta.kind)
            mc_map_add(&entry, "meta", member->requester.keys.meta);
        mc_list_add(out, entry);
    }
    return mc_arena_check(arena, err);
}

/* Each member counts its frames from 1, so their arguments are decoded and encoded again. */
static mc_status encode_batch(mc_request *batch, int32_t cast_rank, mc_msg *out, mc_error *err) {
    mc_arena *arena = mc_arena_new();
    payload body = {.key = "batch"};
    mc_status status =
        arena ? list_members(arena, batch, cast_rank, &body.value, err) : mc_fail_memory(err);
    if (status == MC_OK)
        status = encode_full(batch, &body, out, err);
    if (status == MC_OK)
        batch->bytes += mc_msg_frames(out)->size;
    mc_arena_destroy(&arena);
    return status;
}

static mc_status encode_for(mc_request *request, mc_task *task, const mc_value *args,
                            mc_error *err) {
    int32_t cast_rank = (int32_t)(task - request->tasks);
    if (request->kind == MC_REQUEST_BATCH)
        return encode_batch(request, cast_rank, &task->call, err);
    if (args)
        return encode_call(request, &(payload){.key = "args", .value = *args}, &task->call, err);
    mc_msg *packed = packed_args_of(request, cast_rank);
    const mc_bytes *frames = mc_msg_frames(packed);
    payload body = {.key = "args",
                    .value = mc_packed(frames->data, frames->size),
                    .frames = frames + 1,
                    .frame_count = packed->count - 1};
    return encode_call(request, &body, &task->call, err);
}

static bool differs_by_rank(const mc_request *request) {
    for (int32_t i = 0; request->kind == MC_REQUEST_BATCH && i < request->batch.size; i++)
        if (request->batch.members[i]->packed_count > 1)
            return true;
    return request->packed_count > 1;
}

mc_status mc_call_records_encode(mc_core *core, mc_request *request, const mc_value *args,
                                 mc_error *err) {
    bool is_shared = !differs_by_rank(request);
    mc_task *first = request->tasks;
    assert(request->is_bound);
    request->number = ++core->requests.last_number;
    for (mc_task *task = first; task < first + request->count; task++) {
        MC_TRY(task > first && is_shared ? mc_msg_share(&first->call, &task->call, err)
                                         : encode_for(request, task, args, err));
        task->call_bytes = mc_msg_bytes(&task->call);
    }
    if (!request->requester.keys.retries)
        mc_call_records_drop_args(request);
    return request->kept ? mc_replay_log_fill(request, err) : MC_OK;
}
