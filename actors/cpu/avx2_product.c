/* Products with few rows of x, in AVX2. Reading the weight is most of their cost, so it is read
 * once, in the form it is stored in, and never packed. */
#include "actors/cpu/avx2.h"
#include "actors/cpu/jobs.h"

#include <math.h>

/* ---- Up to eight rows: dot products, with the weight decoded in registers. ---- */

enum { DOT_ROWS = 4, STEP = 32, AHEAD = 2048 };

/* One row of the weight's window. Its first block has `head` elements left. */
typedef struct {
    const void *data;
    int64_t count, head, block;
    const float *scales; /* to multiply by, with mc_half_factor included */
} weight_row;

MC_TEMPLATE float sum_lanes(__m256 v) {
    __m128 sum = _mm_add_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    sum = _mm_add_ps(sum, _mm_movehl_ps(sum, sum));
    return _mm_cvtss_f32(_mm_add_ss(sum, _mm_movehdup_ps(sum)));
}

/* `largest` is to find an e4m3 NaN, which costs less than to decode one. */
MC_TEMPLATE void load_step(mc_dtype dtype, const void *at, __m256 scale, __m256 w[4],
                           __m256i *largest) {
    mc_prefetch(at, AHEAD);
    if (dtype == MC_E4M3)
        *largest = _mm256_max_epu8(
            *largest, _mm256_and_si256(_mm256_loadu_si256(at), _mm256_set1_epi8(0x7F)));
    MC_UNROLL
    for (int i = 0; i < 4; i++) {
        if (mc_dtype_is_float8(dtype)) {
            __m256i halves = mc_load16_as_halves(dtype, mc_float_at(at, dtype, i / 2 * 16));
            w[i] = _mm256_mul_ps(mc_widen_halves(halves, i % 2), scale);
        } else {
            w[i] = mc_load8(dtype, at, 8 * i);
        }
    }
}

/* Over whole steps. False if a result is not finite, which a scale's factor may have caused. */
MC_TEMPLATE bool dot_as(mc_dtype dtype, int rows, const float *x, int64_t stride, weight_row w,
                        float *dots) {
    const int chains = rows <= 2 ? 4 : 2;
    __m256 sums[DOT_ROWS][4] = {0};
    __m256i largest = _mm256_setzero_si256();
    for (int64_t k = 0, end = w.head; k < w.count; end += w.block) {
        __m256 scale = _mm256_set1_ps(*w.scales++), values[4];
        for (end = mc_least(end, w.count); k < end; k += STEP) {
            load_step(dtype, mc_float_at(w.data, dtype, k), scale, values, &largest);
            MC_UNROLL
            for (int i = 0; i < 4; i++) {
                MC_UNROLL
                for (int m = 0; m < rows; m++)
                    sums[m][i % chains] =
                        _mm256_fmadd_ps(values[i], _mm256_loadu_ps(x + m * stride + k + 8 * i),
                                        sums[m][i % chains]);
            }
        }
    }
    bool finite = !_mm256_movemask_epi8(_mm256_cmpeq_epi8(largest, _mm256_set1_epi8(0x7F)));
    MC_UNROLL
    for (int m = 0; m < rows; m++) {
        dots[m] = sum_lanes(_mm256_add_ps(_mm256_add_ps(sums[m][0], sums[m][1]),
                                          _mm256_add_ps(sums[m][2], sums[m][3])));
        finite &= isfinite(dots[m]) != 0;
    }
    return finite;
}

MC_TEMPLATE bool dot_rows(mc_dtype dtype, int64_t rows, const float *x, int64_t stride,
                          weight_row w, float *dots) {
    return rows == 1   ? dot_as(dtype, 1, x, stride, w, dots)
           : rows == 2 ? dot_as(dtype, 2, x, stride, w, dots)
           : rows == 3 ? dot_as(dtype, 3, x, stride, w, dots)
                       : dot_as(dtype, DOT_ROWS, x, stride, w, dots);
}

static bool dot(const mc_product *p, mc_dtype dtype, const weight_row *w, float *dots) {
    bool finite = true;
    int64_t stride = p->window.cols;
    for (int64_t m = 0; m < p->x_rows; m += DOT_ROWS) {
        const float *x = p->x + m * stride;
        int64_t rows = p->x_rows - m;
        finite &= mc_dtype_is_float8(dtype)
                      ? MC_WITH_FLOAT8(dtype, dot_rows, rows, x, stride, *w, dots + m)
                      : MC_WITH_WIDE(dtype, dot_rows, rows, x, stride, *w, dots + m);
    }
    return finite;
}

/* The scales of `count` blocks, as weight_row holds them. False if one cannot be inverted well. */
static bool read_scales(const mc_operand *weight, int64_t first, int64_t count, float *scales) {
    scales[0] = 1;
    if (weight->scaling)
        mc_avx2_kernels.widen(mc_float_at(weight->scales, weight->scale_dtype, first),
                              weight->scale_dtype, count, scales);
    __m256 factor = _mm256_set1_ps(mc_half_factor(weight->dtype)), huge = _mm256_setzero_ps();
    for (int64_t i = 0; i < count; i += 8) {
        __m256 scale = _mm256_loadu_ps(scales + i);
        if (weight->scaling == MC_SCALE)
            huge = _mm256_or_ps(huge, _mm256_cmp_ps(_mm256_and_ps(scale, mc_splat_bits(MC_F32_ABS)),
                                                    _mm256_set1_ps(0x1p126F), _CMP_GT_OQ));
        _mm256_storeu_ps(scales + i, weight->scaling == MC_SCALE ? _mm256_div_ps(factor, scale)
                                                                 : _mm256_mul_ps(factor, scale));
    }
    return !_mm256_movemask_ps(huge);
}

/* Straight from the weight, which needs one scale for all of each step. */
static bool dot_stored(const mc_product *p, int64_t row, int64_t count, float *scales,
                       float *dots) {
    const mc_operand *weight = p->weight;
    const mc_blocks *b = &weight->blocks;
    int64_t col = p->window.col, first = 0;
    weight_row w = {mc_float_at(weight->data, weight->dtype, row * b->cols + col), count, count,
                    count, scales};
    if (weight->scaling)
        first = row / b->block_rows * b->grid_cols + col / b->block_cols;
    if (weight->scaling && b->grid_cols > 1) {
        if (b->block_cols % STEP)
            return false;
        w.block = b->block_cols;
        w.head = w.block - col % w.block;
    }
    int64_t blocks = 1 + mc_blocks_in(count - w.head, w.block);
    return read_scales(weight, first, blocks, scales) && dot(p, weight->dtype, &w, dots);
}

static void multiply_by_dots(const mc_product *p) {
    static const float one = 1;
    float scales[MC_PRODUCT_DEPTH / STEP + 8] = {0};
    mc_window all = p->window;
    int64_t whole = all.cols / STEP * STEP;
    for (int64_t n = 0; n < all.rows; n++) {
        float dots[2 * DOT_ROWS] = {0};
        int64_t row = all.row + n;
        int64_t from = whole && dot_stored(p, row, whole, scales, dots) ? whole : 0;
        if (from < all.cols)
            mc_operand_read(&mc_avx2_kernels, p->weight,
                            (mc_window){row, 1, all.col + from, all.cols - from}, p->scratch + from,
                            MC_FLOAT32);
        if (from < whole)
            dot(p, MC_FLOAT32, &(weight_row){p->scratch, whole, whole, whole, &one}, dots);
        for (int64_t m = 0; m < p->x_rows; m++) {
            for (int64_t k = whole; k < all.cols; k++)
                dots[m] += p->x[m * all.cols + k] * p->scratch[k];
            p->y[m * all.rows + n] += dots[m];
        }
    }
}

/* ---- More rows: outer products of 16 rows of x with six rows of the weight. ---- */

enum { X_ROWS = 16, W_ROWS = 6, DEPTH = 1024 };

/* In groups of 16 rows, each transposed and padded with zeros. */
static void pack_x(const mc_product *p, float *packed) {
    int64_t cols = p->window.cols;
    for (int64_t first = 0; first < p->x_rows; first += X_ROWS)
        for (int64_t k = 0; k < cols; k++)
            for (int64_t m = first; m < first + X_ROWS; m++)
                *packed++ = m < p->x_rows ? p->x[m * cols + k] : 0;
}

/* Meanwhile it fetches the weight's next part: `next_step` bytes of each row for each k. */
static void outer_products(const float *x, const float *w, int64_t depth,
                           float sums[W_ROWS][X_ROWS]) {
    __m256 low[W_ROWS], high[W_ROWS];
    MC_UNROLL
    for (int n = 0; n < W_ROWS; n++) {
        low[n] = _mm256_loadu_ps(sums[n]);
        high[n] = _mm256_loadu_ps(sums[n] + 8);
    }
    for (int64_t k = 0; k < depth; k++, x += X_ROWS) {
        __m256 x_low = _mm256_load_ps(x), x_high = _mm256_load_ps(x + 8);
        MC_UNROLL
        for (int n = 0; n < W_ROWS; n++) {
            __m256 value = _mm256_set1_ps(w[n * (DEPTH + 16) + k]);
            low[n] = _mm256_fmadd_ps(x_low, value, low[n]);
            high[n] = _mm256_fmadd_ps(x_high, value, high[n]);
        }
    }
    MC_UNROLL
    for (int n = 0; n < W_ROWS; n++) {
        _mm256_storeu_ps(sums[n], low[n]);
        _mm256_storeu_ps(sums[n] + 8, high[n]);
    }
}

static void multiply_by_tiles(const mc_product *p) {
    _Alignas(64) float w[W_ROWS][DEPTH + 16] = {0};
    mc_window all = p->window;
    pack_x(p, p->scratch);
    for (int64_t k = 0; k < all.cols; k += DEPTH) {
        int64_t depth = mc_least(DEPTH, all.cols - k);
        for (int64_t n = 0; n < all.rows; n += W_ROWS) {
            int64_t rows = mc_least(W_ROWS, all.rows - n);
            for (int64_t i = 0; i < rows; i++)
                mc_operand_read(&mc_avx2_kernels, p->weight,
                                (mc_window){all.row + n + i, 1, all.col + k, depth}, w[i],
                                MC_FLOAT32);
            for (int64_t m = 0; m < p->x_rows; m += X_ROWS) {
                float sums[W_ROWS][X_ROWS] = {0};
                outer_products(p->scratch + m * all.cols + k * X_ROWS, w[0], depth, sums);
                for (int64_t j = 0; j < mc_least(X_ROWS, p->x_rows - m); j++)
                    for (int64_t i = 0; i < rows; i++)
                        p->y[(m + j) * all.rows + n + i] += sums[i][j];
            }
        }
    }
}

void mc_avx2_product(const mc_product *product) {
    if (product->x_rows <= 2 * DOT_ROWS)
        multiply_by_dots(product);
    else
        multiply_by_tiles(product);
}
