/* A worker's way from its hello to UP: the steps of `init`, and then the kept requests. */
#ifndef MC_BROKER_CORE_WORKERS_START_H
#define MC_BROKER_CORE_WORKERS_START_H

#include "broker/core/workers/supervise.h"

/* Makes a worker that has its hello STARTING. */
mc_status mc_worker_connect(mc_core *core, struct mc_worker *worker, bool resumes, mc_error *err);

/* Takes the next step of a worker's start, given how the last one ended. */
void mc_worker_continue_start(mc_core *core, struct mc_worker *worker, mc_fault fault);

/* If a kept request holds up the worker's start, adds its name and the remedy to `why`. */
void mc_worker_blame_kept(const mc_core *core, const struct mc_worker *worker, mc_error *why);

/* Cancels the kept request that holds up the worker's start, if it has been forgotten. */
void mc_worker_stop_forgotten_replay(mc_core *core, const struct mc_worker *worker);

/* A rank that is down takes over its successor's process, and is up. */
void mc_worker_take_over(mc_core *core, struct mc_worker *worker, struct mc_worker *successor);

/* After a reload. */
void mc_supervisor_meshes_changed(mc_core *core);

#endif
