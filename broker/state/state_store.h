/* `state_dir` as the routing thread sees it. A thread of its own makes the core's writes. */
#ifndef MC_BROKER_STATE_STATE_STORE_H
#define MC_BROKER_STATE_STATE_STORE_H

#include "broker/core/core.h"

typedef struct mc_state_store mc_state_store;

/* Blocks until the core has all that is stored. Destroy it after a failure too. */
mc_status mc_state_store_open(const mc_config *config, mc_core *core, mc_state_store **out,
                              mc_error *err);

/* Waits for the write that is under way. Call it before the core is destroyed. */
void mc_state_store_destroy(mc_state_store **store);

/* Starts the core's next write, unless one is under way. */
void mc_state_store_advance(mc_state_store *store);

/* When this ZeroMQ socket is readable, a write has ended: call mc_state_store_collect. */
void *mc_state_store_socket(const mc_state_store *store);
void mc_state_store_collect(mc_state_store *store, int64_t now_ms);

#endif
