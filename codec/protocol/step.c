#include "codec/protocol/step.h"

#include "codec/base/text.h"
#include "codec/value/coerce.h"

mc_status mc_step_read(mc_arena *arena, mc_value map, mc_step *out, mc_error *err) {
    enum { ACTOR, OP, ARGS, KEYS };
    static const char *const keys[] = {[ACTOR] = "actor", [OP] = "op", [ARGS] = "args"};
    mc_value got[KEYS];
    MC_TRY(mc_map_pick(map, keys, KEYS, "key", got, err));
    got[ACTOR] = mc_coerce_optional(arena, got[ACTOR], MC_STR);
    got[OP] = mc_coerce(arena, got[OP], MC_STR);
    got[ARGS] = mc_coerce(arena, got[ARGS], MC_MAP);
    out->actor = NULL;
    out->args = got[ARGS].kind ? got[ARGS] : mc_map_over(NULL, 0);
    if (got[ACTOR].kind)
        MC_TRY(mc_as_text(got[ACTOR], "actor", &out->actor, err));
    MC_TRY(mc_as_kind(out->args, "args", MC_MAP, err));
    MC_TRY(mc_as_text(got[OP], "op", &out->op, err));
    mc_step_find_actor(out);
    return MC_OK;
}

void mc_step_find_actor(mc_step *step) {
    if (step->actor)
        return;
    step->actor = MC_STEP_DEFAULT_ACTOR;
    const char *dot = strchr(step->op, '.');
    size_t size = dot ? (size_t)(dot - step->op) : 0;
    if (size == 0 || size >= sizeof step->actor_of_op)
        return;
    memcpy(step->actor_of_op, step->op, size);
    step->actor_of_op[size] = '\0';
    step->actor = step->actor_of_op;
    step->op = dot + 1;
}

bool mc_step_is_run(const char *actor, const char *op) {
    return strcmp(op, "run") == 0 && strcmp(actor, "worker") == 0;
}

mc_status mc_program_find(mc_value programs, const char *name, mc_value *steps, mc_error *err) {
    *steps = mc_map_get(programs, name);
    if (steps->kind)
        return MC_OK;
    char known[300] = "";
    for (uint32_t i = 0; i < programs.size; i++)
        mc_text_list(known, sizeof known, programs.pairs[i].key.bytes);
    return mc_fail(err, MC_NOT_FOUND, "the config has no program '%.60s' (known: %s)", name,
                   *known ? known : "none");
}

mc_status mc_step_check_selection(const char *actor, const char *op, bool stateful, bool chosen,
                                  mc_error *err) {
    if (stateful && chosen)
        return mc_fail(err, MC_BAD_SELECTION,
                       "%s.%s is stateful, so select must name its workers and not use '?'", actor,
                       op);
    return MC_OK;
}

mc_status mc_step_fail_collective_in_init(mc_error *err) {
    return mc_fail(err, MC_UNSUPPORTED, "init runs on each worker alone: no collectives");
}
