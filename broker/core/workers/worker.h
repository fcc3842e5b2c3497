/* A worker: a rank of a mesh, in which processes come and go.
 *
 * A spare worker is in no rank, and so gets no client's request. It is either the successor that a
 * rolling restart prepares for a rank (restart/rolling.h), or retired and on its way out. */
#ifndef MC_BROKER_CORE_WORKERS_WORKER_H
#define MC_BROKER_CORE_WORKERS_WORKER_H

#include "broker/core/dispatch/batch_sizes.h"
#include "broker/core/dispatch/lines.h"
#include "broker/core/latency.h"
#include "broker/core/reload/mesh_changes.h"
#include "broker/core/restart/rolling.h"
#include "broker/core/workers/ciphertext.h"
#include "broker/core/workers/hello.h"
#include "broker/core/workers/op_lists.h"
#include "broker/core/workers/queue.h"
#include "broker/core/workers/supervise.h"
#include "broker/core/workers/watchdog.h"

typedef struct mc_worker {
    /* worker.c */
    struct mc_mesh *mesh;
    int32_t rank;
    int32_t number;               /* by which the core's caller knows it */
    const mc_mesh_config *config; /* that it starts with, which may be older than its mesh's */
    struct mc_worker *prev, *next;
    int64_t task_refs; /* tasks that name it */
    bool is_spare, is_retired;

    mc_worker_hello hello;
    mc_worker_life life;
    mc_worker_queue queue;
    mc_worker_vitals vitals;
    mc_worker_ciphertext ciphertext;
    mc_worker_replacement replacement;
    bool is_held;                       /* requests for it are admitted, but not dispatched */
    int32_t team;                       /* restart/teams.c */
    int64_t memory_bytes, tensor_bytes; /* worker_records.c; -1 from its hello until it says */
    int64_t chosen_at;                  /* dispatch/choice.c: when `?` last took it */
    int64_t waiting; /* dispatch/lines.c: requests that are bound to it, and wait for dispatch */
    int32_t
        program_batches; /* dispatch/batch.c: those on it that have not ended on all their ranks */
    UT_hash_handle hh;   /* supervise.c: by address */
} mc_worker;

typedef struct mc_mesh {
    struct mc_mesh *next;
    const mc_mesh_config *config;
    mc_worker **workers; /* by rank */
    int32_t count;
    int32_t members;                           /* worker.c: its workers, with the spare ones */
    mc_value actors;                           /* op_lists.c; nil before the first hello */
    mc_op_lists op_lists;                      /* op_lists.c */
    mc_restart restart;                        /* restart/rolling.c */
    mc_mesh_change change;                     /* reload/mesh_changes.c */
    mc_latency request_latency, queue_latency; /* requests/request.c */
    mc_lines lines;                            /* dispatch/lines.c */
    struct mc_workload *workloads;             /* dispatch/workload.c */
    int32_t workload_ranks;     /* dispatch/workload.c: those that each has room for */
    mc_work_done done;          /* dispatch/workload.c */
    mc_batch_sizes batch_sizes; /* dispatch/dispatch.c */
    int64_t shed;               /* dispatch/shed.c */
} mc_mesh;

typedef struct {
    mc_worker **workers; /* NULL where the number is free */
    int32_t capacity;
    int32_t least_free; /* no number below it is free */
} mc_worker_numbers;

/* The next tick launches it, unless it is external. Put it in `mesh->workers`. NULL when there is
 * no memory. */
mc_worker *mc_worker_new(mc_core *core, mc_mesh *mesh, const mc_mesh_config *config, int32_t rank);

/* For one that has left `mesh->workers`, and that no waiting request is bound to. It finishes its
 * queue, is stopped, and is then freed by a tick. */
void mc_worker_retire(mc_core *core, mc_worker *worker);

void mc_worker_make_spare(mc_core *core, mc_worker *worker);

/* It must be down, with no task that names it. */
void mc_worker_destroy(mc_core *core, mc_worker *worker);

/* NULL if no worker has this number. */
mc_worker *mc_worker_numbered(const mc_core *core, int64_t number);

/* Gives each the other's process, with all that belongs to that. Both have empty queues. */
void mc_workers_swap_processes(mc_core *core, mc_worker *a, mc_worker *b);

/* Appends a mesh with a worker for each rank. False when there is no memory; a part of it may be in
 * the list then. */
bool mc_mesh_add(mc_core *core, mc_mesh **list, const mc_mesh_config *config);

/* Frees it, once it has no members. */
void mc_mesh_remove(mc_mesh **list, mc_mesh *mesh);

/* The length of `mesh->workers`. */
static inline int32_t mc_mesh_ranks_in_use(const mc_mesh *mesh) {
    return mesh->count + mesh->change.joining + mesh->change.leaving;
}

/* Whether a new request can name it. */
static inline bool mc_worker_is_listed(const mc_worker *worker) {
    return worker->mesh->change.standing == MC_MESH_LISTED && worker->rank < worker->mesh->count;
}

static inline bool mc_mesh_is_fair(const mc_mesh *mesh) {
    return mesh->config->queue == MC_QUEUE_FAIR;
}

static inline int32_t mc_mesh_min_workers(const mc_mesh *mesh) {
    int64_t least = mesh->config->min_workers;
    return least && least < mesh->count ? (int32_t)least : mesh->count;
}

static inline bool mc_worker_is_external(const mc_worker *worker) {
    return worker->config->launch == MC_LAUNCH_EXTERNAL;
}

static inline bool mc_worker_restarts_together(const mc_worker *worker) {
    return worker->config->restart == MC_RESTART_TOGETHER;
}

/* Whether a request for it is admitted. */
static inline bool mc_worker_is_available(const mc_worker *worker) {
    return worker->life.state == MC_WORKER_UP || worker->is_held;
}

#endif
