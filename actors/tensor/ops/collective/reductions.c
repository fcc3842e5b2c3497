/* all_reduce and reduce_scatter. */
#include "actors/tensor/collective/nccl.h"
#include "actors/tensor/collective/pieces.h"
#include "actors/tensor/collective/reduce.h"
#include "actors/tensor/tensor_op.h"
#include "codec/tensor/dtype.h"
#include "transport/shm/shm_pool.h"

#include <stdio.h>

/* Above this many bytes received, a relayed all-reduce scatters and then gathers. That takes a
 * second round, but moves 2 N copies of the tensor, not N squared. */
enum { ONE_ROUND_BYTES = 256 << 10 };

typedef struct {
    mc_value x;
    int reduce; /* an mc_reduce_op */
    const char *over;
    int64_t axis;
    const char *out;
} arguments;

static const mc_param reduce_param = {.name = "reduce",
                                      .type = MC_ARG_CHOICE,
                                      .help = "sum, max or min",
                                      .fallback = MC_FALLBACK_TEXT("sum"),
                                      .choices = MC_NAMES("sum", "max", "min")};

/* The dtype that a reduction works in: one that NCCL has, and no narrower than float32. */
static mc_dtype working_dtype(mc_dtype dtype) {
    if (dtype == MC_INT16 || dtype == MC_UINT16 || dtype == MC_BOOL)
        return MC_INT32;
    return mc_is_integer(dtype) || dtype == MC_FLOAT64 ? dtype : MC_FLOAT32;
}

/* Results keep x's dtype, but float8 would need a new scale and so stays float32. */
static mc_status restore_dtype(mc_call *call, const arguments *args, mc_tensor *result,
                               mc_error *err) {
    mc_dtype dtype = args->x.tensor->dtype;
    return mc_dtype_is_float8(dtype) || dtype == MC_E8M0 ? MC_OK
                                                         : mc_convert(call, result, dtype, err);
}

/* Reduces what each member relayed, in their order, into `total`, which is on the host. It goes a
 * tile at a time, which stays in the cache from one member to the next. */
static mc_status reduce_received(mc_comm *comm, int reduce, const mc_tensor *total, mc_error *err) {
    enum { TILE_BYTES = 16 << 10 };
    size_t size = total->data.size;
    mc_tensor tile = *total;
    for (size_t at = 0; at < size; at += TILE_BYTES) {
        tile.data = mc_bytes_part(total->data, at, size - at < TILE_BYTES ? size - at : TILE_BYTES);
        for (int32_t i = 0; i < comm->members; i++) {
            mc_bytes next;
            MC_TRY(mc_comm_received(comm, i, size, &next, err));
            if (i == 0)
                memcpy(tile.data.data, next.data + at, tile.data.size);
            else
                mc_reduce_into(&tile, next.data + at, (mc_reduce_op)reduce);
        }
    }
    return MC_OK;
}

/* A host tensor shaped like `like`. One that `is_shared` with the others next need not be copied.
 */
static mc_status new_total(mc_comm *comm, const mc_tensor *like, bool is_shared, mc_tensor *out,
                           mc_error *err) {
    MC_TRY(mc_tensor_init(out, like->dtype, like->ndim, like->shape, err));
    if (is_shared && mc_shm_alloc(out->data.size, &out->data))
        return mc_arena_adopt(comm->call->arena, out->data, err);
    return mc_tensor_alloc(out, comm->call->arena, err);
}

static mc_status rendezvous(mc_comm *comm, const arguments *args, const mc_relay_data *data,
                            mc_error *err) {
    char signature[300];
    snprintf(signature, sizeof signature, "(%s) of %s", reduce_param.choices[args->reduce],
             mc_tensor_text(args->x.tensor).text);
    return mc_comm_rendezvous(comm, signature, mc_nil(), data, err);
}

static mc_status all_reduce(mc_comm *comm, const arguments *args, mc_tensor *x, mc_error *err) {
    mc_tensor flat = {.dtype = x->dtype,
                      .ndim = 1,
                      .shape = {mc_tensor_count(x)},
                      .data = x->data,
                      .on_device = x->on_device};
    mc_tensor total;
    bool two_rounds = comm->members > 2 && flat.shape[0] >= comm->members &&
                      x->data.size * (size_t)comm->members > ONE_ROUND_BYTES;
    mc_pieces parts = {0};
    if (two_rounds) {
        MC_TRY(mc_pieces_divide(comm, &flat, 0, &parts, err));
        MC_TRY(mc_pieces_lay_out(comm, &parts, &flat, 1, err));
    }
    MC_TRY(rendezvous(
        comm, args, &(mc_relay_data){.whole = two_rounds ? NULL : x, .parts = parts.pieces}, err));
    if (comm->nccl) {
        MC_TRY(mc_new_tensor(comm->call, x->dtype, x->ndim, x->shape, x, err));
        mc_collective job = {.kind = MC_ALL_REDUCE,
                             .dtype = x->dtype,
                             .reduce = (mc_reduce_op)args->reduce,
                             .count = flat.shape[0],
                             .from = flat.data.data,
                             .to = x->data.data};
        return job.count ? mc_nccl_collective(comm, &job, err) : MC_OK;
    }
    MC_TRY(mc_reserve(comm->call, x->data.size, err));
    MC_TRY(new_total(comm, two_rounds ? &parts.pieces[comm->member] : x,
                     two_rounds && comm->relayed.is_from_board, &total, err));
    MC_TRY(reduce_received(comm, args->reduce, &total, err));
    if (two_rounds) {
        MC_TRY(mc_comm_relay(comm, &(mc_relay_data){.whole = &total}, err));
        MC_TRY(mc_pieces_join_received(comm, &parts, &total, err));
    }
    x->data = total.data;
    x->on_device = false;
    return mc_upload(comm->call, x, err);
}

static mc_status reduce_scatter(mc_comm *comm, const arguments *args, mc_tensor *x, mc_error *err) {
    mc_pieces parts = {0};
    mc_tensor packed;
    MC_TRY(mc_pieces_divide(comm, x, args->axis, &parts, err));
    MC_TRY(mc_pieces_buffer_for(comm->call, x, parts.axis, &packed, err));
    MC_TRY(mc_pieces_lay_out(comm, &parts, &packed, mc_dtype_bytes(x->dtype), err));
    MC_TRY(mc_pieces_copy(comm, &parts, x, false, err));
    MC_TRY(rendezvous(comm, args, &(mc_relay_data){.parts = parts.pieces}, err));
    const mc_tensor *own = &parts.pieces[comm->member];
    if (!comm->nccl) {
        MC_TRY(mc_reserve(comm->call, own->data.size, err));
        MC_TRY(new_total(comm, own, false, x, err));
        MC_TRY(reduce_received(comm, args->reduce, x, err));
        return mc_upload(comm->call, x, err);
    }
    MC_TRY(mc_new_tensor(comm->call, own->dtype, own->ndim, own->shape, x, err));
    mc_collective job = {.kind = MC_REDUCE_SCATTER,
                         .dtype = x->dtype,
                         .reduce = (mc_reduce_op)args->reduce,
                         .counts = parts.counts,
                         .from = packed.data.data,
                         .to = x->data.data};
    return x->data.size ? mc_nccl_collective(comm, &job, err) : MC_OK;
}

typedef mc_status reduction(mc_comm *comm, const arguments *args, mc_tensor *x, mc_error *err);

static mc_status reduce(mc_call *call, const arguments *args, reduction *how, mc_tensor *out,
                        mc_error *err) {
    mc_comm comm;
    *out = *args->x.tensor;
    MC_TRY(mc_comm_init(call, args->over, &comm, err));
    MC_TRY(mc_convert(call, out, working_dtype(out->dtype), err));
    if (comm.members > 1)
        MC_TRY(how(&comm, args, out, err));
    return restore_dtype(call, args, out, err);
}

static mc_status all_reduce_body(mc_call *call, const void *bound, mc_tensor *out, mc_error *err) {
    const arguments *args = bound;
    return reduce(call, args, all_reduce, out, err);
}

MC_TENSOR_OP(all_reduce, 400) = {
    .op = {.name = "all_reduce",
           .help = "Every worker of the group gets the reduction of their x.",
           .params = {MC_SLOT(x, mc_param_x), MC_SLOT(reduce, reduce_param),
                      MC_SLOT(over, mc_param_over), MC_SLOT(out, mc_param_out)},
           .args_size = sizeof(arguments),
           .row_rule = mc_rows_stay_apart,
           .collective = true},
    .body = all_reduce_body,
};

static mc_status reduce_scatter_body(mc_call *call, const void *bound, mc_tensor *out,
                                     mc_error *err) {
    const arguments *args = bound;
    MC_TRY(mc_tensor_axis(args->x.tensor, args->axis, &(int32_t){0}, err));
    return reduce(call, args, reduce_scatter, out, err);
}

static void sample_with_axis(mc_sample_case *test) {
    mc_tensor x = mc_sample_give_x(test);
    mc_sample_give(test, "axis", mc_sample_axis(test->sampler, &x));
}

static mc_status scatter_row_rule(const mc_row_use *use, mc_error *err) {
    const arguments *args = use->bound;
    return mc_rows_check_axis(use, "it", args->axis, err);
}

MC_TENSOR_OP(reduce_scatter, 410) = {
    .op = {.name = "reduce_scatter",
           .help = "Each worker of the group gets its piece, along axis, of the reduction.",
           .params = {MC_SLOT(x, mc_param_x), MC_SLOT(reduce, reduce_param),
                      MC_SLOT(over, mc_param_over), MC_SLOT(axis, mc_param_axis),
                      MC_SLOT(out, mc_param_out)},
           .args_size = sizeof(arguments),
           .row_rule = scatter_row_rule,
           .collective = true},
    .body = reduce_scatter_body,
    .sample = sample_with_axis,
};
