/* A plugin. After poison.gpu, the CUDA shim in that process has a fatal error. */
#include "meshcast/plugin.h"

#include <stdlib.h>

static mc_status handle(void *self, const mc_plugin_host *host, mc_plugin_call *call,
                        mc_error *err) {
    (void)self;
    return host->reply(call, mc_any_int(setenv("MESHCAST_SHIM_FAULT", "sticky", 1)), err);
}

const mc_actor_type *mc_plugin_actor(void) {
    static const mc_arg_spec none[] = {{0}};
    static const mc_op_spec ops[] = {{"gpu", "Breaks the pretend GPU.", none}, {0}};
    static const mc_actor_type actor = {MC_ACTOR_HEAD, .name = "poison", .ops = ops,
                                        .handle = handle};
    return &actor;
}
