#include "cli/quantize/loss.h"

#include "codec/float8.h"

enum { RUN = 128, LANES = 16 };

static void widen(const uint8_t *from, mc_dtype dtype, int64_t count, float *restrict to) {
    uint16_t halves[RUN];
    memcpy(dtype == MC_FLOAT32 ? (void *)to : halves, from, (size_t)count * mc_dtype_bytes(dtype));
    for (int64_t i = 0; dtype == MC_BFLOAT16 && i < count; i++)
        to[i] = mc_bf16_decode(halves[i]);
    for (int64_t i = 0; dtype == MC_FLOAT16 && i < count; i++)
        to[i] = mc_f16_decode(halves[i]);
}

/* Up to RUN elements under one scale. They are compared in float8's range, where no square
 * overflows, and summed in lanes, which lets the compiler use vectors. */
static void add_run(const uint8_t *x, mc_dtype dtype, const uint8_t *q, const float *decoded,
                    int64_t count, float scale_inv, double sums[2]) {
    float before[RUN], after[RUN], lost[LANES] = {0}, total[LANES] = {0}, scale = 1 / scale_inv;
    widen(x, dtype, count, before);
    for (int64_t i = 0; i < count; i++)
        after[i] = decoded[q[i]];
    for (int64_t i = count; i < RUN; i++)
        before[i] = after[i] = 0;
    for (int i = 0; i < RUN; i += LANES) {
        for (int lane = 0; lane < LANES; lane++) {
            float value = before[i + lane] * scale, error = value - after[i + lane];
            lost[lane] += error * error;
            total[lane] += value * value;
        }
    }
    for (int lane = 1; lane < LANES; lane++) {
        lost[0] += lost[lane];
        total[0] += total[lane];
    }
    sums[0] += (double)scale_inv * scale_inv * lost[0];
    sums[1] += (double)scale_inv * scale_inv * total[0];
}

void mc_loss_add(const mc_tensor *matrix, const mc_tensor *cast, double *lost, double *total) {
    float decoded[256], scale_inv;
    for (int code = 0; code < 256; code++)
        decoded[code] = mc_float8_decode((uint8_t)code, MC_E4M3);
    mc_blocks grid = mc_tensor_blocks(cast);
    int64_t width = (int64_t)mc_dtype_bytes(matrix->dtype);
    double sums[2] = {0};
    for (int64_t row = 0; row < grid.rows; row++) {
        for (int64_t col = 0, count; col < grid.cols; col += count) {
            int64_t at = row * grid.cols + col;
            int64_t block = row / grid.block_rows * grid.grid_cols + col / grid.block_cols;
            count = grid.block_cols - col % grid.block_cols;
            count = count < grid.cols - col ? count : grid.cols - col;
            count = count < RUN ? count : RUN;
            memcpy(&scale_inv, cast->scales.data + block * sizeof scale_inv, sizeof scale_inv);
            add_run(matrix->data.data + at * width, matrix->dtype, cast->data.data + at, decoded,
                    count, scale_inv, sums);
        }
    }
    *lost += sums[0];
    *total += sums[1];
}
