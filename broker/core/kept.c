/* `keep`: the latest successful request of each name, which a restarted worker runs again. */
#include "broker/core/state.h"

enum { MOST_NAMES = 1024 };

typedef struct mc_kept {
    struct mc_kept *prev, *next;
    char *name;
    int64_t number;
    const mc_mesh *mesh;
    mc_slice slice;
    size_t bytes;
    int32_t count;
    struct {
        mc_msg call;
        int32_t starts; /* of its worker, when it was admitted */
    } ranks[];
} mc_kept;

void mc_kept_destroy(mc_kept **kept) {
    if (!*kept)
        return;
    for (int32_t i = 0; i < (*kept)->count; i++)
        mc_msg_clear(&(*kept)->ranks[i].call);
    free((*kept)->name);
    free(*kept);
    *kept = NULL;
}

static void forget(mc_core *core, mc_kept *kept) {
    DL_DELETE(core->kept, kept);
    core->kept_bytes -= kept->bytes;
    mc_kept_destroy(&kept);
}

void mc_kept_clear(mc_core *core) {
    while (core->kept)
        forget(core, core->kept);
}

static mc_kept *find(const mc_core *core, const mc_mesh *mesh, const char *name, size_t *others) {
    mc_kept *found = NULL;
    *others = 0;
    for (mc_kept *kept = core->kept; kept; kept = kept->next)
        if (kept->mesh == mesh && strcmp(kept->name, name) == 0)
            found = kept;
        else
            ++*others;
    return found;
}

/* They never leave the queue's budget, so they may fill only half of it. */
static mc_status check_room(const mc_core *core, const mc_request *request, mc_error *err) {
    size_t others, limit = (size_t)core->config->limits.queue_bytes / 2;
    const mc_kept *replaced =
        find(core, request->tasks->worker->mesh, request->origin.spec.keep, &others);
    size_t bytes = core->kept_bytes - (replaced ? replaced->bytes : 0) + request->held_bytes;
    if (others >= MOST_NAMES)
        return mc_fail(err, MC_TOO_LARGE, "keep: %d names are already kept", MOST_NAMES);
    if (bytes > limit)
        return mc_fail(err, MC_TOO_LARGE,
                       "keep: kept requests would hold %zu bytes, over half of limits.queue_bytes",
                       bytes);
    return MC_OK;
}

mc_status mc_kept_prepare(const mc_core *core, mc_request *request, mc_error *err) {
    MC_TRY(check_room(core, request, err));
    mc_kept *kept = request->kept =
        calloc(1, sizeof *kept + (size_t)request->count * sizeof *kept->ranks);
    if (!kept || !(kept->name = strdup(request->origin.spec.keep)))
        return mc_fail_memory(err);
    kept->number = request->number;
    kept->mesh = request->tasks->worker->mesh;
    kept->slice = request->slice;
    kept->bytes = request->held_bytes;
    kept->count = request->count;
    for (int32_t i = 0; i < request->count; i++) {
        kept->ranks[i].starts = request->tasks[i].worker->starts;
        MC_TRY(mc_msg_share(&request->tasks[i].call, &kept->ranks[i].call, err));
    }
    return MC_OK;
}

/* A worker may have done its part, died and passed this point of its replay while others ran on. */
static void catch_up(mc_core *core, const mc_kept *kept) {
    for (int32_t i = 0; i < kept->count; i++) {
        mc_worker *worker = &kept->mesh->workers[mc_slice_rank(&kept->slice, i)];
        bool missed = worker->state == MC_UP
                          ? worker->starts != kept->ranks[i].starts
                          : worker->state == MC_STARTING && worker->replayed > kept->number;
        if (missed) /* starting afresh is the one way to keep the order */
            mc_worker_lose_soon(core, worker, "restarted before a kept request had ended");
    }
}

static int by_number(const mc_kept *a, const mc_kept *b) {
    return a->number < b->number ? -1 : 1;
}

void mc_kept_commit(mc_core *core, mc_request *request) {
    size_t others;
    mc_kept *kept = request->kept, *replaced = find(core, kept->mesh, kept->name, &others);
    if (replaced && replaced->number > kept->number)
        return;
    if (replaced)
        forget(core, replaced);
    request->kept = NULL;
    DL_INSERT_INORDER(core->kept, kept, by_number);
    core->kept_bytes += kept->bytes;
    catch_up(core, kept);
}

mc_status mc_kept_replay(mc_core *core, mc_worker *worker, bool *sent, mc_error *err) {
    for (mc_kept *kept = core->kept; kept; kept = kept->next) {
        int32_t index =
            kept->mesh == worker->mesh ? mc_slice_cast_rank(&kept->slice, worker->rank) : -1;
        if (index >= 0 && kept->number > worker->replayed) {
            worker->replayed = kept->number;
            *sent = true;
            return mc_admit_kept(core, worker, kept->number, &kept->ranks[index].call, err);
        }
    }
    *sent = false;
    return MC_OK;
}

const char *mc_kept_name(const mc_core *core, int64_t number) {
    for (const mc_kept *kept = core->kept; kept; kept = kept->next)
        if (kept->number == number)
            return kept->name;
    return "(since replaced)";
}
