/* What the steps should make of each story. */
#include "tests/broker/pipeline/simulation.h"

static int lot(int n, int step) {
    return (int)((uint32_t)(n * MOST_STEPS + step) * 2654435761U >> 16) % 100;
}

/* A filter's text in the config says the same. */
step_outcome outcome_of(int n, int step) {
    if (world.steps[step] == FILTER)
        return n % (step + 3) == 0 ? ENDS : GOES_ON;
    if (lot(n, step) < 3)
        return FAILS;
    return world.steps[step] == DROP_NIL && lot(n, step) > 70 ? ENDS : GOES_ON;
}

int64_t first_x(int n) {
    return n + 1;
}

int64_t result_of(int64_t x, int step) {
    return 7 * x + step;
}

prophecy foretell(int n, int steps_done) {
    static const char *const into_names[MOST_STEPS] = {"r0", "r1", "r2", "r3"};
    prophecy told = {.x = first_x(n), .meta = mc_map_with(arena, mc_nil(), "n", mc_int(n))};
    for (int step = 0; step < steps_done && !world.stories[n].is_bare; step++) {
        step_kind kind = world.steps[step];
        told.outcome = outcome_of(n, step);
        if (told.outcome != GOES_ON)
            break;
        if (kind == UNPACK)
            told.meta = mc_map_with(arena, told.meta, "last", mc_int(step));
        if (kind == INTO)
            told.meta =
                mc_map_with(arena, told.meta, into_names[step], mc_int(result_of(told.x, step)));
        else if (kind != FILTER)
            told.x = result_of(told.x, step);
    }
    return told;
}

bool is_meant_for(int n, const output *to) {
    return n % to->every == 0 && (to->takes_bare || !world.stories[n].is_bare);
}

void check_value(mc_value x, mc_value meta, int steps_done) {
    int n = (int)mc_map_get(meta, "n").integer;
    prophecy told = foretell(n, steps_done);
    mc_value expected = world.stories[n].is_bare ? mc_nil() : mc_int(told.x);
    rule(fates, told.outcome == GOES_ON && !world.stories[n].is_malformed,
         "story %d should have ended before", n);
    rule(values,
         mc_value_equal(x, expected) && meta.size == told.meta.size && fits(meta, told.meta),
         "story %d has %s and %s after %d steps", n, shown(x), shown(meta), steps_done);
}
