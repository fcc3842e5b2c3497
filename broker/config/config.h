/* A config file, read and checked. sections/ reads it, by the tables that keys.h describes. */
#ifndef MC_BROKER_CONFIG_CONFIG_H
#define MC_BROKER_CONFIG_CONFIG_H

#include "codec/mesh/select.h"
#include "codec/protocol/step.h"
#include "transport/keys.h"

#include <stdio.h>

/* After the first three, the core takes 0 as no limit. */
typedef struct {
    int64_t message_bytes;   /* one request, or one reply's results */
    int64_t queue_bytes;     /* all that the broker holds: requests, results and unread replies */
    int64_t timeout_ms;      /* the deadline of a request that names none */
    int64_t client_bytes;    /* one client's pending requests */
    int64_t grace_ms;        /* how long a handler may run past its deadline */
    int64_t frames, nesting; /* of one request */
    int64_t workers;         /* in one mesh */
    int64_t read_ahead; /* the messages that libzmq takes from each client before they are read */
} mc_limits;

/* Who may connect to a socket that the broker binds. */
typedef struct {
    const char *name; /* of the socket, for the log */
    const mc_key_pair *own;
    mc_curve_key *keys;
    size_t key_count; /* 0: no CURVE */
    unsigned ipc_mode;
} mc_access;

static inline bool mc_access_same_keys(const mc_access *a, const mc_access *b) {
    return a->key_count == b->key_count &&
           (!a->key_count || memcmp(a->keys, b->keys, a->key_count * sizeof *a->keys) == 0);
}

typedef enum { MC_LAUNCH_PROCESS, MC_LAUNCH_THREAD, MC_LAUNCH_EXTERNAL } mc_launch_mode;

typedef enum { MC_RESTART_ALONE, MC_RESTART_TOGETHER } mc_restart_mode;

typedef enum { MC_QUEUE_ORDERED, MC_QUEUE_FAIR } mc_queue_mode;

typedef struct {
    const struct mc_config *root;
    const struct mc_yaml *source; /* its map in the file */
    const char *name;
    mc_slice shape;
    const char **devices; /* "auto", "cpu" or "cuda:N"; ranks take them in turn */
    size_t device_count;  /* at least 1 */
    mc_launch_mode launch;
    mc_queue_mode queue;
    mc_restart_mode restart;
    bool torch_distributed;
    bool drain_first;         /* a rolling restart stops the old worker before it starts the new */
    int64_t min_workers;      /* 0 is all */
    int64_t start_timeout_ms; /* from a launch until the worker is up; 0 is none */
    int64_t memory_bytes;     /* each worker's limit on tensors; 0 is none */
    const char *matmul;       /* "cublaslt" or "wgmma"; NULL is the first */
    mc_value init;            /* a list of {actor, op, args}, or nil */
    const char **plugins;     /* absolute paths */
    size_t plugin_count;
    const char **command; /* NULL, or what runs in place of `meshcast worker`; ends with NULL */
    mc_value env;         /* a map of its workers' variables to texts, or nil */
} mc_mesh_config;

typedef struct {
    bool is_on, is_on_loopback;
    const char **hosts; /* more names that it answers to */
    size_t host_count;
} mc_status_page_config;

typedef struct mc_config {
    mc_arena *arena;    /* holds all of it */
    int64_t extra_refs; /* besides that of whoever loaded it */
    const struct mc_yaml *source;
    const char *folder; /* the file's, absolute */
    const char **listen;
    size_t listen_count;        /* at least 1 */
    const char *workers_listen; /* NULL: only a private ipc path */
    const char *metrics;        /* the tcp endpoint of the HTTP server, or NULL */
    mc_status_page_config status_page;
    bool insecure, shared_memory;
    bool quiet; /* a worker's first start is not logged; no key sets it */
    mc_key_pair key;
    mc_access clients, workers;
    const char *data_dir;  /* absolute, or NULL: then nothing may be saved */
    const char *state_dir; /* absolute, or NULL: then kept requests are only in memory */
    mc_value read_dirs;    /* a list of absolute paths, or nil */
    mc_value programs;     /* a map of names to lists of steps, or nil */
    mc_value batches; /* of the batched programs: {name: {max, wait_ms, meta: [keys]}}, or nil */
    mc_limits limits;
    mc_mesh_config *meshes;
    size_t mesh_count; /* at least 1 */
    struct mc_pipeline_config *pipelines;
    size_t pipeline_count;
} mc_config;

/* NULL if a socket with this access may listen beyond loopback, and else `remedy`. */
static inline const char *mc_config_confine(const mc_config *config, const mc_access *access,
                                            const char *remedy) {
    return config->insecure || access->key_count ? NULL : remedy;
}

/* In all meshes together. */
static inline int32_t mc_config_workers(const mc_config *config) {
    int32_t count = 0;
    for (size_t i = 0; i < config->mesh_count; i++)
        count += mc_slice_count(&config->meshes[i].shape);
    return count;
}

/* What only the workers' side can judge. Any function may be NULL. The loader adds the file and
 * line to their errors. */
typedef struct {
    /* One step, {actor, op, args}. A program's has no mesh, as any may run it. */
    mc_status (*step)(const void *context, mc_value step, mc_step_place place,
                      const mc_mesh_config *mesh, const mc_config *config, mc_error *err);
    /* A program's steps together, after each alone. `fault` is the index of the step to blame. */
    mc_status (*program)(const void *context, mc_value steps, bool is_batched,
                         const mc_config *config, uint32_t *fault, mc_error *err);
    /* One device of a mesh that the broker launches. */
    mc_status (*device)(const void *context, const char *name, mc_error *err);
    /* A mesh's plugins so far, each time that one is added and before any step could use it. */
    mc_status (*plugins)(const void *context, const char *const *paths, size_t count,
                         mc_error *err);
    /* Reads a step's arguments in the forms that people type, as its op's parameters allow. */
    mc_status (*typed_args)(mc_arena *arena, mc_step *step, mc_error *err);
    /* Whether an op is known to give float8 with scales. */
    bool (*gives_float8)(const char *actor, const char *op);
    const void *context;
    /* For a config that has no `listen`, and a mesh of processes that has no `command` and no
     * `plugins`. Either may be NULL. */
    const char *default_listen, *default_command;
} mc_config_checks;

/* A fault's text starts "PATH:LINE: ". `checks` may be NULL. The path `-` is standard input, whose
 * relative paths start from the current folder. */
mc_status mc_config_load(const char *path, const mc_config_checks *checks, mc_config **out,
                         mc_error *err);

/* The same from text. `name` stands for the file, and paths are relative to its folder. */
mc_status mc_config_parse(const char *name, const char *text, size_t size,
                          const mc_config_checks *checks, mc_config **out, mc_error *err);

/* A reload replaces the broker's config, and whatever still works by the old one holds a reference
 * to it. The count is not atomic: while a broker runs, only its routing thread may change it. Both
 * allow NULL. */
static inline const mc_config *mc_config_ref(const mc_config *config) {
    if (config)
        ((mc_config *)config)->extra_refs++;
    return config;
}

static inline void mc_config_unref(const mc_config **config) {
    mc_config *held = (mc_config *)*config;
    *config = NULL;
    if (held && held->extra_refs)
        held->extra_refs--;
    else if (held)
        mc_arena_destroy(&(mc_arena *){held->arena});
}

/* Drops the loader's reference. */
/* Fails if a message could name a file in `state_dir`. Making that folder may change the answer. */
mc_status mc_config_check_state_dir(const mc_config *config, mc_error *err);

void mc_config_destroy(mc_config **config);

/* Prints every key, as the Markdown of docs/config-keys.md. */
void mc_config_print_keys(FILE *to);

#endif
