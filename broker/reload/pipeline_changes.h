/* What a reload does to the running pipelines, in the stages of reloader.c.
 *
 * New sockets are opened first, so that one that cannot be bound changes nothing. Removed pipelines
 * then drain as at a stop, and changed ones hand over (pipeline/handover.h). */
#ifndef MC_BROKER_RELOAD_PIPELINE_CHANGES_H
#define MC_BROKER_RELOAD_PIPELINE_CHANGES_H

#include "broker/pipelines.h"

/* It starts zeroed. */
typedef struct {
    struct mc_pipeline_change *list;
} mc_pipeline_changes;

/* Opens what `next` needs and is not open yet. After a failure nothing is. */
mc_status mc_pipeline_changes_prepare(mc_pipeline_changes *changes, mc_pipelines *pipelines,
                                      const mc_config *current, const mc_config *next,
                                      mc_error *err);

/* Call it after each turn of the pipelines, until it is true. From the first call on, only a broker
 * that stops may abandon the changes. */
bool mc_pipeline_changes_drain(mc_pipeline_changes *changes, int64_t now_ms);

void mc_pipeline_changes_commit(mc_pipeline_changes *changes, mc_pipelines *pipelines,
                                const mc_config *next, mc_core *core);
void mc_pipeline_changes_abandon(mc_pipeline_changes *changes);

#endif
