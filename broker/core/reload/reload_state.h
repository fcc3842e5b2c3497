/* What the rest of the core knows of reloads. reload.h explains them. */
#ifndef MC_BROKER_CORE_RELOAD_RELOAD_STATE_H
#define MC_BROKER_CORE_RELOAD_RELOAD_STATE_H

#include "broker/core/clients/requester.h"

typedef struct {
    const char *disabled;     /* the reason, or NULL */
    const mc_config *next;    /* of the one under way, or NULL */
    struct mc_mesh *unlisted; /* mesh_changes.c: a list of those that join or leave */
    bool is_asked;
    /* Those who wait for the file to be read, for the read in progress, and for `next`. */
    struct mc_reload_waiter *asking, *reading, *applying;
    int64_t applied, refused;
} mc_reload;

/* For `broker.reload`. Unless it fails, the reply comes later. */
mc_status mc_reload_request(mc_core *core, const mc_requester *requester, mc_error *err);

void mc_reload_clear(mc_core *core);

#endif
