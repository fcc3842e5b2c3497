#include "broker/core/restart/restart_request.h"

#include "broker/core/clients/deferred_reply.h"
#include "broker/core/state.h"

typedef struct mc_restart_request {
    struct mc_restart_request *prev, *next;
    mc_arena *arena; /* holds it */
    mc_deferred_reply *reply;
    mc_value replaced; /* a map of meshes' names to counts. By name, as a reload may remove one */
    mc_value skipped;  /* a list of names */
    uint32_t done;     /* of the meshes in `replaced` */
    bool force, has_begun_next;
} restart_request;

static void destroy(mc_core *core, restart_request *request) {
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): misreads utlist
    DL_DELETE(core->restart_requests, request);
    mc_deferred_reply_destroy(core, &request->reply);
    mc_arena *arena = request->arena;
    mc_arena_destroy(&arena);
}

void mc_restart_requests_clear(mc_core *core) {
    while (core->restart_requests)
        destroy(core, core->restart_requests);
}

/* MC_OK once every mesh is done. `is_running` says that there is no outcome yet. */
static mc_status advance(mc_core *core, restart_request *request, bool *is_running, mc_error *err) {
    for (; request->done < request->replaced.size; request->done++) {
        mc_pair *next = &request->replaced.pairs[request->done];
        mc_mesh *mesh;
        if (mc_find_mesh(core, next->key.bytes, &mesh, err))
            continue; /* a reload has removed it before its turn */
        if (!request->has_begun_next)
            MC_TRY(mc_restart_begin(core, mesh, NULL, request->force, err));
        mc_status status = mc_restart_outcome(mesh, err);
        *is_running = request->has_begun_next = status == MC_UNAVAILABLE;
        MC_TRY(status);
        next->value = mc_int(mesh->restart.replaced);
    }
    return MC_OK;
}

static void follow(mc_core *core, restart_request *request) {
    bool is_running = false;
    mc_error err;
    mc_status status = advance(core, request, &is_running, &err);
    if (is_running)
        return;
    if (status)
        mc_deferred_reply_fail(core, &request->reply, &err);
    else
        mc_deferred_reply_succeed(core, &request->reply,
                                  MC_MAP_OF(mc_entry("replaced", request->replaced),
                                            mc_entry("skipped", request->skipped)));
    destroy(core, request);
}

void mc_restart_requests_tick(mc_core *core) {
    for (restart_request *request = core->restart_requests, *next; request; request = next) {
        next = request->next;
        follow(core, request);
    }
}

static mc_status list_meshes(mc_core *core, restart_request *request, const mc_mesh *only,
                             mc_error *err) {
    request->replaced = mc_map(request->arena, core->config->mesh_count);
    request->skipped = mc_list(request->arena, core->config->mesh_count);
    for (size_t i = 0; i < core->config->mesh_count; i++) {
        mc_value name = mc_str_copy(request->arena, core->config->meshes[i].name);
        mc_mesh *mesh;
        MC_TRY(mc_arena_check(request->arena, err));
        MC_TRY(mc_find_mesh(core, name.bytes, &mesh, err));
        if (!only && mesh->config->launch == MC_LAUNCH_EXTERNAL) {
            mc_list_add(&request->skipped, name);
        } else if (!only || mesh == only) {
            MC_TRY(mc_restart_check(core, mesh, request->force, err));
            mc_map_add(&request->replaced, name.bytes, mc_int(0));
        }
    }
    return MC_OK;
}

mc_status mc_restart_request_begin(mc_core *core, const mc_requester *requester, mc_mesh *only,
                                   bool force, mc_error *err) {
    mc_arena *arena = mc_arena_new();
    restart_request *request = arena ? mc_arena_alloc(arena, 1, sizeof *request) : NULL;
    if (!request) {
        mc_arena_destroy(&arena);
        return mc_fail_memory(err);
    }
    *request = (restart_request){.arena = arena, .force = force};
    DL_APPEND(core->restart_requests, request);
    mc_status status = list_meshes(core, request, only, err);
    if (status == MC_OK)
        request->reply = mc_deferred_reply_new(core, requester, "the restart");
    if (!request->reply) {
        destroy(core, request);
        return status ? status : mc_fail_memory(err);
    }
    follow(core, request);
    return MC_OK;
}

int64_t mc_restart_requests_cancel(mc_core *core, const mc_mesh *only) {
    int64_t count = 0;
    for (size_t i = 0; i < core->config->mesh_count; i++) {
        mc_mesh *mesh;
        mc_error err;
        if (mc_find_mesh(core, core->config->meshes[i].name, &mesh, &err) || (only && mesh != only))
            continue;
        count += mc_restart_outcome(mesh, &err) == MC_UNAVAILABLE;
        mc_restart_cancel(core, mesh, "it was cancelled");
    }
    return count;
}
