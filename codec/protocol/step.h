/* A step is one call, {actor, op, args}, in a `worker.run`, a program, a mesh's `init` or a
 * pipeline. The broker and the workers both read steps, so the rules that they share are here. */
#ifndef MC_CODEC_PROTOCOL_STEP_H
#define MC_CODEC_PROTOCOL_STEP_H

#include "codec/value/value.h"

/* The actor of a step that names none. */
#define MC_STEP_DEFAULT_ACTOR "tensor"

/* The bounds of `max` and `wait_ms`, in the `batch` of a program or an op. */
enum { MC_BATCH_MOST_REQUESTS = 1024, MC_BATCH_MOST_WAIT_MS = 60000 };

typedef struct {
    const char *actor, *op;
    mc_value args;         /* a map */
    char actor_of_op[128]; /* holds `actor` if `op` named it, so pass a step by pointer */
} mc_step;

/* Where a config's step stands. The broker reads it, and the actors judge the step by it. */
typedef enum {
    MC_IN_INIT,
    MC_IN_PROGRAM,
    MC_IN_PIPELINE,         /* the message is its x */
    MC_IN_PIPELINE_ANYWHERE /* and its selection has `?` */
} mc_step_place;

/* Fills in the defaults, and refuses other keys. `out` borrows from `map`. */
mc_status mc_step_read(mc_arena *arena, mc_value map, mc_step *out, mc_error *err);

/* Gives a step whose `actor` is NULL the one in an `op` such as worker.sleep, or the default. */
void mc_step_find_actor(mc_step *step);

/* Whether the call is `worker.run`, whose arguments hold steps or name a program of them. */
bool mc_step_is_run(const char *actor, const char *op);

/* The steps of one of the config's `programs`. The failure lists them. */
mc_status mc_program_find(mc_value programs, const char *name, mc_value *steps, mc_error *err);

/* State lives on one worker, so a stateful op refuses a selection in which `?` has `chosen`. */
mc_status mc_step_check_selection(const char *actor, const char *op, bool stateful, bool chosen,
                                  mc_error *err);

/* The refusal of a step of `init` that needs other ranks. The config's check gives it where the op
 * table shows that need, and the broker when any other step asks for a rendezvous. */
mc_status mc_step_fail_collective_in_init(mc_error *err);

#endif
