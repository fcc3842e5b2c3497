#include "actors/tensor/collective/nccl_start.h"

#include "actors/tensor/collective/exchange.h"

#include <time.h>

enum { ROUND_MS = 200, PATIENCE_S = 120 };

typedef struct {
    mc_comm *comm;
    int64_t next_round_ms, give_up_ms;
    bool all_ready;
    mc_error refusal; /* why NCCL cannot start, once a round has told every member */
    mc_error lost;    /* why the call itself must end */
} start;

static int64_t now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static bool is_over(const start *self) {
    return self->all_ready || self->refusal.code || self->lost.code;
}

/* `own` is nil for "not yet", text for a failure, and anything else for "ready". Gives what the
 * first member said. */
static mc_value hold_round(start *self, mc_value own) {
    mc_comm *comm = self->comm;
    const mc_value *said;
    if (mc_exchange_say(comm, own, true, &said, &self->lost))
        return mc_nil();
    self->lost.code = MC_OK;
    self->all_ready = true;
    for (int32_t i = 0; i < comm->members; i++) {
        if (said[i].kind == MC_STR && !self->refusal.code)
            mc_error_set(&self->refusal, MC_FAILED, "rank %d: %s", mc_slice_rank(&comm->group, i),
                         said[i].bytes);
        self->all_ready &= said[i].kind != MC_NIL && said[i].kind != MC_STR;
    }
    self->next_round_ms = now_ms() + ROUND_MS;
    return said[0];
}

/* The back end asks this while it waits in NCCL. */
static mc_status check_on_others(void *context, mc_error *err) {
    start *self = context;
    const mc_interrupt *interrupt = &self->comm->call->runtime->broker->interrupt;
    if (interrupt->check(interrupt->context, err)) {
        self->lost = *err;
        return err->code;
    }
    if (now_ms() >= self->give_up_ms)
        return mc_fail(err, MC_FAILED, "NCCL has not started after %d s", PATIENCE_S);
    if (now_ms() >= self->next_round_ms)
        hold_round(self, mc_nil());
    return is_over(self) ? mc_fail(err, MC_FAILED, "another rank has failed") : MC_OK;
}

/* The first member makes the id. */
static void share_id(start *self, mc_group_id *id) {
    mc_comm *comm = self->comm;
    mc_backend *backend = comm->call->runtime->backend;
    mc_error why;
    mc_value own = mc_nil();
    if (comm->member == 0)
        own = backend->group_id(backend, id, &why) ? mc_str(why.text)
                                                   : mc_bin(id->bytes, sizeof id->bytes);
    mc_value sent = hold_round(self, own);
    if (sent.kind == MC_BIN && sent.size == sizeof id->bytes)
        memcpy(id->bytes, sent.bytes, sent.size);
    else if (!is_over(self))
        mc_error_set(&self->lost, MC_FAILED, "rank %d sent no id for the group",
                     comm->group.offset);
}

/* NCCL connects its ranks only at their first collective, so that is part of starting. */
static mc_status try_collective(mc_backend *backend, mc_group *group, const mc_interrupt *interrupt,
                                mc_error *err) {
    mc_bytes byte;
    MC_TRY(backend->alloc(backend, 1, &byte, err));
    mc_collective job = {
        .kind = MC_ALL_REDUCE, .dtype = MC_UINT8, .count = 1, .from = byte.data, .to = byte.data};
    mc_status status = backend->collect(backend, group, &job, interrupt, err);
    mc_bytes_unref(&byte);
    return status;
}

static void join_together(start *self, const mc_group_id *id, mc_group **group) {
    mc_comm *comm = self->comm;
    mc_backend *backend = comm->call->runtime->backend;
    mc_interrupt interrupt = {.check = check_on_others, .context = self};
    mc_error why;
    mc_status status =
        backend->join(backend, id, comm->member, comm->members, &interrupt, group, &why);
    if (!status)
        status = try_collective(backend, *group, &interrupt, &why);
    if (status && __atomic_load_n(&backend->broken, __ATOMIC_ACQUIRE))
        self->lost = why;
    while (!is_over(self))
        hold_round(self, status ? mc_str(why.text) : mc_bool(true));
}

/* Workers of the first release hold no rounds. With one of them, a failure fails the call. */
static bool all_hold_rounds(const mc_comm *comm) {
    for (int32_t i = 0; i < comm->members; i++)
        if (!mc_map_get(mc_comm_announcement(comm, i), "rounds").kind)
            return false;
    return true;
}

mc_status mc_nccl_start(mc_comm *comm, mc_group_id *id, mc_group **out, mc_error *err) {
    mc_runtime *runtime = comm->call->runtime;
    mc_backend *backend = runtime->backend;
    start self = {.comm = comm, .give_up_ms = now_ms() + PATIENCE_S * 1000};
    *id = (mc_group_id){0};
    *out = NULL;
    share_id(&self, id);
    if (!is_over(&self) && !all_hold_rounds(comm))
        return backend->join(backend, id, comm->member, comm->members, &runtime->broker->interrupt,
                             out, err);
    if (!is_over(&self))
        join_together(&self, id, out);
    if (self.all_ready)
        return MC_OK;
    if (*out)
        backend->leave(backend, *out);
    *out = NULL;
    if (self.lost.code) {
        *err = self.lost;
        return err->code;
    }
    mc_log_warning(
        "NCCL could not start for %d ranks, so their collectives will go through host memory: %s",
        comm->members, self.refusal.text);
    return MC_OK;
}
