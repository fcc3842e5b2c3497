#include "broker/core/reload/programs.h"

#include "broker/core/state.h"
#include "codec/protocol/step.h"
#include "codec/value/coerce.h"

mc_status mc_program_spell_out(const mc_core *core, mc_requester *requester, mc_error *err) {
    mc_request_keys *keys = &requester->keys;
    mc_arena *arena = requester->arena;
    bool is_stored = keys->keep && core->config->state_dir;
    if ((core->config == core->first_config && !is_stored) ||
        !mc_step_is_run(keys->actor, keys->op))
        return MC_OK;
    mc_value name = mc_coerce_optional(arena, mc_map_get(keys->args, "program"), MC_STR), steps;
    bool has_steps = !mc_is_zero_value(mc_map_get(keys->args, "steps"), MC_LIST);
    if (name.kind != MC_STR || has_steps)
        return MC_OK; /* if that is a fault, the worker says so */
    MC_TRY(mc_program_find(core->config->programs, name.bytes, &steps, err));
    if (!is_stored && mc_value_equal(steps, mc_map_get(core->first_config->programs, name.bytes)))
        return MC_OK;
    keys->args = mc_map_with(arena, keys->args, "program", mc_nil());
    keys->args = mc_map_with(arena, keys->args, "steps", steps);
    return mc_arena_check(arena, err);
}
