/* Linear, in panels of bounded size, which also keeps every size within BLAS's 32 bits. */
#include "actors/cpu/blas.h"
#include "actors/cpu/jobs.h"

#include <string.h>

typedef struct {
    const mc_cpu_kernels *kernels;
    const mc_linear_job *job;
    const mc_blas *blas; /* NULL when the kernels do the products */
    int64_t m, n, k;     /* the largest panel */
    float *x, *y, *bias, *scratch;
} plan;

/* A window as float32: in place if the operand is that already, else written to `buffer`. */
static const float *panel(const plan *p, const mc_operand *operand, mc_window window, float *buffer,
                          int *stride) {
    int64_t cols = operand->blocks.cols;
    if (operand->dtype == MC_FLOAT32 && (uintptr_t)operand->data % sizeof(float) == 0 &&
        cols <= INT32_MAX / window.rows) {
        *stride = (int)cols;
        return mc_float_at(operand->data, MC_FLOAT32, window.row * cols + window.col);
    }
    mc_operand_read(p->kernels, operand, window, buffer);
    *stride = (int)window.cols;
    return buffer;
}

static void accumulate(const plan *p, mc_window x, mc_window weight) {
    if (!p->blas) {
        mc_operand_read(p->kernels, &p->job->x, x, p->x);
        p->kernels->product(&(mc_product){.x = p->x,
                                          .x_rows = x.rows,
                                          .weight = &p->job->weight,
                                          .window = weight,
                                          .y = p->y,
                                          .scratch = p->scratch});
        return;
    }
    int a_stride, b_stride;
    const float *a = panel(p, &p->job->x, x, p->x, &a_stride);
    const float *b = panel(p, &p->job->weight, weight, p->scratch, &b_stride);
    p->blas->sgemm(MC_BLAS_ROW_MAJOR, MC_BLAS_PLAIN, MC_BLAS_TRANSPOSED, (int)x.rows,
                   (int)weight.rows, (int)x.cols, 1, a, a_stride, b, b_stride, 1, p->y,
                   (int)weight.rows);
}

static void compute(const plan *p, mc_window y) {
    const mc_linear_job *job = p->job;
    int64_t width = job->weight.blocks.rows, depth = job->weight.blocks.cols;
    memset(p->y, 0, (size_t)(y.rows * y.cols) * sizeof(float));
    for (int64_t k = 0; k < depth; k += p->k) {
        int64_t cols = mc_least(p->k, depth - k);
        accumulate(p, (mc_window){.row = y.row, .rows = y.rows, .col = k, .cols = cols},
                   (mc_window){.row = y.col, .rows = y.cols, .col = k, .cols = cols});
    }
    if (job->bias)
        p->kernels->widen(mc_float_at(job->bias, job->bias_dtype, y.col), job->bias_dtype, y.cols,
                          p->bias);
    for (int64_t i = 0; i < y.rows; i++) {
        float *sums = p->y + i * y.cols;
        if (job->bias)
            p->kernels->elementwise(MC_ELEMENTWISE_ADD, sums, p->bias, y.cols, sums);
        p->kernels->narrow(sums, y.cols,
                           mc_float_slot(job->y, job->dtype, (y.row + i) * width + y.col),
                           job->dtype);
    }
}

static int64_t whole_lines(int64_t floats) {
    return mc_blocks_in(floats, 16) * 16;
}

/* Every few rows of the weight meet all of x's panel, so that must stay in the second-level cache.
 */
static int64_t product_depth(int64_t x_rows) {
    enum { X_FLOATS = 1 << 17 };
    int64_t depth = MC_PRODUCT_DEPTH;
    while (depth * x_rows > X_FLOATS)
        depth /= 2;
    return depth;
}

mc_status mc_cpu_linear(mc_cpu *cpu, const mc_job *any, mc_error *err) {
    const mc_linear_job *job = &any->linear;
    enum { PANEL_ROWS = 1024, BLAS_DEPTH = 1024, FEW_ROWS_WIDTH = 4096 };
    int64_t height = job->x.blocks.rows, width = job->weight.blocks.rows;
    plan p = {.kernels = cpu->kernels, .job = job, .m = mc_least(height, PANEL_ROWS)};
    if (height > cpu->kernels->product_rows)
        MC_TRY(mc_blas_load(&p.blas, err));
    p.n = mc_least(width, p.blas ? PANEL_ROWS : FEW_ROWS_WIDTH);
    p.k = mc_least(job->weight.blocks.cols, p.blas ? BLAS_DEPTH : product_depth(height));

    int64_t x_floats = whole_lines(p.m * p.k), y_floats = whole_lines(p.m * p.n);
    int64_t bias_floats = whole_lines(p.n);
    int64_t scratch = p.blas ? p.n * p.k : mc_product_scratch(p.m, p.k);
    mc_bytes memory;
    MC_TRY(mc_buffer_pool_alloc(
        cpu->pool, (x_floats + y_floats + bias_floats + scratch) * sizeof(float), &memory, err));
    p.x = (float *)memory.data;
    p.y = p.x + x_floats;
    p.bias = p.y + y_floats;
    p.scratch = p.bias + bias_floats;
    for (int64_t m = 0; m < height; m += p.m)
        for (int64_t n = 0; n < width; n += p.n)
            compute(&p, (mc_window){.row = m,
                                    .rows = mc_least(p.m, height - m),
                                    .col = n,
                                    .cols = mc_least(p.n, width - n)});
    mc_bytes_unref(&memory);
    return MC_OK;
}
