/* The inner loops of the CPU back end. The jobs in jobs.h cut their work into runs of adjacent
 * elements and pass those to one of these tables, so an instruction set only adds a table.
 *
 * Counts are at least 1. A `void *` needs no alignment. */
#ifndef MC_ACTORS_CPU_KERNELS_H
#define MC_ACTORS_CPU_KERNELS_H

#include "actors/cpu/pass/loops.h"
#include "backend/job.h"

/* For a body that is compiled once for each constant that its callers pass. */
#define MC_TEMPLATE static inline __attribute__((always_inline))

/* Adjacent elements, in blocks of `block` from the first. The last block may be short. */
typedef struct {
    const void *data;
    mc_dtype dtype;
    int64_t count, block;
} mc_run;

/* A part of a matrix. */
typedef struct {
    int64_t row, rows, col, cols;
} mc_window;

/* The most columns in the window of a product, and the most rows of its x. */
#define MC_PRODUCT_DEPTH 4096
#define MC_MOST_PRODUCT_ROWS 256

/* y[x_rows, window.rows] += x[x_rows, window.cols] * (that window of weight)^T, all dense. */
typedef struct {
    const float *x;
    int64_t x_rows;
    const mc_operand *weight;
    mc_window window;
    float *y;
    float *scratch; /* mc_product_scratch(x_rows, window.cols) floats, aligned to 64 bytes */
} mc_product;

typedef struct {
    const char *name;

    /* Raises amax[i] to the largest magnitude in block i of x, and of the further rows like x that
     * follow it, `stride` elements apart. */
    void (*amax)(mc_run x, int64_t rows, int64_t stride, float *amax);

    /* Replaces amaxes with their scales by the job's rule, and fills that part of job->scales. */
    void (*choose_scales)(const mc_quantize_job *job, int64_t first, int64_t count, float *amax);

    /* The caller will next read the memory that lies `ahead` bytes after x's, or with 0, what
     * follows x. */
    void (*cast)(mc_run x, const float *scales, mc_dtype format, uint8_t *q, int64_t ahead);

    void (*dequantize)(mc_run q, const float *scales, bool divide, void *y, mc_dtype dtype);

    /* From a wide type, float8 or E8M0 to float32, and from float32 to a wide type. */
    void (*widen)(const void *from, mc_dtype dtype, int64_t count, void *to);
    void (*narrow)(const void *from, int64_t count, void *to, mc_dtype dtype);

    /* On float32; `out` may be x. An op of x alone ignores the values in y. */
    void (*elementwise)(mc_elementwise_op op, const void *x, const void *y, int64_t count,
                        void *out);

    /* For passes, and for conversions to and from integers and float64. */
    const mc_loops *(*loops)(void);

    /* For an x of up to `product_rows` rows. With more, OpenBLAS is faster. */
    void (*product)(const mc_product *product);
    int64_t product_rows;
} mc_cpu_kernels;

extern const mc_cpu_kernels mc_portable_kernels;

/* Only on x86-64, and only for a processor with AVX2, FMA and F16C; the second needs AVX-512F too.
 */
extern const mc_cpu_kernels mc_avx2_kernels, mc_avx512_kernels;

static inline int64_t mc_least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t mc_blocks_in(int64_t count, int64_t block) {
    return (count + block - 1) / block;
}

/* Room for x, padded to whole groups of 16 rows, and for 16 rows of the weight. */
static inline int64_t mc_product_scratch(int64_t x_rows, int64_t cols) {
    return (mc_blocks_in(x_rows, 16) + 1) * 16 * cols;
}

/* mc_dtype_bytes for the types that kernels take, in a form that folds to a constant. */
static inline int64_t mc_float_bytes(mc_dtype dtype) {
    return dtype == MC_FLOAT32 ? 4 : dtype == MC_FLOAT16 || dtype == MC_BFLOAT16 ? 2 : 1;
}

static inline const void *mc_float_at(const void *data, mc_dtype dtype, int64_t index) {
    return (const uint8_t *)data + index * mc_float_bytes(dtype);
}

static inline void *mc_float_slot(void *data, mc_dtype dtype, int64_t index) {
    return (uint8_t *)data + index * mc_float_bytes(dtype);
}

static inline mc_run mc_run_moved(mc_run run, int64_t elements) {
    run.data = mc_float_at(run.data, run.dtype, elements);
    return run;
}

#endif
