#include "broker/core/requests/kept_writes.h"

#include "broker/core/clients/deferred_reply.h"
#include "broker/core/clients/reply.h"
#include "broker/core/requests/kept_record.h"
#include "broker/core/state.h"

typedef struct mc_kept_change {
    struct mc_kept_change *prev, *next;
    mc_kept_record record;
    mc_deferred_reply *reply;
    mc_request *request; /* this and its entry are NULL in a removal */
    mc_replay_entry *entry;
} kept_change;

static void free_change(mc_core *core, kept_change *change) {
    mc_deferred_reply_destroy(core, &change->reply);
    mc_kept_record_clear(&change->record);
    free(change);
}

static kept_change *new_change(mc_core *core, const mc_requester *requester, const mc_mesh *mesh,
                               const char *name) {
    kept_change *change = malloc(sizeof *change);
    if (!change)
        return NULL;
    *change =
        (kept_change){.record = {.mesh = strdup(mesh->config->name), .name = strdup(name)},
                      .reply = mc_deferred_reply_new(core, requester, "the write to state_dir")};
    if (change->record.mesh && change->record.name && change->reply)
        return change;
    free_change(core, change);
    return NULL;
}

mc_status mc_kept_write(mc_core *core, mc_request *request, mc_error *err) {
    kept_change *change = new_change(core, &request->requester, request->mesh, request->kept->name);
    if (!change)
        return mc_fail_memory(err);
    if (mc_kept_record_fill(request->kept, &change->record, err)) {
        free_change(core, change);
        return err->code;
    }
    mc_deferred_reply_set_deadline(core, change->reply, request->deadline_ms);
    change->request = mc_request_ref(request);
    change->entry = mc_replay_log_propose(&core->replay_log, request);
    DL_APPEND(core->replay_log.changes, change);
    return MC_OK;
}

mc_status mc_kept_write_removal(mc_core *core, const mc_requester *requester, const mc_mesh *mesh,
                                const char *name, mc_error *err) {
    kept_change *change = new_change(core, requester, mesh, name);
    if (!change)
        return mc_fail_memory(err);
    DL_APPEND(core->replay_log.changes, change);
    return MC_OK;
}

mc_kept_record *mc_core_next_write(const mc_core *core) {
    return core->replay_log.changes ? &core->replay_log.changes->record : NULL;
}

static void finish_keep(mc_core *core, kept_change *change) {
    mc_replay_log_confirm(&core->replay_log, change->entry);
    if (!change->reply->is_answered)
        mc_reply_final(core, change->request);
}

/* A reload may have removed the mesh, once an earlier write had left it with nothing kept. */
static void finish_removal(mc_core *core, kept_change *change) {
    mc_mesh *mesh;
    mc_error gone;
    if (mc_find_mesh(core, change->record.mesh, &mesh, &gone) == MC_OK)
        mc_replay_log_forget(core, mesh, change->record.name);
    mc_deferred_reply_succeed(core, &change->reply,
                              MC_MAP_OF(mc_entry("forgotten", mc_str(change->record.name))));
}

static void fail_change(mc_core *core, kept_change *change, const mc_error *fault) {
    mc_error why;
    mc_error_set(&why, fault->code, "'%.80s' is %s: %s", change->record.name,
                 change->request ? "not kept, though its workers ran it" : "still kept",
                 fault->text);
    mc_core_log(core, MC_LOG_ERROR, NULL, "%s", why.text);
    if (change->entry)
        mc_replay_log_remove(&core->replay_log, change->entry);
    mc_deferred_reply_fail(core, &change->reply, &why);
}

void mc_core_written(mc_core *core, const mc_error *fault, int64_t now_ms) {
    kept_change *change = core->replay_log.changes;
    assert(change);
    core->now_ms = now_ms;
    DL_DELETE(core->replay_log.changes, change); // NOLINT(clang-analyzer-unix.Malloc): utlist
    if (fault)
        fail_change(core, change, fault);
    else if (change->request)
        finish_keep(core, change);
    else
        finish_removal(core, change);
    if (change->request)
        mc_request_unref(core, change->request);
    free_change(core, change);
}

void mc_kept_writes_clear(mc_core *core) {
    mc_error why;
    mc_error_set(&why, MC_CANCELLED, "the broker is stopping");
    while (core->replay_log.changes)
        mc_core_written(core, &why, core->now_ms);
}
