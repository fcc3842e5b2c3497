/* A workload is one op, or one program, on one mesh. The broker learns for each how long a call
 * takes on each worker, and where it fails. Workloads last as long as their mesh. */
#ifndef MC_BROKER_CORE_DISPATCH_WORKLOAD_H
#define MC_BROKER_CORE_DISPATCH_WORKLOAD_H

#include "broker/core/containers.h"
#include "broker/core/dispatch/hold_back.h"
#include "broker/core/requests/request.h"

/* The estimate for a call whose time is not known: longer than any worker's lead. */
#define MC_UNKNOWN_CALL_US INT64_C(60000000)

typedef struct {
    int64_t call_us; /* 0 if it is not known */
    size_t call_bytes;
    mc_health health; /* hold_back.c */
} mc_workload_history;

typedef struct mc_workload {
    UT_hash_handle hh;
    char name[128];        /* for people: "tensor.linear", or "program embed" */
    int64_t usual_call_us; /* on all workers; one long call barely moves it. 0 at first */
    int64_t answers;       /* from all workers */
    int64_t waiting;       /* lines.c: its requests in the mesh's lines */
    bool warned_of_rerun;  /* batch.c */
    mc_workload_history *by_rank;
    char key[];
} mc_workload;

/* Adds it if it is new. `program` may be NULL. NULL when there is no memory. */
mc_workload *mc_workload_find(struct mc_mesh *mesh, const char *actor, const char *op,
                              const char *program);
void mc_workloads_clear(struct mc_mesh *mesh);

/* For a mesh that is about to have so many ranks. False when there is no memory. */
bool mc_workloads_make_room(struct mc_mesh *mesh, int32_t ranks);

/* How long the task's call should take on its worker. */
int64_t mc_workload_expect_us(const mc_task *task);

/* Learns from a worker's answer. `call_us` is negative if the time is not known. */
void mc_workload_learn(mc_core *core, const mc_task *task, mc_fault fault, int64_t call_us);

/* A new process in this rank starts with no history. */
void mc_workloads_forget(const struct mc_worker *worker);

#endif
