/* What the command line and libmeshcast need of the workers' side.
 *
 * worker/ takes a call from the broker and hands it to runtime/, which finds the op among the
 * actors that it was given, reads the arguments and calls the actor: one of builtin/'s two
 * (`worker`, and `tensor` from tensor/), one that plugin/ loaded, or a host's (worker/host.h). */
#ifndef MC_ACTORS_ACTORS_H
#define MC_ACTORS_ACTORS_H

#include "codec/protocol/step.h"
#include "codec/value/value.h"
#include "transport/worker_options.h"

/* Runs a worker until its broker or `stop_fd` stops it (MC_OK), or until it cannot go on. */
mc_status mc_worker_run(const mc_worker_options *options, mc_error *err);

/* The built-in actors, as `broker.describe` lists them:
 * {ACTOR: {OP: {help, stateful, args: {NAME: {type, required, default, help}}}}}
 * An op that takes batches also has `batch: {max, wait_ms}`. */
mc_value mc_actors_describe(mc_arena *arena);

/* The same for a worker's own actors. */
struct mc_actor;
struct mc_actor_set;
mc_value mc_actors_describe_set(const struct mc_actor_set *actors, mc_arena *arena);

/* Whether that is a built-in op whose result is float8 with scales. */
bool mc_actors_gives_float8(const char *actor, const char *op);

/* Checks a config's step, {actor, op, args}, against the op tables. */
mc_status mc_actors_check_step(struct mc_actor *plugins, mc_value step, mc_step_place place,
                               mc_value programs, mc_error *err);

/* Checks a program's steps together. `fault` is the index of the step that a failure is about. */
mc_status mc_actors_check_program(struct mc_actor *plugins, mc_value steps, bool is_batched,
                                  uint32_t *fault, mc_error *err);

/* Replaces the arguments of a built-in op that are in a form that only people use, such as
 * pow2=yes, block=1,0 or x=[1, -2], with what a message holds. Any other op's stay as they are. */
mc_status mc_actors_typed_args(mc_arena *arena, mc_step *step, mc_error *err);

#endif
