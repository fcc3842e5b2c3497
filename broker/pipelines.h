/* The broker's running pipelines. Each is its logic (pipeline/pipeline.h) joined to its I/O
 * (pipeline/ends/ends.h). They live on the routing thread. */
#ifndef MC_BROKER_PIPELINES_H
#define MC_BROKER_PIPELINES_H

#include "broker/pipeline/ends/ends.h"
#include "broker/pipeline/pipeline.h"

typedef struct mc_running_pipeline {
    struct mc_running_pipeline *next;
    const mc_pipeline_config *config; /* its ends hold it */
    mc_pipeline *logic;
    mc_ends *ends;
    size_t source_count; /* in the last poll */
} mc_running_pipeline;

/* It starts zeroed. */
typedef struct {
    mc_running_pipeline *list; /* in the order in which they were added */
    size_t count;
} mc_pipelines;

/* The first binds its sockets and starts it; the second takes ends that are open already. The core
 * must outlive it. */
mc_status mc_pipelines_add(mc_pipelines *pipelines, const mc_pipeline_config *config, mc_core *core,
                           mc_error *err);
mc_status mc_pipelines_start(mc_pipelines *pipelines, const mc_pipeline_config *config,
                             mc_ends **ends, mc_core *core, mc_error *err);

/* Not between mc_pipelines_sources and mc_pipelines_polled. See mc_pipeline_destroy and
 * mc_ends_destroy. */
void mc_pipelines_remove(mc_pipelines *pipelines, mc_running_pipeline *pipeline, int64_t linger_ms);
void mc_pipelines_clear(mc_pipelines *pipelines);

/* Fills in what to poll for now, at most MC_ENDS_SOURCES for each, and gives the count. The second
 * takes the same items after the poll. */
size_t mc_pipelines_sources(mc_pipelines *pipelines, zmq_pollitem_t *sources);
void mc_pipelines_polled(mc_pipelines *pipelines, const zmq_pollitem_t *sources);

/* As the functions of pipeline/pipeline.h, for all of them. */
int64_t mc_pipelines_advance(mc_pipelines *pipelines, int64_t now_ms);
void mc_pipelines_drain(mc_pipelines *pipelines, bool at_once, int64_t now_ms);
bool mc_pipelines_are_drained(const mc_pipelines *pipelines);
mc_value mc_pipelines_status(const mc_pipelines *pipelines, mc_arena *arena);

#endif
