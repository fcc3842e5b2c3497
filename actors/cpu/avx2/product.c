/* Products with few rows of x, in AVX2. Reading the weight is most of their cost, so it is read
 * once, in the form it is stored in, and never packed. */
#include "actors/cpu/avx2/outer_products.h"
#include "actors/cpu/jobs.h"

#include <math.h>
#include <string.h>

/* ---- Reading the weight, a step at a time. ---- */

enum {
    STEP = 32,
    LINE = 64,
    ROW_SCALES = MC_PRODUCT_DEPTH / STEP + 8,
    BAND_ROWS = 32,
    BAND_ELEMENTS = 8192, /* so that a band stays in the first-level cache */
    BAND_SCALES = BAND_ELEMENTS / STEP + BAND_ROWS + ROW_SCALES,
    COLUMN_SCALES = MC_PRODUCT_DEPTH + 8
};

/* Whole steps of one row of the weight. Its first block has `head` elements left. */
typedef struct {
    const void *data;
    int64_t count, head, block;
    const float *scales; /* to multiply by */
} weight_row;

/* Integer operations decode float8 faster than the processor's float16 conversion. Adding 128 to a
 * magnitude, or for a subnormal what a table says, gives the exponent and mantissa of a normal
 * float32, which only have to be shifted into place. Values come out divided by `shortfall`,
 * and in another order. NaN and infinity are left to the caller,
 * who finds them in `largest`. */
MC_TEMPLATE void decode_step(mc_dtype format, __m256i codes, __m256 w[4], __m256i *largest) {
    const int mantissa = format == MC_E4M3 ? 3 : 2;
    __m128i table = format == MC_E4M3 ? _mm_set_epi64x(0x80, 0x7F7E7D7C79766F00)
                                      : _mm_set_epi64x(0x80, (int64_t)0x808080807F7E7B00);
    __m256i magnitudes = _mm256_and_si256(codes, _mm256_set1_epi8(0x7F));
    /* A shuffle gives 0 where the index is negative, so this is the opposite sign. */
    __m256i signs = _mm256_shuffle_epi8(_mm256_set1_epi8((char)(1 << mantissa)), codes);
    *largest = _mm256_max_epu8(*largest, magnitudes);
    __m256i raise = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(table),
                                        _mm256_min_epu8(magnitudes, _mm256_set1_epi8(8)));
    __m256i fields = _mm256_add_epi8(magnitudes, raise);
    __m256i pairs[2] = {_mm256_unpacklo_epi8(fields, signs), _mm256_unpackhi_epi8(fields, signs)};
    MC_UNROLL
    for (int i = 0; i < 2; i++) {
        w[2 * i] = _mm256_castsi256_ps(_mm256_slli_epi32(pairs[i], 23 - mantissa));
        w[2 * i + 1] = _mm256_castsi256_ps(
            _mm256_mullo_epi16(pairs[i], _mm256_set1_epi32(1 << (23 - mantissa))));
    }
}

static float shortfall(mc_dtype format) {
    return format == MC_E4M3 ? -0x1p104F : -0x1p80F;
}

MC_TEMPLATE bool all_finite(mc_dtype format, __m256i largest) {
    __m256i limit = _mm256_set1_epi8(format == MC_E4M3 ? 0x7E : 0x7B);
    return !_mm256_movemask_epi8(_mm256_cmpgt_epi8(largest, limit));
}

static bool has_scale_per_step(const mc_operand *weight) {
    const mc_blocks *b = &weight->blocks;
    return !weight->scaling || b->grid_cols == 1 || b->block_cols % STEP == 0;
}

/* What to multiply by, for the blocks from the first that a part of the weight touches to the last,
 * in the order that they are stored in. `to` has room for whole vectors. */
static void read_scales(const mc_operand *weight, mc_window part, float *to) {
    const mc_blocks *b = &weight->blocks;
    int64_t first = part.row / b->block_rows * b->grid_cols + part.col / b->block_cols;
    int64_t last = (part.row + part.rows - 1) / b->block_rows * b->grid_cols +
                   (part.col + part.cols - 1) / b->block_cols;
    int64_t blocks = last - first + 1;
    mc_avx2_widen(mc_float_at(weight->scales, weight->scale_dtype, first), weight->scale_dtype,
                  blocks, to);
    for (float *at = to; weight->scaling == MC_SCALE && at < to + blocks; at += 8)
        _mm256_storeu_ps(at, _mm256_div_ps(_mm256_set1_ps(1), _mm256_loadu_ps(at)));
}

/* If all rows share scales that change within a step, as columnwise ones do: gives `to`, with one
 * for each of the first `count` columns. Otherwise NULL. */
static const float *column_scales(const mc_product *p, int64_t count, float *to) {
    const mc_blocks *b = &p->weight->blocks;
    if (has_scale_per_step(p->weight) || b->grid_rows > 1 || count == 0)
        return NULL;
    memset(to, 0, COLUMN_SCALES * sizeof *to);
    read_scales(p->weight, (mc_window){.rows = 1, .col = p->window.col, .cols = count}, to);
    for (int64_t k = 0; k < count; k++)
        if (!isfinite(to[k])) /* a reciprocal may have overflowed */
            return NULL;
    for (int64_t k = count - 1; b->block_cols > 1 && k >= 0; k--)
        to[k] = to[(p->window.col % b->block_cols + k) / b->block_cols];
    return to;
}

/* The first of `rows` rows. Their scales for each step go in `scales`, or 1 for all if they change
 * within a step. */
static weight_row stored_row(const mc_product *p, int64_t row, int64_t rows, int64_t count,
                             float *scales) {
    const mc_operand *weight = p->weight;
    const mc_blocks *b = &weight->blocks;
    weight_row w = {mc_float_at(weight->data, weight->dtype, row * b->cols + p->window.col), count,
                    count, count, scales};
    scales[0] = 1;
    if (weight->scaling && has_scale_per_step(weight)) {
        w.block = b->block_cols;
        w.head = w.block - p->window.col % w.block;
        read_scales(weight,
                    (mc_window){.row = row, .rows = rows, .col = p->window.col, .cols = count},
                    scales);
    }
    return w;
}

/* Adjacent rows of the weight. Setting up for one row, and inverting its scales, takes as long as
 * a dot product of 400 columns, so short rows share that. */
typedef struct {
    weight_row first;
    int64_t rows, cols;
    int64_t head_rows;             /* from the first, that have its scales */
    int64_t block_rows, grid_cols; /* say where the later rows' scales are */
} weight_band;

/* From the window's row `n`. `scales` has room for BAND_SCALES. */
static weight_band stored_band(const mc_product *p, int64_t n, int64_t count, float *scales) {
    const mc_blocks *b = &p->weight->blocks;
    int64_t row = p->window.row + n;
    int64_t rows =
        mc_least(mc_least(mc_blocks_in(BAND_ELEMENTS, b->cols), BAND_ROWS), p->window.rows - n);
    bool has_scales = p->weight->scaling && has_scale_per_step(p->weight);
    return (weight_band){.first = stored_row(p, row, rows, count, scales),
                         .rows = rows,
                         .cols = b->cols,
                         .head_rows = has_scales ? b->block_rows - row % b->block_rows : rows,
                         .block_rows = b->block_rows,
                         .grid_cols = b->grid_cols};
}

/* ---- Up to eight rows: dot products, with the weight decoded in registers. ---- */

enum { DOT_ROWS = 4, SPAN = 4 * STEP, AHEAD = 2048 };

/* The first `count` columns of x, to match decode_step, and times any column scales. A value that
 * this overflows gives a result that is not finite. */
static void prepare_x(const mc_product *p, int64_t count, const float *columns, float *to) {
    __m256 factor = _mm256_set1_ps(shortfall(p->weight->dtype));
    for (int64_t m = 0; m < p->x_rows; m++)
        for (int64_t step = 0; step < count; step += STEP)
            for (int64_t k = step; k < step + 16; k += 8, to += 16) {
                const float *x = p->x + m * p->window.cols + k;
                __m256 a = _mm256_mul_ps(_mm256_loadu2_m128(x + 16, x), factor);
                __m256 b = _mm256_mul_ps(_mm256_loadu2_m128(x + 20, x + 4), factor);
                if (columns) {
                    a = _mm256_mul_ps(a, _mm256_loadu2_m128(columns + k + 16, columns + k));
                    b = _mm256_mul_ps(b, _mm256_loadu2_m128(columns + k + 20, columns + k + 4));
                }
                _mm256_store_ps(to, _mm256_shuffle_ps(a, b, 0x88));
                _mm256_store_ps(to + 8, _mm256_shuffle_ps(a, b, 0xDD));
            }
}

MC_TEMPLATE float sum_lanes(__m256 v) {
    __m128 sum = _mm_add_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    sum = _mm_add_ps(sum, _mm_movehl_ps(sum, sum));
    return _mm_cvtss_f32(_mm_add_ss(sum, _mm_movehdup_ps(sum)));
}

MC_TEMPLATE void load_step(mc_dtype dtype, const void *at, __m256 w[4], __m256i *largest) {
    if (mc_dtype_is_float8(dtype)) {
        decode_step(dtype, _mm256_loadu_si256(at), w, largest);
        return;
    }
    MC_UNROLL
    for (int i = 0; i < 4; i++)
        w[i] = mc_load8(dtype, at, 8 * i);
}

MC_TEMPLATE __m256 dot_step(const __m256 w[4], const float *x) {
    __m256 sum = _mm256_mul_ps(w[0], _mm256_loadu_ps(x));
    MC_UNROLL
    for (int i = 1; i < 4; i++)
        sum = _mm256_fmadd_ps(w[i], _mm256_loadu_ps(x + 8 * i), sum);
    return sum;
}

/* It applies a scale to `span` columns at once. False if the weight or a result is not finite. */
MC_TEMPLATE bool dot_as(mc_dtype dtype, int rows, int span, const float *x, int64_t stride,
                        weight_row w, float *dots) {
    __m256 sums[DOT_ROWS] = {0}, parts[DOT_ROWS] = {0}, values[4];
    __m256i largest = _mm256_setzero_si256();
    for (int64_t k = 0, end = w.head; k < w.count; k += span) {
        bool is_border = k == end;
        w.scales += is_border;
        end += is_border ? w.block : 0;
        MC_UNROLL
        for (int i = 0; i < span; i += STEP) {
            const void *at = mc_float_at(w.data, dtype, k + i);
            if (i * mc_float_bytes(dtype) % LINE == 0)
                mc_prefetch(at, AHEAD);
            load_step(dtype, at, values, &largest);
            MC_UNROLL
            for (int m = 0; m < rows; m++) {
                __m256 part = dot_step(values, x + m * stride + k + i);
                parts[m] = i == 0 ? part : _mm256_add_ps(parts[m], part);
            }
        }
        MC_UNROLL
        for (int m = 0; m < rows; m++)
            sums[m] = _mm256_fmadd_ps(parts[m], _mm256_set1_ps(*w.scales), sums[m]);
    }
    bool finite = all_finite(dtype, largest);
    MC_UNROLL
    for (int m = 0; m < rows; m++) {
        dots[m] = sum_lanes(sums[m]);
        finite &= isfinite(dots[m]) != 0;
    }
    return finite;
}

/* For each row of a band, and each row of x. */
typedef float band_dots[BAND_ROWS][2 * DOT_ROWS];

/* Fills `dots` from column `m`. Gives a bit for each row that dot_as does not trust. */
MC_TEMPLATE uint32_t dot_band(mc_dtype dtype, int rows, int span, const float *x, int64_t stride,
                              const weight_band *band, band_dots dots, int64_t m) {
    uint32_t untrusted = 0;
    weight_row w = band->first;
    for (int64_t n = 0, end = band->head_rows; n < band->rows; n++) {
        if (n == end) {
            w.scales += band->grid_cols;
            end += band->block_rows;
        }
        w.data = mc_float_at(band->first.data, dtype, n * band->cols);
        if (!dot_as(dtype, rows, span, x, stride, w, dots[n] + m))
            untrusted |= 1U << n;
    }
    return untrusted;
}

MC_TEMPLATE uint32_t dot_rows(mc_dtype dtype, int64_t rows, const float *x, int64_t stride,
                              const weight_band *w, band_dots dots, int64_t m) {
    /* One row is bound by the count of instructions, of which a longer span needs fewer. */
    if (rows == 1 && (w->first.count | w->first.head | w->first.block) % SPAN == 0)
        return dot_band(dtype, 1, SPAN, x, stride, w, dots, m);
    return rows == 1   ? dot_band(dtype, 1, STEP, x, stride, w, dots, m)
           : rows == 2 ? dot_band(dtype, 2, STEP, x, stride, w, dots, m)
           : rows == 3 ? dot_band(dtype, 3, STEP, x, stride, w, dots, m)
                       : dot_band(dtype, DOT_ROWS, STEP, x, stride, w, dots, m);
}

static uint32_t dot(const mc_product *p, mc_dtype dtype, const weight_band *w, band_dots dots) {
    bool float8 = mc_dtype_is_float8(dtype);
    int64_t stride = float8 ? w->first.count : p->window.cols;
    uint32_t untrusted = 0;
    for (int64_t m = 0; m < p->x_rows; m += DOT_ROWS) {
        const float *x = (float8 ? p->scratch : p->x) + m * stride;
        int64_t rows = p->x_rows - m;
        untrusted |= float8 ? MC_WITH_FLOAT8(dtype, dot_rows, rows, x, stride, w, dots, m)
                            : MC_WITH_WIDE(dtype, dot_rows, rows, x, stride, w, dots, m);
    }
    return untrusted;
}

/* Does the columns of row `n` from `from` on in float32. `dots` has those before. */
static void finish_row(const mc_product *p, int64_t n, int64_t from, int64_t whole, float *dots) {
    static const float one = 1;
    mc_window all = p->window;
    float *w = p->scratch + p->x_rows * whole;
    mc_operand_read(
        &mc_avx2_kernels, p->weight,
        (mc_window){.row = all.row + n, .rows = 1, .col = all.col + from, .cols = all.cols - from},
        w + from);
    if (from < whole) {
        band_dots again;
        dot(p, MC_FLOAT32,
            &(weight_band){.first = {w, whole, whole, whole, &one}, .rows = 1, .head_rows = 1},
            again);
        memcpy(dots, again[0], (size_t)p->x_rows * sizeof *dots);
    }
    for (int64_t m = 0; m < p->x_rows; m++)
        for (int64_t k = whole; k < all.cols; k++)
            dots[m] += p->x[m * all.cols + k] * w[k];
}

/* What cannot be read as it is stored, or is not trusted then, is done on a row in float32. */
static void multiply_by_dots(const mc_product *p, int64_t whole, const float *columns) {
    float scales[BAND_SCALES] = {0};
    mc_window all = p->window;
    bool direct = whole && (columns || has_scale_per_step(p->weight));
    if (mc_dtype_is_float8(p->weight->dtype))
        prepare_x(p, whole, columns, p->scratch);
    for (int64_t first = 0; first < all.rows;) {
        band_dots dots;
        weight_band band = direct ? stored_band(p, first, whole, scales) : (weight_band){.rows = 1};
        memset(dots, 0, (size_t)band.rows * sizeof *dots);
        uint32_t untrusted = direct ? dot(p, p->weight->dtype, &band, dots) : 1;
        for (int64_t n = 0; (untrusted || whole < all.cols) && n < band.rows; n++) {
            int64_t from = untrusted >> n & 1 ? 0 : whole;
            if (from < all.cols)
                finish_row(p, first + n, from, whole, dots[n]);
        }
        for (int64_t m = 0; m < p->x_rows; m++)
            for (int64_t n = 0; n < band.rows; n++)
                p->y[m * all.rows + first + n] += dots[n][m];
        first += band.rows;
    }
}

/* ---- More rows: outer products of 16 rows of x with six rows of the weight. ---- */

/* In groups of 16 rows, each transposed and padded with zeros. */
static void pack_x(const mc_product *p, float *packed) {
    int64_t cols = p->window.cols;
    for (int64_t first = 0; first < p->x_rows; first += MC_GROUP_ROWS)
        for (int64_t k = 0; k < cols; k++)
            for (int64_t m = first; m < first + MC_GROUP_ROWS; m++)
                *packed++ = m < p->x_rows ? p->x[m * cols + k] : 0;
}

/* The codes of a step, in the order that decode_step undoes. */
MC_TEMPLATE __m256i load_shuffled(const uint8_t *at) {
    __m256i fours = _mm256_permutevar8x32_epi32(_mm256_loadu_si256((const void *)at),
                                                _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7));
    __m128i order = _mm_setr_epi8(0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15);
    return _mm256_shuffle_epi8(fours, _mm256_broadcastsi128_si256(order));
}

/* The next `count` values of a row, which it moves past them. False if a code is not finite, or a
 * scale is too large to take the shortfall. */
MC_TEMPLATE bool decode_as(mc_dtype format, weight_row *row, int64_t count, const float *columns,
                           float *to) {
    weight_row w = *row;
    __m256i largest = _mm256_setzero_si256();
    __m256 values[4], up = _mm256_set1_ps(shortfall(format));
    __m256 factor = _mm256_mul_ps(_mm256_set1_ps(*w.scales), up), sum = factor;
    for (int64_t k = 0; k < count; k += STEP) {
        if (k == w.head) {
            w.head += w.block;
            factor = _mm256_mul_ps(_mm256_set1_ps(*++w.scales), up);
            sum = _mm256_add_ps(sum, factor);
        }
        decode_step(format, load_shuffled((const uint8_t *)w.data + k), values, &largest);
        MC_UNROLL
        for (int64_t i = 0; i < 4; i++) {
            __m256 value = _mm256_mul_ps(values[i], factor);
            if (columns)
                value = _mm256_mul_ps(value, _mm256_loadu_ps(columns + k + 8 * i));
            _mm256_store_ps(to + k + 8 * i, value);
        }
    }
    *row = (weight_row){(const uint8_t *)w.data + count, 0, w.head - count, w.block, w.scales};
    return all_finite(format, largest) && isfinite(_mm256_cvtss_f32(sum));
}

static bool decode(mc_dtype format, weight_row *row, int64_t count, const float *columns, int64_t k,
                   float *to) {
    return columns ? MC_WITH_FLOAT8(format, decode_as, row, count, columns + k, to)
                   : MC_WITH_FLOAT8(format, decode_as, row, count, NULL, to);
}

typedef struct {
    _Alignas(LINE) mc_weight_row w[MC_WEIGHT_ROWS];
    float scales[MC_WEIGHT_ROWS][ROW_SCALES];
    int64_t whole; /* how many columns `decode` may read */
    const float *columns;
    mc_outer_products *outer_products;
} tiles;

/* Up to six rows of the window, from its row `n`. */
static void multiply_rows(const mc_product *p, int64_t n, tiles *t) {
    const mc_operand *weight = p->weight;
    mc_window all = p->window;
    int64_t rows = mc_least(MC_WEIGHT_ROWS, all.rows - n), cols = weight->blocks.cols,
            row = all.row + n;
    int64_t groups = mc_blocks_in(p->x_rows, MC_GROUP_ROWS), bytes = mc_float_bytes(weight->dtype);
    _Alignas(LINE) mc_group_sums sums[MC_MOST_PRODUCT_ROWS / MC_GROUP_ROWS];
    memset(sums, 0, (size_t)groups * sizeof *sums);
    weight_row stored[MC_WEIGHT_ROWS] = {0};
    for (int64_t i = 0; t->whole && i < rows; i++)
        stored[i] = stored_row(p, row + i, 1, t->whole, t->scales[i]);
    for (int64_t k = 0; k < all.cols; k += MC_WEIGHT_DEPTH) {
        int64_t depth = mc_least(MC_WEIGHT_DEPTH, all.cols - k), col = all.col + k;
        int64_t whole = mc_least(MC_WEIGHT_DEPTH, t->whole - k);
        for (int64_t i = 0; i < rows; i++) {
            bool decoded =
                whole > 0 && decode(weight->dtype, &stored[i], whole, t->columns, k, t->w[i]);
            int64_t from = decoded ? whole : 0;
            if (from < depth)
                mc_operand_read(
                    &mc_avx2_kernels, weight,
                    (mc_window){.row = row + i, .rows = 1, .col = col + from, .cols = depth - from},
                    t->w[i] + from);
        }
        t->outer_products(
            &(mc_outer_job){.x = p->scratch + k * MC_GROUP_ROWS,
                            .groups = groups,
                            .group_floats = MC_GROUP_ROWS * all.cols,
                            .w = t->w,
                            .depth = depth,
                            .sums = sums,
                            .stored = mc_float_at(weight->data, weight->dtype, row * cols + col),
                            .element_bytes = bytes,
                            .row_bytes = cols * bytes});
    }
    for (int64_t m = 0; m < p->x_rows; m++)
        for (int64_t i = 0; i < rows; i++)
            p->y[m * all.rows + n + i] += sums[m / MC_GROUP_ROWS][i][m % MC_GROUP_ROWS];
}

static void multiply_by_tiles(mc_outer_products *outer_products, const mc_product *p, int64_t whole,
                              const float *columns) {
    bool direct =
        mc_dtype_is_float8(p->weight->dtype) && (columns || has_scale_per_step(p->weight));
    tiles t = {.whole = direct ? whole : 0, .columns = columns, .outer_products = outer_products};
    pack_x(p, p->scratch);
    for (int64_t n = 0; n < p->window.rows; n += MC_WEIGHT_ROWS)
        multiply_rows(p, n, &t);
}

void mc_avx2_product_by(mc_outer_products *outer_products, const mc_product *product) {
    _Alignas(LINE) float room[COLUMN_SCALES];
    int64_t whole = product->window.cols / STEP * STEP;
    const float *columns = column_scales(product, whole, room);
    if (product->x_rows <= 2 * DOT_ROWS)
        multiply_by_dots(product, whole, columns);
    else
        multiply_by_tiles(outer_products, product, whole, columns);
}
