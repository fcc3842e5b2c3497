/* dark_frame.correct turns a detector's raw counts into (x - dark) * gain. */
#include "correct.h"

#include <meshcast/plugin.h>

static const mc_arg_spec correct_args[] = {
    {"x", "uint16 counts", MC_TAKES_ARRAY, .required = true},
    {"dark", "float32 offsets, of x's shape", MC_TAKES_ARRAY, .required = true},
    {"gain", "float32 factors, of x's shape", MC_TAKES_ARRAY, .required = true},
    {0},
};

/* Built without CUDA, it takes host copies on a GPU worker. */
static const mc_op_spec ops[] = {
    {"correct", "(x - dark) * gain, as float32.", correct_args, WITH_CUDA ? MC_OP_DEVICE : 0},
    {0},
};

static bool fits(const mc_array *constants, const mc_array *x) {
    return constants->dtype == MC_FLOAT32 && constants->ndim == x->ndim &&
           memcmp(constants->shape, x->shape, (size_t)x->ndim * sizeof *x->shape) == 0;
}

static mc_status handle(void *self, const mc_plugin_host *host, mc_plugin_call *call,
                        mc_error *err) {
    (void)self;
    const mc_array *x = mc_any_get(call->args, "x").array, *y;
    const mc_array *dark = mc_any_get(call->args, "dark").array;
    const mc_array *gain = mc_any_get(call->args, "gain").array;
    if (x->dtype != MC_UINT16)
        return host->fail(err, MC_BAD_ARGUMENT, "x must be uint16, not %s",
                          host->dtype_name(x->dtype));
    if (!fits(dark, x) || !fits(gain, x))
        return host->fail(err, MC_BAD_ARGUMENT, "%s must be float32, with the shape of x",
                          fits(dark, x) ? "gain" : "dark");
    MC_TRY(host->new_array(call, MC_FLOAT32, x->ndim, x->shape, &y, err));

    frame job = {x->data, dark->data, gain->data, y->data, x->count};
#if WITH_CUDA
    const char *fault = call->on_device ? correct_on_gpu(job, host->device, host->stream) : NULL;
    if (fault)
        return host->fail(err, MC_FAILED, "CUDA: %s", fault);
#endif
    for (int64_t i = 0; !call->on_device && i < job.count; i++)
        correct_pixel(job, i);
    return host->reply(call, mc_any_array(y), err);
}

const mc_actor_type *mc_plugin_actor(void) {
    static const mc_actor_type actor = {MC_ACTOR_HEAD, .name = "dark_frame", .ops = ops,
                                        .handle = handle};
    return &actor;
}
