/* The pipelines as the core knows them: clients with a name. core.h has the functions for their
 * side. */
#ifndef MC_BROKER_CORE_CLIENTS_PIPELINE_CLIENT_H
#define MC_BROKER_CORE_CLIENTS_PIPELINE_CLIENT_H

#include "broker/core/clients/client.h"

typedef struct mc_pipeline_client {
    mc_client_entry entry;
    struct mc_pipeline_client *next; /* the newest is first */
    const mc_pipeline_handlers *handlers;
    char name[];
} mc_pipeline_client;

/* It says what there is instead. */
mc_status mc_pipeline_client_find(const mc_core *core, const char *name,
                                  const mc_pipeline_client **out, mc_error *err);

#endif
