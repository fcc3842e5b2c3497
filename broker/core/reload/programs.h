/* Programs that a reload has changed.
 *
 * A worker learns the programs from its welcome, and cannot be told of others. So every welcome has
 * those that the broker started with, and a run of one that differs from them now carries its steps
 * in place of its name. That needs nothing new of a worker, and ties each request to the program
 * that admitted it, however long it waits. A run that goes into `state_dir` always carries its
 * steps, as the next broker may start with other programs. */
#ifndef MC_BROKER_CORE_RELOAD_PROGRAMS_H
#define MC_BROKER_CORE_RELOAD_PROGRAMS_H

#include "broker/core/clients/requester.h"

/* Changes the arguments of such a run. Fails for a program that the config lacks. */
mc_status mc_program_spell_out(const mc_core *core, mc_requester *requester, mc_error *err);

#endif
