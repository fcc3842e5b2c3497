#include "actors/tensor/collective/nccl.h"

#include "actors/tensor/collective/nccl_start.h"

static mc_value id_value(const mc_group_id *id) {
    return mc_bin(id->bytes, sizeof id->bytes);
}

mc_value mc_nccl_token(const mc_comm *comm) {
    const mc_nccl_group *cached = mc_nccl_groups_find(comm->call->runtime, &comm->group);
    return cached ? id_value(&cached->id) : mc_nil();
}

static bool all_have(const mc_comm *comm, const mc_nccl_group *cached) {
    for (int32_t i = 0; i < comm->members; i++)
        if (!mc_value_equal(mc_map_get(mc_comm_announcement(comm, i), "group"),
                            id_value(&cached->id)))
            return false;
    return true;
}

static mc_status start_anew(mc_comm *comm, mc_nccl_group **cached, mc_error *err) {
    mc_runtime *runtime = comm->call->runtime;
    mc_group_id id;
    mc_group *group;
    if (*cached)
        mc_nccl_groups_leave(runtime, *cached);
    mc_nccl_groups_make_room(runtime);
    MC_TRY(mc_nccl_start(comm, &id, &group, err));
    return mc_nccl_groups_add(runtime, &comm->group, &id, group, cached, err);
}

mc_status mc_nccl_open(mc_comm *comm, mc_error *err) {
    mc_runtime *runtime = comm->call->runtime;
    mc_nccl_group *cached = mc_nccl_groups_find(runtime, &comm->group);
    if (cached && all_have(comm, cached))
        mc_nccl_groups_mark_used(runtime, cached);
    else
        MC_TRY(start_anew(comm, &cached, err));
    comm->nccl = cached->group ? cached : NULL;
    return MC_OK;
}

mc_status mc_nccl_collective(mc_comm *comm, const mc_collective *job, mc_error *err) {
    mc_runtime *runtime = comm->call->runtime;
    assert(comm->nccl);
    mc_status status = runtime->backend->collect(runtime->backend, comm->nccl->group, job,
                                                 &runtime->broker->interrupt, err);
    if (status) {
        mc_nccl_groups_leave(runtime, comm->nccl);
        comm->nccl = NULL;
    }
    return status;
}
