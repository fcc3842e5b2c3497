#include "broker/core/state.h"

mc_op_list *mc_op_list_for(mc_mesh *mesh, mc_value actors) {
    mc_op_list *list = mesh->op_lists.all;
    mc_error err;
    while (list && !mc_value_equal(list->actors, actors))
        list = list->next;
    if (list) {
        list->refs++;
        return list;
    }
    mc_arena *arena = mc_arena_new();
    list = arena ? mc_arena_alloc(arena, 1, sizeof *list) : NULL;
    if (list)
        *list = (mc_op_list){.arena = arena, .actors = mc_value_copy(arena, actors), .refs = 1};
    if (!list || mc_arena_check(arena, &err)) {
        mc_arena_destroy(&arena);
        return NULL;
    }
    DL_APPEND(mesh->op_lists.all, list);
    return list;
}

void mc_op_list_unref(mc_mesh *mesh, mc_op_list **list_at) {
    mc_op_list *list = *list_at;
    *list_at = NULL;
    if (!list || --list->refs)
        return;
    assert(list->offered_by == 0);
    DL_DELETE(mesh->op_lists.all, list);
    mc_arena *arena = list->arena;
    mc_arena_destroy(&arena);
}

/* Lays one map over another, and with `depth` does the same for the maps inside them. */
static mc_value overlay(mc_arena *arena, mc_value under, mc_value over, int depth) {
    if (under.kind != MC_MAP || over.kind != MC_MAP || depth < 0)
        return over;
    for (const mc_pair *pair = over.pairs; pair < over.pairs + over.size; pair++) {
        if (pair->key.kind != MC_STR)
            continue;
        mc_value old = mc_map_get(under, pair->key.bytes);
        mc_value both = overlay(arena, old, pair->value, depth - 1);
        if (!mc_value_equal(old, both))
            under = mc_map_with(arena, under, pair->key.bytes, both);
    }
    return under;
}

/* Without the memory to merge the lists, the mesh offers the newest. */
static void merge(mc_core *core, mc_mesh *mesh) {
    mc_arena *scratch = mc_arena_new();
    mc_op_list *newest = NULL, *merged = NULL;
    mc_value actors = mc_nil();
    mc_error err;
    for (mc_op_list *list = mesh->op_lists.all; list; list = list->next) {
        newest = list->offered_by ? list : newest;
        if (list->offered_by && scratch)
            actors = overlay(scratch, actors, list->actors, 1);
    }
    if (actors.kind && mc_arena_check(scratch, &err) == MC_OK)
        merged = mc_op_list_for(mesh, actors);
    mc_arena_destroy(&scratch);
    if (!newest)
        return;
    if (!merged) {
        merged = newest;
        merged->refs++;
    }
    mc_op_list_unref(mesh, &mesh->op_lists.offered);
    mesh->op_lists.offered = merged;
    mesh->actors = merged->actors;
    core->supervisor.epoch++;
}

void mc_op_lists_offer(mc_core *core, const mc_worker *worker) {
    if (worker->hello.ops->offered_by++ == 0)
        merge(core, worker->mesh);
}

void mc_op_lists_withdraw(mc_core *core, const mc_worker *worker) {
    assert(worker->hello.ops->offered_by > 0);
    if (--worker->hello.ops->offered_by == 0)
        merge(core, worker->mesh);
}

void mc_op_lists_clear(mc_mesh *mesh) {
    mc_op_list_unref(mesh, &mesh->op_lists.offered);
    mesh->actors = mc_nil();
    assert(!mesh->op_lists.all);
}
