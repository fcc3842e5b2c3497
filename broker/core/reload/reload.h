/* The core's side of a reload: who waits for one, and the switch from one config to the next.
 *
 * The core's caller reads the file and owns the sockets, so it leads (broker/reload/reloader.c):
 *
 *   take_request  someone has asked. It reads the file.
 *   check         may this config follow the one in force? If not, or if it was faulty: refuse.
 *   begin         starts the workers that the new config needs. Requests still go by the old one.
 *   prepared      until those are up. Up to here, abort undoes everything.
 *   commit        switches, in one step, and answers. Workers that are no longer needed finish what
 *                 was admitted, and then stop.
 *
 * The file may be read again while a reload waits for its workers: the newer config then joins that
 * reload if it is the same, and otherwise the caller aborts the older. */
#ifndef MC_BROKER_CORE_RELOAD_RELOAD_H
#define MC_BROKER_CORE_RELOAD_RELOAD_H

#include "broker/core/core.h"

/* Every reload fails with this reason, a constant. With NULL they are taken, as at first. */
void mc_reload_disable(mc_core *core, const char *reason);

/* Asks for one, as `broker.reload` does, but only the log tells how it ends. */
void mc_reload_ask(mc_core *core);

/* Whether to read the file now. If so, answer with one of refuse, join and begin. */
bool mc_reload_take_request(mc_core *core);

mc_status mc_reload_check(mc_core *core, const mc_config *next, mc_error *err);
void mc_reload_refuse(mc_core *core, const mc_error *why);

/* False unless a reload to an equal config is under way. */
bool mc_reload_join(mc_core *core, const mc_config *next);

/* Takes a reference to the config. No other reload may be under way. */
void mc_reload_begin(mc_core *core, const mc_config *next);

/* MC_UNAVAILABLE while it waits for workers. After any other failure, abort. */
mc_status mc_reload_prepared(mc_core *core, mc_error *err);

void mc_reload_abort(mc_core *core, const mc_error *why);
void mc_reload_commit(mc_core *core);

#endif
