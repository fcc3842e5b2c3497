/* gain.apply multiplies samples by a number. On a GPU worker it gets host copies. */
#include <meshcast/plugin.h>

static const mc_arg_spec apply_args[] = {
    {"x", "float32 or complex64 samples", MC_TAKES_ARRAY, .required = true},
    {"factor", "what to multiply them by", MC_TAKES_REAL, .required = true},
    {0},
};

static const mc_op_spec ops[] = {
    {"apply", "x times factor, with the dtype and shape of x.", apply_args},
    {0},
};

static mc_status handle(void *self, const mc_plugin_host *host, mc_plugin_call *call,
                        mc_error *err) {
    (void)self;
    const mc_array *x = mc_any_get(call->args, "x").array, *y;
    float factor = (float)mc_any_get(call->args, "factor").real;
    if (x->dtype != MC_FLOAT32 && x->dtype != MC_COMPLEX64)
        return host->fail(err, MC_BAD_ARGUMENT, "x must be float32 or complex64, not %s",
                          host->dtype_name(x->dtype));
    MC_TRY(host->new_array(call, x->dtype, x->ndim, x->shape, &y, err));

    const float *from = x->data;
    float *to = y->data;
    for (size_t i = 0; i < x->bytes / sizeof(float); i++)
        to[i] = from[i] * factor;
    return host->reply(call, mc_any_array(y), err);
}

const mc_actor_type *mc_plugin_actor(void) {
    static const mc_actor_type actor = {MC_ACTOR_HEAD, .name = "gain", .ops = ops,
                                        .handle = handle};
    return &actor;
}
