/* The seam between the tensor actor and a device. The actor checks arguments and shapes, allocates,
 * and describes the work as jobs (job.h); a back end only runs them.
 *
 * Work is ordered as it is submitted, and may still be running when a call returns. Buffers may be
 * released at any time and on any thread, even after `destroy`: the back end keeps their memory
 * until the work submitted on them is done. All other calls come from one thread, `wait` aside. */
#ifndef MC_BACKEND_BACKEND_H
#define MC_BACKEND_BACKEND_H

#include "backend/job.h"
#include "codec/base/log.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Collectives between devices. The actor has already checked that all ranks agree. ---- */

typedef enum { MC_REDUCE_SUM, MC_REDUCE_MAX, MC_REDUCE_MIN } mc_reduce_op;
typedef enum {
    MC_ALL_REDUCE,
    MC_REDUCE_SCATTER,
    MC_ALL_GATHER,
    MC_BROADCAST,
    MC_ALL_TO_ALL
} mc_collective_kind;

/* Reductions take float32, float64, and integers of 8, 32 and 64 bits; max and min keep NaN. The
 * others move bytes, as MC_UINT8. */
typedef struct {
    mc_collective_kind kind;
    mc_dtype dtype;
    mc_reduce_op reduce;
    int32_t root;
    const int64_t *counts; /* scatter and gather: each member's elements, which lie end to end */
    const int64_t *sent;   /* all-to-all: the same for `from`, with `counts` for `to` */
    int64_t count;         /* the others: all elements */
    const void *from;      /* in a broadcast, only on the root */
    void *to;
} mc_collective;

/* Asked while a call waits for other ranks, or runs a long pass. Anything but MC_OK ends that with
 * its error. */
typedef struct mc_interrupt {
    mc_status (*check)(void *context, mc_error *err);
    void *context;
} mc_interrupt;

typedef struct {
    uint8_t bytes[128];
} mc_group_id;

/* What a mesh's config asks of its back ends. Each ignores what does not concern it. */
typedef struct {
    bool wgmma;           /* a GPU may use meshcast's own FP8 matmul */
    const char *data_dir; /* or NULL. Requests can write there, so no code is loaded from it */
} mc_backend_settings;

typedef struct mc_group mc_group;
typedef struct mc_mark mc_mark;
typedef struct mc_backend mc_backend;

/* An implementation embeds this as its first member. */
struct mc_backend {
    mc_device_index device;
    char name[16];     /* "cpu" or "cuda:0" */
    char kernels[96];  /* "avx512", "avx2", "portable", or the GPU and its architecture */
    char identity[48]; /* equal where NCCL would see one GPU on one host; "" on the CPU */
    bool broken;       /* set, atomically, by an error after which only a new process will do */
    const struct mc_gpu_spec *gpu_spec; /* what its choice of kernels depends on; NULL on the CPU */
    const char *versions; /* of the driver and the libraries, for the log; NULL on the CPU */
    void *stream;         /* the cudaStream_t that jobs run on, for plugins; NULL on the CPU */
    mc_backend_settings settings; /* its owner may change them between jobs */

    void (*destroy)(mc_backend *self);

    /* Each gives one reference. An allocation is aligned to 64 bytes or more, and may be empty.
     * `upload` is done with `host` when it returns, or holds its own reference. What `download`
     * gives may be read only after a `wait`. On the CPU neither copies. */
    mc_status (*alloc)(mc_backend *self, size_t size, mc_bytes *out, mc_error *err);
    mc_status (*upload)(mc_backend *self, mc_bytes host, mc_bytes *out, mc_error *err);
    mc_status (*download)(mc_backend *self, mc_bytes device, mc_bytes *out, mc_error *err);

    /* Gives pooled memory back. Called when the worker has been idle for a while. */
    void (*trim)(mc_backend *self);
    /* The same for pinned host memory, which is slow to get again, after a much longer while. NULL
     * where there is none. */
    void (*trim_pinned)(mc_backend *self);

    /* Takes a simplified job; callers use mc_backend_launch. */
    mc_status (*launch)(mc_backend *self, const mc_job *job, mc_error *err);

    /* `mark` stands for all the work so far, downloads included. `wait` blocks until that is done,
     * on any thread, and takes the mark. Both are NULL where every call completes at once. */
    mc_status (*mark)(mc_backend *self, mc_mark **out, mc_error *err);
    mc_status (*wait)(mc_backend *self, mc_mark *mark, mc_error *err);

    /* NULL without device-to-device collectives. One member makes the id, and all join with it.
     * `collect` returns when the collective is complete; after a failure the group must be left.
     * Leaving aborts the group, and never waits for a peer. */
    mc_status (*group_id)(mc_backend *self, mc_group_id *out, mc_error *err);
    mc_status (*join)(mc_backend *self, const mc_group_id *id, int32_t member, int32_t members,
                      const mc_interrupt *interrupt, mc_group **out, mc_error *err);
    mc_status (*collect)(mc_backend *self, mc_group *group, const mc_collective *job,
                         const mc_interrupt *interrupt, mc_error *err);
    void (*leave)(mc_backend *self, mc_group *group);
};

/* Simplifies a job and submits it. MC_UNSUPPORTED if the back end has no kernel for it. */
static inline mc_status mc_backend_launch(mc_backend *backend, const mc_job *job, mc_error *err) {
    mc_job simple = mc_job_simplify(job);
    return backend->launch(backend, &simple, err);
}

/* The most that it may use, where the processor has that. The portable kernels are the reference.
 */
typedef enum { MC_CPU_BEST, MC_CPU_AVX2, MC_CPU_PORTABLE } mc_cpu_choice;
mc_status mc_cpu_backend_new(mc_cpu_choice choice, mc_backend **out, mc_error *err);

/* The CUDA module exports one of these, as MC_MODULE_SYMBOL. It is built with the program that
 * loads it, and `version` (MC_VERSION) guards against a stray copy. */
typedef struct {
    const char *version;
    /* MC_UNAVAILABLE, with the reason, when there is no driver or no device. */
    mc_status (*count)(int32_t *devices, mc_error *err);
    /* MC_UNAVAILABLE, with the reason, for a card that it cannot use. It makes no context. */
    mc_status (*check)(mc_device_index device, mc_error *err);
    /* Its warnings go to `log`, since only the host's own mc_log knows the worker's name. */
    mc_status (*open)(mc_device_index device, mc_logger *log, mc_backend **out, mc_error *err);
} mc_backend_module;
#define MC_MODULE_SYMBOL "mc_cuda_module"

#ifdef __cplusplus
}
#endif
#endif
