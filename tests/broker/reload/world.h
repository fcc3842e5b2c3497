/* The simulation of reloads: the real core, with configs, processes and a client that the test
 * makes up. Unlike the rig, it has several meshes, and processes that are not tied to ranks.
 *
 * configs.c writes the configs, processes.c plays the workers, requests.c the client, and
 * simulation.c leads the reloads. */
#ifndef MC_TESTS_BROKER_RELOAD_WORLD_H
#define MC_TESTS_BROKER_RELOAD_WORLD_H

#include "broker/core/core.h"
#include "tests/support/unit.h"

enum { MESHES = 3, SMALL_LIMIT_BYTES = 4096 };

typedef struct {
    bool is_present, is_fair;
    bool is_sharded; /* its `init` depends on its shape */
    bool is_broken;  /* its workers exit as they start */
    int rows, columns;
    int version; /* of its workers */
} mesh_plan;

/* What a config says. */
typedef struct {
    mesh_plan meshes[MESHES];
    int program; /* the version of `p`, or 0 if there is none */
    bool has_small_limit, has_data_dir;
} plan;

extern struct world {
    mc_core *core;
    int64_t now_ms;
    plan in_force;
    bool has_crashes;      /* then a request may fail, though it must still end once */
    bool may_stop[MESHES]; /* some reload or restart has had reason to stop its workers */
    int kept[MESHES];      /* requests with `keep` that are pending, or kept and not forgotten */
    bool has_kept[MESHES]; /* one of them has succeeded */
} world;

extern struct tally {
    long requests, outlived, spelled_out, commits, refused_fixed, refused_kept, failed_starts,
        superseded, resized, reshaped, restarted, removed;
} tally;

#define promise(name, condition, format, ...)                                                      \
    require(condition, "the promise of " name " is broken: " format, __VA_ARGS__)

static inline int below(int count) {
    return (int)mc_sample_int(dice, 0, count - 1);
}

static inline int ranks_of(const mesh_plan *mesh) {
    return mesh->is_present ? mesh->rows * mesh->columns : 0;
}

static inline bool same_shape(const mesh_plan *a, const mesh_plan *b) {
    return a->is_present == b->is_present && a->rows == b->rows && a->columns == b->columns;
}

static inline bool same_workers(const mesh_plan *a, const mesh_plan *b) {
    return a->version == b->version && a->is_sharded == b->is_sharded &&
           a->is_broken == b->is_broken;
}

/* configs.c */
plan first_plan(void);
plan changed_plan(plan from);
mc_config *config_of(const plan *wanted);

/* processes.c */
void processes_reset(void);
void processes_take(const mc_action *action, mc_value record);
bool processes_step(void); /* false if none has anything to do */
void processes_crash_one(void);
void processes_check_settled(void);

/* requests.c */
void requests_reset(void);
void requests_send_one(void);
void requests_forget(int mesh);
void requests_restart(int mesh);
void requests_take_reply(mc_value reply);
void requests_check_settled(void);

/* A process of this mesh runs the request. `sharded_for` is the size that its `init` saw, or 0. */
void requests_note_run(int id, int mesh, int rank, int sharded_for, int program);

/* simulation.c. The event is followed by a tick, and the actions are taken. */
void send_to_core(bool is_from_client, uint32_t address, mc_value value);
void take_actions(void);

#endif
