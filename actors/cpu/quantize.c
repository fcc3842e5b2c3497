/* Amax, quantize and dequantize: the order in which blocks are visited. */
#include "actors/cpu/jobs.h"

#include <assert.h>
#include <string.h>

enum {
    STRIP_BLOCKS = 4096, /* scales held at once */
    NEAR_ELEMENTS = 2048 /* what stays in the first-level cache from amax to cast */
};

/* Some blocks that lie side by side. */
typedef struct {
    int64_t first, count; /* blocks */
    int64_t start, rows;  /* its first element, and its height */
    int64_t stride;
    mc_run top;
} strip;

static strip strip_at(const void *x, mc_dtype dtype, const mc_blocks *b, int64_t first) {
    int64_t most = b->block_rows > 1 ? STRIP_BLOCKS : mc_blocks_in(NEAR_ELEMENTS, b->block_cols);
    int64_t row = first / b->grid_cols * b->block_rows;
    int64_t across = first % b->grid_cols;
    int64_t col = across * b->block_cols;
    int64_t count = mc_least(most, b->grid_cols - across);
    int64_t start = row * b->cols + col;
    int64_t cols = mc_least(count * b->block_cols, b->cols - col);
    return (strip){.first = first,
                   .count = count,
                   .start = start,
                   .rows = mc_least(b->block_rows, b->rows - row),
                   .stride = b->cols,
                   .top = {mc_float_at(x, dtype, start), dtype, cols, b->block_cols}};
}

static void measure(const mc_cpu_kernels *kernels, const strip *s, float *amax) {
    memset(amax, 0, (size_t)s->count * sizeof *amax);
    kernels->amax(s->top, s->rows, s->stride, amax);
}

mc_status mc_cpu_amax(mc_cpu *cpu, const mc_job *any, mc_error *err) {
    (void)err;
    const mc_amax_job *job = &any->amax;
    mc_blocks b = job->blocks;
    for (int64_t first = 0; first < b.grid_rows * b.grid_cols;) {
        strip s = strip_at(job->x, job->dtype, &b, first);
        measure(cpu->kernels, &s, job->amax + first);
        first += s.count;
    }
    return MC_OK;
}

/* A strip that fits in cache is cast from there, while the next one is fetched. Given that one, it
 * measures each of its rows on arrival, before the rest push it out of the nearer caches. */
static void cast(const mc_cpu_kernels *kernels, const mc_quantize_job *job, const strip *s,
                 const float *scales, const strip *next, float *next_amax) {
    enum { CACHE_BYTES = 4 << 20 };
    int64_t span = s->rows > 1 ? s->rows * s->stride : s->top.count;
    int64_t ahead = span * mc_float_bytes(job->dtype);
    if (job->given || ahead > CACHE_BYTES)
        ahead = 0;
    memset(next_amax, 0, (size_t)next->count * sizeof *next_amax);
    for (int64_t row = 0; row < s->rows; row++) {
        kernels->cast(mc_run_moved(s->top, row * s->stride), scales, job->format,
                      job->q + s->start + row * s->stride, ahead);
        if (row < next->rows)
            kernels->amax(mc_run_moved(next->top, row * s->stride), 1, 0, next_amax);
    }
}

/* Of the only block. */
static void cast_and_measure(const mc_cpu_kernels *kernels, const mc_quantize_job *job, mc_run x,
                             const float *scale) {
    *job->seen_amax = 0;
    for (int64_t i = 0; i < x.count; i += NEAR_ELEMENTS) {
        int64_t count = mc_least(NEAR_ELEMENTS, x.count - i);
        mc_run part = {.data = mc_float_at(x.data, x.dtype, i),
                       .dtype = x.dtype,
                       .count = count,
                       .block = count};
        kernels->cast(part, scale, job->format, job->q + i, 0);
        kernels->amax(part, 1, 0, job->seen_amax);
    }
}

static void quantize(const mc_cpu_kernels *kernels, const mc_quantize_job *job) {
    _Alignas(64) float held[2][STRIP_BLOCKS];
    mc_blocks b = job->blocks;
    int64_t blocks = b.grid_rows * b.grid_cols;
    assert(!job->seen_amax || (job->given && blocks == 1));
    /* Lone columns are measured faster several rows at once. */
    bool ahead = !job->given && b.block_rows > 1 && b.block_cols > 1;
    for (int64_t first = 0, turn = 0; first < blocks; turn ^= 1) {
        strip s = strip_at(job->x, job->dtype, &b, first), next = {0};
        float *scales = held[turn];
        if (job->given)
            kernels->widen(mc_float_at(job->given, MC_FLOAT32, first), MC_FLOAT32, s.count, scales);
        else if (first == 0 || !ahead)
            measure(kernels, &s, scales);
        if (job->rule != MC_RULE_GIVEN)
            kernels->choose_scales(job, first, s.count, scales);
        first += s.count;
        if (ahead && first < blocks)
            next = strip_at(job->x, job->dtype, &b, first);
        if (job->seen_amax)
            cast_and_measure(kernels, job, s.top, scales);
        else
            cast(kernels, job, &s, scales, &next, held[!turn]);
    }
}

static mc_status transpose(mc_cpu *cpu, const void *from, mc_dtype dtype, int64_t rows,
                           int64_t cols, void *to, mc_error *err) {
    mc_job copy = {.kind = MC_JOB_COPY,
                   .copy = {.ndim = 2,
                            .shape = {cols, rows},
                            .from = from,
                            .from_dtype = dtype,
                            .from_strides = {1, cols},
                            .to = to,
                            .to_dtype = dtype,
                            .to_strides = {rows, 1}}};
    return mc_backend_launch(&cpu->base, &copy, err);
}

/* Turning the float8 bytes afterwards moves a half or a quarter of what turning x would. */
static mc_status quantize_transposed(mc_cpu *cpu, const mc_quantize_job *job, mc_error *err) {
    const mc_blocks *b = &job->blocks;
    size_t scale_bytes = (size_t)(b->grid_rows * b->grid_cols) * sizeof(float);
    size_t head = (scale_bytes + 63) / 64 * 64;
    mc_bytes scratch;
    MC_TRY(mc_buffer_pool_alloc(cpu->pool, head + (size_t)(b->rows * b->cols), &scratch, err));
    mc_job plain = {.kind = MC_JOB_QUANTIZE, .quantize = *job};
    plain.quantize.transpose = false;
    plain.quantize.scales = job->scales ? scratch.data : NULL;
    plain.quantize.q = scratch.data + head;
    mc_status status = mc_backend_launch(&cpu->base, &plain, err);
    if (!status)
        status = transpose(cpu, plain.quantize.q, job->format, b->rows, b->cols, job->q, err);
    mc_dtype scale_dtype = mc_rule_is_mx(job->rule) ? MC_E8M0 : MC_FLOAT32;
    if (!status && job->scales)
        status = transpose(cpu, plain.quantize.scales, scale_dtype, b->grid_rows, b->grid_cols,
                           job->scales, err);
    mc_bytes_unref(&scratch);
    return status;
}

mc_status mc_cpu_quantize(mc_cpu *cpu, const mc_job *any, mc_error *err) {
    if (any->quantize.transpose)
        return quantize_transposed(cpu, &any->quantize, err);
    quantize(cpu->kernels, &any->quantize);
    return MC_OK;
}

mc_status mc_cpu_quantize_list(mc_cpu *cpu, const mc_job *any, mc_error *err) {
    for (size_t i = 0; i < any->quantize_list.count; i++) {
        mc_job one = {.kind = MC_JOB_QUANTIZE, .quantize = any->quantize_list.casts[i]};
        MC_TRY(mc_backend_launch(&cpu->base, &one, err));
    }
    return MC_OK;
}

/* Unless one would lose precision. */
static bool invert(float *scales, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (!(scales[i] >= 0x1p-126F && scales[i] <= 0x1p126F))
            return false;
    for (int64_t i = 0; i < count; i++)
        scales[i] = 1 / scales[i];
    return true;
}

/* A window of one row. */
static void read_row(const mc_cpu_kernels *kernels, const mc_operand *q, mc_window window,
                     bool exact, void *to, mc_dtype dtype) {
    enum { HELD = 512, WORTH_INVERTING = 32 };
    float scales[HELD];
    const mc_blocks *b = &q->blocks;
    for (int64_t done = 0; done < window.cols;) {
        int64_t at = window.col + done, inside = at % b->block_cols, left = window.cols - done;
        mc_run run = {.data = mc_float_at(q->data, q->dtype, window.row * b->cols + at),
                      .dtype = q->dtype,
                      .count = left,
                      .block = left};
        bool divide = q->scaling == MC_SCALE;
        if (q->scaling == MC_UNSCALED) {
            scales[0] = 1;
        } else {
            /* A run starts a block, so the rest of a block that has begun is a run of its own. */
            int64_t blocks = inside ? 1 : mc_least(HELD, mc_blocks_in(left, b->block_cols));
            int64_t first = window.row / b->block_rows * b->grid_cols + at / b->block_cols;
            run.block = b->block_cols - inside;
            run.count = mc_least(left, blocks * run.block);
            kernels->widen(mc_float_at(q->scales, q->scale_dtype, first), q->scale_dtype, blocks,
                           scales);
            if (divide && !exact && run.block >= WORTH_INVERTING)
                divide = !invert(scales, blocks);
        }
        kernels->dequantize(run, scales, divide, mc_float_slot(to, dtype, done), dtype);
        done += run.count;
    }
}

void mc_operand_read(const mc_cpu_kernels *kernels, const mc_operand *operand, mc_window window,
                     float *to) {
    for (int64_t row = window.row; row < window.row + window.rows; row++, to += window.cols) {
        int64_t start = row * operand->blocks.cols + window.col;
        if (mc_dtype_is_float8(operand->dtype))
            read_row(kernels, operand,
                     (mc_window){.row = row, .rows = 1, .col = window.col, .cols = window.cols},
                     false, to, MC_FLOAT32);
        else
            kernels->widen(mc_float_at(operand->data, operand->dtype, start), operand->dtype,
                           window.cols, to);
    }
}

mc_status mc_cpu_dequantize(mc_cpu *cpu, const mc_job *any, mc_error *err) {
    (void)err;
    const mc_dequantize_job *job = &any->dequantize;
    const mc_blocks *b = &job->q.blocks;
    for (int64_t row = 0; row < b->rows; row++)
        read_row(cpu->kernels, &job->q, (mc_window){.row = row, .rows = 1, .cols = b->cols}, true,
                 mc_float_slot(job->y, job->dtype, row * b->cols), job->dtype);
    return MC_OK;
}
