#include "broker/config/diff.h"
#include "broker/core/dispatch/workload.h"
#include "broker/core/state.h"
#include "codec/base/text.h"

typedef enum { KEPT, RESIZED, RESTARTED, NEW } change_kind;

static mc_mesh *find_in(mc_mesh *list, const char *name) {
    while (list && strcmp(list->config->name, name) != 0)
        list = list->next;
    return list;
}

static void set_config(const mc_mesh_config **field, const mc_mesh_config *config) {
    const mc_config *previous = (*field)->root;
    mc_config_ref(config->root);
    *field = config;
    mc_config_unref(&previous);
}

/* ---- What a mesh needs ---- */

static bool workers_suit(const mc_mesh *mesh, const mc_mesh_config *config) {
    const mc_mesh_config *suits = config;
    for (int32_t rank = 0; rank < mesh->count; rank++) {
        const mc_mesh_config *own = mesh->workers[rank]->config;
        if (own != suits && !mc_mesh_same_workers(own, config))
            return false;
        suits = own;
    }
    return true;
}

/* `init` sees the whole mesh. Only of the built-in ops is it known that they look at it only for
 * `split`. */
static bool start_depends_on_size(const mc_mesh_config *config) {
    for (uint32_t i = 0; i < config->init.size; i++) {
        mc_value step = config->init.items[i];
        if (!mc_value_is(mc_map_get(step, "actor"), MC_STEP_DEFAULT_ACTOR) ||
            mc_map_get(mc_map_get(step, "args"), "split").kind)
            return true;
    }
    return config->restart == MC_RESTART_TOGETHER;
}

static bool keeps_coordinates(const mc_slice *from, mc_slice to) {
    to.sizes[0] = from->sizes[0];
    return strcmp(mc_slice_text(from).text, mc_slice_text(&to).text) == 0;
}

static bool is_being_changed(const mc_mesh *mesh, const mc_mesh_config *to) {
    return mesh->change.is_restarting || mesh->change.rolls_back ||
           (mesh->restart.config && !mc_mesh_same_workers(mesh->restart.config, to));
}

/* `mesh` is the listed one of that name, or NULL. */
static change_kind kind_of(const mc_mesh *mesh, const mc_mesh_config *to) {
    if (!mesh)
        return NEW;
    if (mc_mesh_same_shape(mesh->config, to))
        return workers_suit(mesh, to) && !is_being_changed(mesh, to) ? KEPT : RESTARTED;
    bool can_resize = mc_mesh_same_workers(mesh->config, to) && !start_depends_on_size(to) &&
                      keeps_coordinates(&mesh->config->shape, to->shape);
    return can_resize ? RESIZED : NEW;
}

/* ---- Checking ---- */

static bool keeps_shape(const mc_mesh *mesh, const mc_config *next) {
    const mc_mesh_config *to = mc_config_mesh(next, mesh->config->name);
    return to && mc_mesh_same_shape(mesh->config, to);
}

/* A kept request's calls hold pieces and coordinates of the shape that it was made for. */
static mc_status check_kept(const mc_core *core, const mc_mesh *mesh, const mc_config *next,
                            mc_error *err) {
    const mc_replay_entry *lists[] = {core->replay_log.entries, core->replay_log.reserved};
    char names[240] = "";
    if (keeps_shape(mesh, next))
        return MC_OK;
    bool has_any = false;
    for (size_t i = 0; i < MC_COUNT(lists); i++) {
        for (const mc_replay_entry *entry = lists[i]; entry; entry = entry->next) {
            has_any |= entry->mesh == mesh;
            if (entry->mesh == mesh)
                mc_text_list(names, sizeof names, entry->name);
        }
    }
    if (!has_any)
        return MC_OK;
    return mc_fail(err, MC_DENIED,
                   "mesh %s would be %s, and its kept requests would no longer fit: %s. Drop them "
                   "with broker.forget, and reload again",
                   mesh->config->name,
                   mc_config_mesh(next, mesh->config->name) ? "resized" : "removed", names);
}

mc_status mc_mesh_check_may_keep(const mc_core *core, const mc_mesh *mesh, mc_error *err) {
    if (!core->reload.next || keeps_shape(mesh, core->reload.next))
        return MC_OK;
    return mc_fail(err, MC_UNAVAILABLE, "keep: a reload is resizing or removing mesh %s",
                   mesh->config->name);
}

static mc_status check_step_state(const mc_mesh *mesh, mc_error *err) {
    for (int32_t rank = 0; rank < mesh->count; rank++) {
        const mc_worker_life *life = &mesh->workers[rank]->life;
        if (life->state == MC_WORKER_UP && life->holds_step_state)
            return mc_fail(
                err, MC_DENIED,
                "worker %s/%d holds the state of a pipeline's step, which a change of its "
                "mesh would lose. First reload with on_restart: continue in that pipeline",
                mesh->config->name, rank);
    }
    return MC_OK;
}

static mc_status check_twin(const mc_mesh_config *to, mc_error *err) {
    if (to->launch != MC_LAUNCH_EXTERNAL && !to->drain_first)
        return MC_OK;
    return mc_fail(err, MC_UNSUPPORTED,
                   "meshes.%s.shape cannot change so while the broker runs: all its workers would "
                   "start anew beside the old, which %s rules out. Remove the mesh in one reload, "
                   "and add it in the next",
                   to->name, to->drain_first ? "drain_first" : "launch: external");
}

mc_status mc_mesh_changes_check(mc_core *core, const mc_config *next, mc_error *err) {
    for (const mc_mesh *mesh = core->meshes; mesh; mesh = mesh->next) {
        const mc_mesh_config *to = mc_config_mesh(next, mesh->config->name);
        MC_TRY(check_kept(core, mesh, next, err));
        if (to && kind_of(mesh, to) != KEPT)
            MC_TRY(check_step_state(mesh, err));
        if (to && kind_of(mesh, to) == NEW)
            MC_TRY(check_twin(to, err));
    }
    return MC_OK;
}

/* ---- Preparing. Each function does what it can now, and gives MC_UNAVAILABLE until it is done. */

/* Once whatever else is happening to the mesh has ended. */
static bool claim(mc_mesh *mesh) {
    mc_mesh_change *change = &mesh->change;
    if (!change->is_claimed)
        change->is_claimed = mesh->restart.phase == MC_RESTART_IDLE && !change->rolls_back &&
                             !change->is_superseded && !change->leaving &&
                             mesh->members == mesh->count;
    return change->is_claimed;
}

/* Nothing says when an external worker will come, so none is waited for. */
static mc_status await_workers(const mc_mesh *mesh, int32_t first, int32_t end, mc_error *err) {
    mc_status status = MC_OK;
    for (int32_t rank = first; rank < end; rank++) {
        const mc_worker *worker = mesh->workers[rank];
        if (mc_worker_is_external(worker) || worker->life.state == MC_WORKER_UP)
            continue;
        if (worker->life.losses)
            return mc_fail(err, MC_FAILED, "the new worker %s/%d %s", mesh->config->name, rank,
                           worker->life.fault);
        status = MC_UNAVAILABLE;
    }
    return status;
}

static mc_status add_ranks(mc_core *core, mc_mesh *mesh, const mc_mesh_config *to, mc_error *err) {
    int32_t count = mc_slice_count(&to->shape);
    mc_worker **workers = reallocarray(mesh->workers, (size_t)count, sizeof(mc_worker *));
    if (workers)
        mesh->workers = workers;
    if (!workers || !mc_workloads_make_room(mesh, count))
        return mc_fail_memory(err);
    for (int32_t rank = mesh->count; rank < count; rank++) {
        mesh->workers[rank] = mc_worker_new(core, mesh, to, rank);
        if (!mesh->workers[rank])
            return mc_fail_memory(err);
        mesh->change.joining++;
    }
    return MC_OK;
}

static mc_status prepare_resized(mc_core *core, mc_mesh *mesh, const mc_mesh_config *to,
                                 mc_error *err) {
    if (!claim(mesh))
        return MC_UNAVAILABLE;
    if (mc_slice_count(&to->shape) > mesh->count + mesh->change.joining)
        MC_TRY(add_ranks(core, mesh, to, err));
    return await_workers(mesh, mesh->count, mesh->count + mesh->change.joining, err);
}

/* True once no process of the mesh is yet to say its first hello. */
static bool supersede(mc_core *core, mc_mesh *mesh) {
    bool is_clear = true;
    mesh->change.is_superseded = true;
    for (int32_t rank = 0; rank < mesh->count; rank++) {
        mc_worker *worker = mesh->workers[rank];
        if (worker->life.state != MC_WORKER_DOWN || !worker->life.launched)
            continue;
        mc_worker_stop(core, worker);
        is_clear = false;
    }
    return is_clear;
}

static mc_status prepare_new(mc_core *core, mc_mesh *old, const mc_mesh_config *to, mc_error *err) {
    mc_mesh *mesh = find_in(core->reload.unlisted, to->name);
    if (mesh && mesh->change.standing == MC_MESH_LEAVING)
        return MC_UNAVAILABLE;
    if (mesh)
        return await_workers(mesh, 0, mesh->count, err);
    if (old && !(claim(old) && supersede(core, old)))
        return MC_UNAVAILABLE;
    if (!mc_mesh_add(core, &core->reload.unlisted, to))
        return mc_fail_memory(err);
    mesh = find_in(core->reload.unlisted, to->name);
    return await_workers(mesh, 0, mesh->count, err);
}

static mc_status prepare_restarted(mc_core *core, mc_mesh *mesh, const mc_mesh_config *to,
                                   mc_error *err) {
    if (!claim(mesh))
        return MC_UNAVAILABLE;
    if (!mesh->change.is_restarting) {
        MC_TRY(mc_restart_begin(core, mesh, to, false, err));
        mesh->change.is_restarting = true;
    }
    return mc_restart_outcome(mesh, err);
}

/* What only adds workers. */
static mc_status prepare_additions(mc_core *core, mc_error *err) {
    const mc_config *next = core->reload.next;
    mc_status all = MC_OK;
    for (const mc_mesh_config *to = next->meshes; to < next->meshes + next->mesh_count; to++) {
        mc_mesh *mesh = find_in(core->meshes, to->name);
        change_kind kind = kind_of(mesh, to);
        mc_status status = kind == NEW       ? prepare_new(core, mesh, to, err)
                           : kind == RESIZED ? prepare_resized(core, mesh, to, err)
                                             : MC_OK;
        if (status && status != MC_UNAVAILABLE)
            return status;
        all = all ? all : status;
    }
    return all;
}

/* Restarts come last, and one at a time: undoing one costs its workers their tensors. */
mc_status mc_mesh_changes_prepare(mc_core *core, mc_error *err) {
    MC_TRY(prepare_additions(core, err));
    for (mc_mesh *mesh = core->meshes; mesh; mesh = mesh->next) {
        const mc_mesh_config *to = mc_config_mesh(core->reload.next, mesh->config->name);
        if (!to && !claim(mesh))
            return MC_UNAVAILABLE;
        if (to && kind_of(mesh, to) == RESTARTED)
            MC_TRY(prepare_restarted(core, mesh, to, err));
    }
    return MC_OK;
}

/* ---- Leaving ---- */

/* Its ranks from `count` on begin to leave. */
static void shrink(mc_core *core, mc_mesh *mesh, int32_t count) {
    mc_mesh_change *change = &mesh->change;
    assert(!change->leaving);
    change->leaving = mesh->count + change->joining - count;
    change->joining = 0;
    change->old_requests = count < mesh->count ? change->requests : 0;
    change->last_old = count < mesh->count ? core->requests.last_arrival : 0;
    mesh->count = count;
}

static void dismiss(mc_core *core, mc_mesh *mesh) {
    mesh->change.standing = MC_MESH_LEAVING;
    shrink(core, mesh, 0);
}

static void retire_drained_ranks(mc_core *core, mc_mesh *mesh) {
    mc_mesh_change *change = &mesh->change;
    for (; change->leaving && !change->old_requests; change->leaving--)
        mc_worker_retire(core, mesh->workers[mesh->count + change->leaving - 1]);
}

static void roll_back(mc_core *core, mc_mesh *mesh) {
    mc_error err;
    mesh->change.rolls_back = false;
    if (workers_suit(mesh, mesh->config) || core->draining)
        return;
    mc_core_log(core, MC_LOG_WARNING, NULL, "reload: mesh %s goes back to the config in force",
                mesh->config->name);
    if (mc_restart_begin(core, mesh, mesh->config, true, &err))
        mc_core_log(core, MC_LOG_ERROR, NULL, "reload: %s", err.text);
}

void mc_mesh_changes_tick(mc_core *core) {
    for (mc_mesh *mesh = core->reload.unlisted, *next; mesh; mesh = next) {
        next = mesh->next;
        retire_drained_ranks(core, mesh);
        if (mesh->change.standing == MC_MESH_LEAVING && mesh->members == 0)
            mc_mesh_remove(&core->reload.unlisted, mesh);
    }
    for (mc_mesh *mesh = core->meshes; mesh; mesh = mesh->next) {
        mc_mesh_change *change = &mesh->change;
        retire_drained_ranks(core, mesh);
        if (change->rolls_back && mesh->restart.phase == MC_RESTART_IDLE)
            roll_back(core, mesh);
        if (change->is_superseded && !change->is_claimed &&
            !find_in(core->reload.unlisted, mesh->config->name)) {
            change->is_superseded = false;
            mc_supervisor_wake(core);
        }
    }
}

/* ---- The two endings ---- */

void mc_mesh_changes_abort(mc_core *core, const mc_error *why) {
    for (mc_mesh *mesh = core->reload.unlisted; mesh; mesh = mesh->next)
        if (mesh->change.standing == MC_MESH_JOINING)
            dismiss(core, mesh);
    for (mc_mesh *mesh = core->meshes; mesh; mesh = mesh->next) {
        mc_mesh_change *change = &mesh->change;
        if (change->joining)
            shrink(core, mesh, mesh->count);
        if (change->is_restarting)
            mc_restart_cancel(core, mesh, why->text);
        change->rolls_back |= change->is_restarting;
        change->is_claimed = change->is_restarting = false;
    }
    mc_supervisor_wake(core);
}

static bool stops_a_pipeline(const mc_config *config, const mc_mesh_config *mesh) {
    for (size_t i = 0; i < config->pipeline_count; i++) {
        const mc_pipeline_config *pipeline = &config->pipelines[i];
        for (uint32_t step = 0; step < pipeline->steps.size; step++) {
            mc_value name = mc_map_get(pipeline->steps.items[step], "mesh");
            if (pipeline->on_restart == MC_ON_RESTART_STOP &&
                (name.kind ? mc_value_is(name, mesh->name) : mesh == config->meshes))
                return true;
        }
    }
    return false;
}

/* Its workers move to the new config too, so that the old one can be freed. */
static void switch_mesh(mc_core *core, mc_mesh *mesh, const mc_mesh_config *to) {
    mc_mesh_change *change = &mesh->change;
    int32_t count = mc_slice_count(&to->shape);
    bool guards_state = stops_a_pipeline(core->reload.next, to);
    if (count < mesh->count)
        shrink(core, mesh, count);
    assert(count == mesh->count + change->joining);
    mesh->count = count;
    change->joining = 0;
    change->standing = MC_MESH_LISTED;
    change->is_claimed = change->is_restarting = false;
    set_config(&mesh->config, to);
    for (int32_t rank = 0; rank < count; rank++) {
        mc_worker *worker = mesh->workers[rank];
        worker->life.holds_step_state &= guards_state;
        if (mc_mesh_same_workers(worker->config, to))
            set_config(&worker->config, to);
    }
}

void mc_mesh_changes_commit(mc_core *core) {
    const mc_config *next = core->reload.next;
    mc_mesh *listed = NULL;
    for (const mc_mesh_config *to = next->meshes; to < next->meshes + next->mesh_count; to++) {
        mc_mesh *mesh = find_in(core->reload.unlisted, to->name);
        bool is_new = mesh && mesh->change.standing == MC_MESH_JOINING;
        mc_mesh **list = is_new ? &core->reload.unlisted : &core->meshes;
        mesh = find_in(*list, to->name);
        LL_DELETE(*list, mesh);
        LL_APPEND(listed, mesh);
        switch_mesh(core, mesh, to);
    }
    for (mc_mesh *mesh = core->meshes; mesh; mesh = mesh->next)
        dismiss(core, mesh);
    LL_CONCAT(core->reload.unlisted, core->meshes);
    core->meshes = listed;
    mc_supervisor_meshes_changed(core);
}

/* ---- Hellos ---- */

static bool has_returned_to(const mc_mesh *mesh, mc_value hello) {
    for (int32_t rank = 0; rank < mc_mesh_ranks_in_use(mesh); rank++)
        if (mc_hello_same_instance(&mesh->workers[rank]->hello, hello))
            return true;
    return false;
}

/* Of two twins, the superseded one hears only from processes that it has had. */
mc_status mc_mesh_for_hello(mc_core *core, const char *name, mc_value hello, mc_mesh **out,
                            mc_error *err) {
    mc_mesh *unlisted = find_in(core->reload.unlisted, name ? name : core->meshes->config->name);
    mc_status status = mc_find_mesh(core, name, out, err);
    if (!unlisted)
        return status;
    if (status || has_returned_to(unlisted, hello) ||
        ((*out)->change.is_superseded && !has_returned_to(*out, hello)))
        *out = unlisted;
    return MC_OK;
}
