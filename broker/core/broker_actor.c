#include "broker/core/broker_actor.h"

#include "broker/core/clients/deferred_reply.h"
#include "broker/core/clients/id_index.h"
#include "broker/core/clients/pipeline_client.h"
#include "broker/core/clients/reply.h"
#include "broker/core/dispatch/dispatch.h"
#include "broker/core/requests/kept_writes.h"
#include "broker/core/requests/room.h"
#include "broker/core/restart/restart_request.h"
#include "broker/core/state.h"
#include "broker/core/status.h"
#include "codec/value/coerce.h"

enum { MOST_ARGUMENTS = 3 };

typedef struct {
    mc_core *core;
    const mc_requester *requester;
    mc_arena *arena;
    mc_mesh *mesh;                 /* the one that the request names, or the first */
    mc_value args[MOST_ARGUMENTS]; /* in the order of the op's row */
    mc_value result;
    bool is_deferred; /* the op has made an mc_deferred_reply, and gives no result now */
} broker_call;

typedef struct {
    const char *name, *type, *help;
    bool required;
} broker_argument;

typedef struct {
    const char *name, *help;
    mc_status (*run)(broker_call *call, mc_error *err);
    broker_argument args[MOST_ARGUMENTS]; /* up to the first without a name */
} broker_op;

static mc_value describe_own_ops(mc_arena *arena);

static mc_status read_flag(const broker_call *call, int index, const char *name, bool *out,
                           mc_error *err) {
    mc_value given = mc_coerce(call->arena, call->args[index], MC_BOOLEAN);
    *out = false;
    return given.kind ? mc_as_bool(given, name, out, err) : MC_OK;
}

static mc_status status(broker_call *call, mc_error *err) {
    bool reset;
    MC_TRY(read_flag(call, 0, "reset", &reset, err));
    mc_dispatch_tick(call->core); /* so that only what lacks room shows as waiting */
    call->result = mc_core_status(call->core, call->arena);
    if (reset)
        call->core->longest_turn_us = 0;
    return MC_OK;
}

/* Adds those that `actors` lacks. */
static mc_value with_actors_of(mc_arena *arena, mc_value actors, const mc_mesh *mesh) {
    for (uint32_t i = 0; i < mesh->actors.size; i++) {
        mc_pair actor = mesh->actors.pairs[i];
        if (actor.key.kind == MC_STR && !mc_map_get(actors, actor.key.bytes).kind)
            actors = mc_map_with(arena, actors, actor.key.bytes, actor.value);
    }
    return actors;
}

static mc_status describe(broker_call *call, mc_error *err) {
    const mc_core *core = call->core;
    call->result = describe_own_ops(call->arena);
    for (const mc_mesh *mesh = core->meshes; mesh; mesh = mesh->next)
        if (mesh == call->mesh || !call->requester->keys.mesh)
            call->result = with_actors_of(call->arena, call->result, mesh);
    return mc_arena_check(call->arena, err);
}

static mc_status cancel(broker_call *call, mc_error *err) {
    int64_t count = 0;
    bool all;
    mc_value id = mc_coerce(call->arena, call->args[0], MC_INT);
    mc_client_entry *client = call->requester->client;
    MC_TRY(read_flag(call, 1, "all", &all, err));
    if (!all && !id.kind)
        return mc_fail(err, MC_BAD_ARGUMENT, "id is missing");
    if (!all)
        MC_TRY(mc_id_index_update(client, err));
    for (mc_request *request; (request = all ? client->requests : mc_id_index_find(client, id));
         count++)
        mc_request_stop(call->core, request, MC_CANCELLED, "cancelled by the client");
    count += mc_deferred_replies_cancel_own(call->core, client, all ? NULL : &id);
    call->result = mc_map_with(call->arena, mc_nil(), "cancelled", mc_int(count));
    return MC_OK;
}

static mc_status route(broker_call *call, mc_error *err) {
    call->result = mc_map_with(call->arena, mc_nil(), "envelope_frames",
                               mc_int(call->requester->envelope_count));
    return mc_arena_check(call->arena, err);
}

/* A longer envelope than a client's own has passed a proxy, which may feed several brokers. */
static mc_status share(broker_call *call, mc_error *err) {
    enum { OWN_ENVELOPE_FRAMES = 2 };
    (void)err;
    if (call->requester->envelope_count <= OWN_ENVELOPE_FRAMES)
        call->result = call->core->share_token;
    return MC_OK;
}

static mc_status kept(broker_call *call, mc_error *err) {
    const mc_mesh *only = call->requester->keys.mesh ? call->mesh : NULL;
    call->result = mc_replay_log_list(&call->core->replay_log, only, call->arena);
    return mc_arena_check(call->arena, err);
}

static mc_status forget(broker_call *call, mc_error *err) {
    const char *name;
    MC_TRY(mc_as_text(mc_coerce(call->arena, call->args[0], MC_STR), "name", &name, err));
    MC_TRY(mc_replay_log_check_name(&call->core->replay_log, call->mesh, name, err));
    call->is_deferred = call->core->config->state_dir != NULL;
    if (call->is_deferred)
        return mc_kept_write_removal(call->core, call->requester, call->mesh, name, err);
    mc_replay_log_forget(call->core, call->mesh, name);
    call->result = mc_map_with(call->arena, mc_nil(), "forgotten", mc_str(name));
    return MC_OK;
}

static mc_status restart(broker_call *call, mc_error *err) {
    mc_core *core = call->core;
    mc_mesh *only = call->requester->keys.mesh ? call->mesh : NULL;
    bool force, cancels;
    MC_TRY(read_flag(call, 0, "force", &force, err));
    MC_TRY(read_flag(call, 1, "cancel", &cancels, err));
    if (cancels) {
        int64_t count = mc_restart_requests_cancel(core, only);
        call->result = mc_map_with(call->arena, mc_nil(), "cancelled", mc_int(count));
        return MC_OK;
    }
    call->is_deferred = true;
    return mc_restart_request_begin(core, call->requester, only, force, err);
}

/* ---- Pipelines. Each of these ops has the name as its first argument. ---- */

static mc_status find_pipeline(broker_call *call, const mc_pipeline_client **out, mc_error *err) {
    const char *name;
    MC_TRY(mc_as_text(mc_coerce(call->arena, call->args[0], MC_STR), "pipeline", &name, err));
    return mc_pipeline_client_find(call->core, name, out, err);
}

static mc_status defer(broker_call *call, const char *awaited, mc_deferred_reply **out,
                       mc_error *err) {
    const mc_requester *requester = call->requester;
    if (call->core->draining)
        return mc_fail(err, MC_UNAVAILABLE, "the broker is draining, and takes no new requests");
    MC_TRY(mc_room_check_request(call->core, requester->client, requester->bytes, requester->bytes,
                                 err));
    call->is_deferred = true;
    *out = mc_deferred_reply_new(call->core, requester, awaited);
    return *out ? MC_OK : mc_fail_memory(err);
}

static mc_status run_pipeline(broker_call *call, mc_error *err) {
    const mc_pipeline_client *found;
    mc_deferred_reply *reply;
    mc_value meta = call->args[2].kind ? call->args[2] : call->requester->keys.meta;
    MC_TRY(find_pipeline(call, &found, err));
    if (meta.kind)
        MC_TRY(mc_as_kind(meta, "meta", MC_MAP, err));
    MC_TRY(defer(call, "the pipeline's run", &reply, err));
    mc_status status = found->handlers->run(found->entry.pipeline, reply, call->args[1], meta, err);
    if (status)
        mc_deferred_reply_destroy(call->core, &reply);
    return status;
}

static mc_status tap_pipeline(broker_call *call, mc_error *err) {
    const mc_pipeline_client *found;
    mc_deferred_reply *reply;
    int64_t step = 0;
    MC_TRY(find_pipeline(call, &found, err));
    if (call->args[1].kind)
        MC_TRY(mc_as_int(mc_coerce(call->arena, call->args[1], MC_INT), "step", 0, INT32_MAX, &step,
                         err));
    MC_TRY(defer(call, "the wait for a message", &reply, err));
    mc_status status = found->handlers->tap(found->entry.pipeline, reply, step, err);
    if (status)
        mc_deferred_reply_destroy(call->core, &reply);
    return status;
}

static mc_status preview_pipeline(broker_call *call, mc_error *err) {
    const mc_pipeline_client *found;
    mc_value x;
    MC_TRY(find_pipeline(call, &found, err));
    MC_TRY(found->handlers->preview(found->entry.pipeline, &x, err));
    call->result = mc_map_with(call->arena, mc_nil(), "x", x);
    return MC_OK;
}

static mc_status set_paused(broker_call *call, bool is_paused, mc_error *err) {
    const mc_pipeline_client *found;
    const char *state;
    MC_TRY(find_pipeline(call, &found, err));
    MC_TRY(found->handlers->set_paused(found->entry.pipeline, is_paused, &state, err));
    call->result = mc_map_with(call->arena, mc_nil(), "state", mc_str(state));
    return MC_OK;
}

static mc_status pause_pipeline(broker_call *call, mc_error *err) {
    return set_paused(call, true, err);
}

static mc_status resume_pipeline(broker_call *call, mc_error *err) {
    return set_paused(call, false, err);
}

#define PIPELINE_ARGUMENT                                                                          \
    { .name = "pipeline", .type = "string", .required = true, .help = "its name in the config" }

static mc_status reload(broker_call *call, mc_error *err) {
    call->is_deferred = true;
    return mc_reload_request(call->core, call->requester, err);
}

static const broker_op ops[] = {
    {.name = "status",
     .help = "Meshes, workers, queues and counters.",
     .run = status,
     .args = {{.name = "reset", .type = "boolean", .help = "start longest_turn_us anew"}}},
    {.name = "describe", .help = "Every actor's ops and arguments.", .run = describe},
    {.name = "route",
     .help = "How many envelope frames came with this request. Each proxy adds one.",
     .run = route},
    {.name = "cancel",
     .help = "Ends this connection's pending requests with that id, or all of them.",
     .run = cancel,
     .args = {{.name = "id",
               .type = "id",
               .help = "the id that the requests were sent with; required without all"},
              {.name = "all", .type = "boolean", .help = "every one, whatever its id"}}},
    {.name = "kept",
     .help = "The kept requests, in the order in which a restarted worker runs them.",
     .run = kept},
    {.name = "forget",
     .help = "Drops a kept request of the mesh. What it stored on the workers stays.",
     .run = forget,
     .args = {{.name = "name", .type = "string", .required = true, .help = "the request's keep"}}},
    {.name = "restart",
     .help = "Replaces the workers of the mesh, or of every launched mesh, and fails no request.",
     .run = restart,
     .args = {{.name = "force",
               .type = "boolean",
               .help = "go on although a pipeline would lose a step's state, and stop"},
              {.name = "cancel", .type = "boolean", .help = "end a running restart instead"}}},
    {.name = "run",
     .help = "Takes one value through a pipeline's steps, and gives {x, meta}.",
     .run = run_pipeline,
     .args = {PIPELINE_ARGUMENT,
              {.name = "x", .type = "any", .required = true, .help = "the first step's x"},
              {.name = "meta", .type = "map", .help = "its meta; by default the request's"}}},
    {.name = "tap",
     .help = "Waits for a pipeline's next message, and gives a copy as {x, meta}.",
     .run = tap_pipeline,
     .args = {PIPELINE_ARGUMENT,
              {.name = "step",
               .type = "integer",
               .help = "after this step; 0, the default, is at the input"}}},
    {.name = "preview",
     .help = "The latest result of a pipeline that has `preview`, as {x}.",
     .run = preview_pipeline,
     .args = {PIPELINE_ARGUMENT}},
    {.name = "pause",
     .help = "Makes a pipeline take no more messages. It finishes those that it has.",
     .run = pause_pipeline,
     .args = {PIPELINE_ARGUMENT}},
    {.name = "resume",
     .help = "Lets a paused pipeline go on, or starts a stopped one anew.",
     .run = resume_pipeline,
     .args = {PIPELINE_ARGUMENT}},
    {.name = "reload",
     .help = "Reads the broker's config file again, and lists the changes once they are in force.",
     .run = reload},
    {.name = "share",
     .help = "The token with which a client on this host starts to use shared memory, or nil.",
     .run = share},
};

static size_t argument_count(const broker_op *op) {
    size_t count = 0;
    while (count < MOST_ARGUMENTS && op->args[count].name)
        count++;
    return count;
}

static mc_value describe_op(mc_arena *arena, const broker_op *op) {
    mc_value args = mc_map(arena, argument_count(op));
    for (const broker_argument *arg = op->args; arg < op->args + argument_count(op); arg++) {
        mc_value about = mc_map(arena, 3);
        mc_map_add(&about, "type", mc_str(arg->type));
        if (arg->required)
            mc_map_add(&about, "required", mc_bool(true));
        mc_map_add(&about, "help", mc_str(arg->help));
        mc_map_add(&args, arg->name, about);
    }
    mc_value about = mc_map(arena, 3);
    mc_map_add(&about, "help", mc_str(op->help));
    mc_map_add(&about, "stateful", mc_bool(false));
    mc_map_add(&about, "args", args);
    return about;
}

static mc_value describe_own_ops(mc_arena *arena) {
    mc_value all = mc_map(arena, MC_COUNT(ops));
    for (size_t i = 0; i < MC_COUNT(ops); i++)
        mc_map_add(&all, ops[i].name, describe_op(arena, &ops[i]));
    return mc_map_with(arena, mc_nil(), "broker", all);
}

static mc_status find_op(const mc_requester *requester, const broker_op **out, mc_error *err) {
    for (size_t i = 0; i < MC_COUNT(ops); i++) {
        if (strcmp(ops[i].name, requester->keys.op) == 0) {
            *out = &ops[i];
            return MC_OK;
        }
    }
    mc_value actors = describe_own_ops(requester->arena), none;
    MC_TRY(mc_arena_check(requester->arena, err));
    mc_find_op(actors, "broker", requester->keys.op, &none, err); /* which lists the known ones */
    return MC_UNKNOWN_OP;
}

static mc_status read_arguments(const broker_op *op, mc_value given, mc_value *out, mc_error *err) {
    const char *names[MOST_ARGUMENTS];
    size_t count = argument_count(op);
    for (size_t i = 0; i < count; i++)
        names[i] = op->args[i].name;
    MC_TRY(mc_map_pick(given, names, count, "argument", out, err));
    for (size_t i = 0; i < count; i++)
        if (op->args[i].required && out[i].kind == MC_NIL)
            return mc_fail(err, MC_BAD_ARGUMENT, "%s is missing", names[i]);
    return MC_OK;
}

mc_status mc_broker_actor_handle(mc_core *core, const mc_requester *requester, mc_error *err) {
    const mc_request_keys *keys = &requester->keys;
    broker_call call = {.core = core, .requester = requester, .arena = requester->arena};
    const broker_op *op;
    MC_TRY(find_op(requester, &op, err));
    MC_TRY(mc_find_mesh(core, keys->mesh, &call.mesh, err));
    if (*keys->select || keys->split.size || keys->joins || keys->keep || keys->retries)
        return mc_fail(err, MC_BAD_REQUEST,
                       "the broker actor takes no select, split, join, keep or retries");
    MC_TRY(read_arguments(op, keys->args, call.args, err));
    MC_TRY(op->run(&call, err));
    if (!call.is_deferred)
        mc_reply_result(core, requester, call.result);
    return MC_OK;
}
