#include "actors/tensor/collective/communicator.h"

#include "actors/runtime/device.h"
#include "actors/runtime/memory.h"
#include "actors/tensor/collective/board_exchange.h"
#include "actors/tensor/collective/nccl.h"

#include <inttypes.h>
#include <stdio.h>

mc_status mc_comm_init(mc_call *call, const char *over, mc_comm *out, mc_error *err) {
    *out = (mc_comm){.call = call};
    MC_TRY(mc_slice_group(call->slice, call->runtime->rank, over, &out->group, err));
    out->member = mc_slice_cast_rank(&out->group, call->runtime->rank);
    out->members = mc_slice_count(&out->group);
    return MC_OK;
}

/* Only bytes travel: the rendezvous has settled the dtype and the shapes. */
static mc_status wrap(mc_call *call, const mc_tensor *tensor, mc_value *out, mc_error *err) {
    mc_tensor bytes = {.dtype = MC_UINT8,
                       .ndim = 1,
                       .shape = {(int64_t)tensor->data.size},
                       .data = tensor->data,
                       .on_device = tensor->on_device};
    MC_TRY(mc_download(call, &bytes, err));
    *out = mc_tensor_value(call->arena, &bytes);
    return MC_OK;
}

static mc_status add_data(mc_comm *comm, const mc_relay_data *data, mc_offer *offer,
                          mc_error *err) {
    mc_call *call = comm->call;
    if (data->whole)
        MC_TRY(wrap(call, data->whole, &offer->whole, err));
    if (data->parts)
        offer->parts = mc_list(call->arena, (size_t)comm->members);
    for (int32_t i = 0; data->parts && i < comm->members; i++) {
        mc_value part;
        MC_TRY(wrap(call, &data->parts[i], &part, err));
        mc_list_add(&offer->parts, part);
    }
    MC_TRY(mc_backend_finish(call->runtime->backend, err));
    return mc_arena_check(call->arena, err);
}

mc_status mc_comm_relay(mc_comm *comm, const mc_relay_data *data, mc_error *err) {
    mc_offer offer = {0};
    MC_TRY(add_data(comm, data, &offer, err));
    return mc_exchange(comm, &offer, &comm->relayed, err);
}

mc_status mc_comm_received(const mc_comm *comm, int32_t member, size_t size, mc_bytes *out,
                           mc_error *err) {
    static uint8_t nothing;
    mc_bytes got = comm->relayed.received[member];
    if (got.size != size)
        return mc_fail(err, MC_FAILED, "rank %d did not send the %zu bytes that it announced",
                       mc_slice_rank(&comm->group, member), size);
    *out = size ? got : (mc_bytes){.data = &nothing};
    return MC_OK;
}

mc_value mc_comm_announcement(const mc_comm *comm, int32_t member) {
    return comm->rendezvous.announcements[comm->rendezvous.are_alike ? 0 : member];
}

mc_value mc_comm_attachment(const mc_comm *comm, int32_t member) {
    return mc_map_get(mc_comm_announcement(comm, member), "note");
}

/* Every member compares with the first, so that all give the same error. */
static mc_status check_signatures(const mc_comm *comm, mc_error *err) {
    mc_value first = mc_map_get(mc_comm_announcement(comm, 0), "terms");
    for (int32_t i = 1; i < comm->members && !comm->rendezvous.are_alike; i++) {
        mc_value other = mc_map_get(mc_comm_announcement(comm, i), "terms");
        if (first.kind != MC_STR || other.kind != MC_STR || !mc_value_equal(first, other))
            return mc_fail(
                err, MC_BAD_ARGUMENT, "the ranks disagree: rank %d has %s, and rank %d %s",
                comm->group.offset, first.kind == MC_STR ? first.bytes : "no terms",
                mc_slice_rank(&comm->group, i), other.kind == MC_STR ? other.bytes : "none");
    }
    return MC_OK;
}

/* `shared` says whether two members are on the same one. */
static int32_t count_gpus(const mc_comm *comm, bool *shared) {
    int32_t count = 0;
    *shared = false;
    if (comm->rendezvous.are_alike && !mc_map_get(mc_comm_announcement(comm, 0), "gpu").kind)
        return 0;
    for (int32_t i = 0; i < comm->members; i++) {
        mc_value gpu = mc_map_get(mc_comm_announcement(comm, i), "gpu");
        count += gpu.kind != MC_NIL;
        for (int32_t other = 0; gpu.kind && other < i && !*shared; other++)
            *shared = mc_value_equal(gpu, mc_map_get(mc_comm_announcement(comm, other), "gpu"));
    }
    return count;
}

/* Workers of different releases read each other's announcements, so the keys are fixed: `terms` is
 * the signature, and `note` the attachment. `rounds` is explained in nccl_start.c.
 *
 * A CPU knows that its data will be relayed, so it brings it along and saves an exchange. */
mc_status mc_comm_rendezvous(mc_comm *comm, const char *signature, mc_value attachment,
                             const mc_relay_data *data, mc_error *err) {
    mc_call *call = comm->call;
    const mc_backend *backend = call->runtime->backend;
    bool may_use_nccl = data && backend->join;
    mc_offer offer = {.watch = may_use_nccl};
    if (data && !may_use_nccl)
        MC_TRY(add_data(comm, data, &offer, err));
    char agreed[400];
    snprintf(agreed, sizeof agreed, "%s %s", call->op, signature);
    offer.announcement = MC_MAP_OF(mc_entry("terms", mc_str(agreed)), mc_entry("note", attachment),
                                   mc_entry("gpu", mc_str(may_use_nccl ? backend->identity : NULL)),
                                   mc_entry("group", may_use_nccl ? mc_nccl_token(comm) : mc_nil()),
                                   mc_entry("rounds", may_use_nccl ? mc_bool(true) : mc_nil()));
    MC_TRY(mc_exchange(comm, &offer, &comm->rendezvous, err));
    comm->relayed = comm->rendezvous;
    MC_TRY(check_signatures(comm, err));
    MC_TRY(mc_board_set_up(comm, &comm->rendezvous, offer.watch, err));
    bool shared = false;
    int32_t gpus = data ? count_gpus(comm, &shared) : 0;
    if (gpus == 0)
        return MC_OK;
    if (gpus == comm->members && !shared)
        MC_TRY(mc_nccl_open(comm, err));
    return comm->nccl ? MC_OK : mc_comm_relay(comm, data, err);
}

void mc_comm_signature_of(const mc_tensor *own, int32_t axis, const char *signature, char *out,
                          size_t size) {
    int used = snprintf(out, size, "(%s) of %s[", signature, mc_dtype_name(own->dtype));
    for (int32_t i = 0; i < own->ndim; i++) {
        const char *comma = i ? ", " : "";
        if (i == axis)
            used += snprintf(out + used, size - (size_t)used, "%s*", comma);
        else
            used += snprintf(out + used, size - (size_t)used, "%s%" PRId64, comma, own->shape[i]);
    }
    used += snprintf(out + used, size - (size_t)used, "]");
    if (own->scaling)
        snprintf(out + used, size - (size_t)used, " with %s %s per [%" PRId64 ", %" PRId64 "]",
                 mc_dtype_name(own->scale_dtype), mc_scaling_name(own->scaling), own->block[0],
                 own->block[1]);
}

static mc_status read_description(mc_value attachment, const mc_tensor *own, int32_t axis,
                                  mc_tensor *out, mc_error *err) {
    mc_tensor shape = *own;
    mc_value scales = mc_map_get(attachment, "scales");
    if (axis >= 0)
        MC_TRY(mc_as_int(mc_map_get(attachment, "size"), "a member's size", 0, INT64_MAX,
                         &shape.shape[axis], err));
    MC_TRY(mc_tensor_init(out, own->dtype, own->ndim, shape.shape, err));
    if (!own->scaling)
        return MC_OK;
    MC_TRY(mc_as_kind(scales, "a member's scales", MC_TENSOR, err));
    return mc_tensor_attach_scales(out, own->scaling, own->block, scales.tensor, err);
}

mc_status mc_comm_rendezvous_described(mc_comm *comm, const char *signature, const mc_tensor *own,
                                       int32_t axis, const mc_relay_data *data,
                                       mc_tensor **descriptions, mc_error *err) {
    char alike[MC_SIGNATURE_BYTES];
    mc_tensor scales = mc_tensor_scales(own);
    mc_comm_signature_of(own, axis, signature, alike, sizeof alike);
    if (own->scaling)
        MC_TRY(mc_to_host(comm->call, &scales, err));
    mc_value attachment =
        MC_MAP_OF(mc_entry("size", axis < 0 ? mc_nil() : mc_int(own->shape[axis])),
                  mc_entry("scales", own->scaling ? mc_tensor_over(&scales) : mc_nil()));
    MC_TRY(mc_comm_rendezvous(comm, alike, attachment, data, err));
    *descriptions = mc_arena_alloc(comm->call->arena, (size_t)comm->members, sizeof **descriptions);
    if (!*descriptions)
        return mc_fail_memory(err);
    for (int32_t i = 0; i < comm->members; i++)
        MC_TRY(read_description(mc_comm_attachment(comm, i), own, axis, &(*descriptions)[i], err));
    return MC_OK;
}
