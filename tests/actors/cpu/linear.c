/* Linear, against a float64 product. */
#include "codec/tensor/element.h"
#include "tests/actors/cpu/fixture.h"

#include <dirent.h>
#include <math.h>
#include <sched.h>

static void add_scales(mc_operand *operand) {
    operand->scaling = (mc_scaling)random_in(&seed, MC_UNSCALED, MC_SCALE_INV);
    if (operand->scaling == MC_UNSCALED)
        return;
    bool e8m0 = operand->scaling == MC_SCALE_INV && random_in(&seed, 0, 1);
    int64_t count = operand->blocks.grid_rows * operand->blocks.grid_cols;
    uint8_t *scales = new_input(count * (e8m0 ? 1 : 4));
    for (int64_t i = 0; i < count; i++)
        if (e8m0)
            scales[i] = (uint8_t)random_in(&seed, 125, 129);
        else
            mc_store_real(scales + 4 * i, MC_FLOAT32, exp2f(random_normal(&seed) / 2));
    operand->scale_dtype = e8m0 ? MC_E8M0 : MC_FLOAT32;
    operand->scales = scales;
}

static mc_operand random_operand(int64_t rows, int64_t cols) {
    mc_operand operand = {.blocks = random_blocks(rows, cols)};
    operand.dtype = random_in(&seed, 0, 2) ? PICK(float8_dtypes) : PICK(wide_dtypes);
    uint8_t *data = normal_values(operand.dtype, rows * cols);
    if (random_in(&seed, 0, 5) == 0)
        mc_store_real(data + random_in(&seed, 0, rows * cols - 1) * mc_dtype_bytes(operand.dtype),
                      operand.dtype, NAN);
    operand.data = data;
    if (mc_dtype_is_float8(operand.dtype))
        add_scales(&operand);
    return operand;
}

static double *in_float64(const mc_operand *operand) {
    int64_t cols = operand->blocks.cols, count = operand->blocks.rows * cols;
    double *values = new_output(count * sizeof(double));
    for (int64_t i = 0; i < count; i++)
        values[i] = operand_at(operand, i / cols, i % cols);
    return values;
}

static void check_linear(int backend, mc_linear_job job) {
    int64_t height = job.x.blocks.rows, width = job.weight.blocks.rows, depth = job.x.blocks.cols;
    job.y = new_output(height * width * mc_dtype_bytes(job.dtype));
    run(backend, (mc_job){.kind = MC_JOB_LINEAR, .linear = job});
    const double *x = in_float64(&job.x), *weight = in_float64(&job.weight);
    double rounding = job.dtype == MC_FLOAT32 ? 0 : job.dtype == MC_FLOAT16 ? 0x1p-11 : 0x1p-8;
    for (int64_t i = 0; i < height * width; i++) {
        double want = job.bias ? value_at(job.bias, job.bias_dtype, i % width) : 0,
               size = fabs(want);
        for (int64_t k = 0; k < depth; k++) {
            double term = x[i / width * depth + k] * weight[i % width * depth + k];
            want += term;
            size += fabs(term);
        }
        double got = value_at(job.y, job.dtype, i), bound = (double)(depth + 4) * 0x1p-24 * size;
        bound += rounding * (fabs(want) + bound + 0x1p-14);
        require(isnan(want) ? isnan(got) : got == want || fabs(got - want) <= bound,
                "%lld x %lld x %lld: element %lld is %g, not %g", (long long)height,
                (long long)width, (long long)depth, (long long)i, got, want);
    }
    end_case();
}

static void check_shape(int backend, int64_t height, int64_t width, int64_t depth) {
    mc_linear_job job = {.x = random_operand(height, depth)};
    job.weight = random_operand(width, depth);
    job.bias_dtype = PICK(wide_dtypes);
    job.bias = random_in(&seed, 0, 1) ? normal_values(job.bias_dtype, width) : NULL;
    job.dtype = random_in(&seed, 0, 1) ? MC_FLOAT32 : PICK(wide_dtypes);
    check_linear(backend, job);
}

static void random_operands(void **state) {
    int backend = backend_of(state);
    for (int i = 0; i < 800; i++) {
        int64_t height = random_in(&seed, 1, i % 4 ? 10 : 280), width = random_in(&seed, 1, 20);
        check_shape(backend, height, width,
                    i % 3 ? random_in(&seed, 1, 300) : 32 * random_in(&seed, 1, 10));
    }
}

/* For each kind of product, each dimension in turn is longer than a panel. */
static void several_panels(void **state) {
    int backend = backend_of(state);
    static const int64_t shapes[][3] = {
        {1, 5, 8300},   {7, 3, 4200}, {17, 7, 4200}, {130, 3, 1100}, {2, 4100, 40}, {20, 4100, 9},
        {130, 1030, 3}, {1030, 5, 9}, {40, 7, 2100}, {256, 7, 600},  {257, 3, 1100}};
    for (int i = 0; i < 12 * COUNT_OF(shapes); i++) {
        const int64_t *shape = shapes[i % COUNT_OF(shapes)];
        check_shape(backend, shape[0], shape[1], shape[2]);
    }
}

/* Short rows are taken in bands, whose borders are not those of the blocks. */
static void several_bands(void **state) {
    int backend = backend_of(state);
    static const int64_t block_rows[] = {0, 1, 5, 50}, block_cols[] = {0, 32, 128};
    for (int i = 0; i < 60; i++) {
        int64_t depth = i % 4 ? 128 * random_in(&seed, 1, 4) : random_in(&seed, 33, 500);
        mc_linear_job job = {.x = random_operand(i % 2 ? 1 : random_in(&seed, 2, 8), depth),
                             .weight = random_operand(110, depth)};
        job.weight.blocks = mc_blocks_new(110, depth, PICK(block_rows), PICK(block_cols));
        if (mc_dtype_is_float8(job.weight.dtype))
            add_scales(&job.weight);
        check_linear(backend, job);
    }
}

static const int64_t heights[] = {1, 5, 16, 40, 130};

/* Row i of the weight holds code i once, so a result is that code's value, exactly. */
static void every_code_as_a_weight(void **state) {
    int backend = backend_of(state);
    enum { DEPTH = 64 };
    static uint8_t codes[256][DEPTH], ones[130 * DEPTH];
    static float y[130][256];
    memset(ones, mc_float8_encode(1, MC_E4M3), sizeof ones);
    for (int i = 0; i < 256; i++)
        codes[i][i % DEPTH] = (uint8_t)i;
    for (int i = 0; i < 2 * COUNT_OF(heights); i++) {
        int64_t height = heights[i / 2];
        mc_linear_job job = {
            .x = {.data = ones, .dtype = MC_E4M3, .blocks = mc_blocks_new(height, DEPTH, 0, 0)},
            .weight = {.data = codes,
                       .dtype = float8_dtypes[i % 2],
                       .blocks = mc_blocks_new(256, DEPTH, 0, 0)},
            .y = y};
        run(backend, (mc_job){.kind = MC_JOB_LINEAR, .linear = job});
        for (int code = 0; code < 256; code++) {
            float want = 0 + mc_float8_decode((uint8_t)code, job.weight.dtype);
            assert_same(&y[height - 1][code], &want, MC_FLOAT32, 1);
        }
    }
}

/* The dot product rescales x and inverts scales. Neither may overflow a result that is finite. */
static void extreme_magnitudes(void **state) {
    int backend = backend_of(state);
    static const struct {
        float x, scale;
        mc_scaling scaling;
    } cases[] = {{1, 0x1p122F, MC_SCALE_INV},  {1, 0x1.8p-122F, MC_SCALE},
                 {1e30F, 1e-9F, MC_SCALE_INV}, {1e-20F, 0x1.8p-130F, MC_SCALE},
                 {1e20F, 3e35F, MC_SCALE},     {INFINITY, 1, MC_SCALE},
                 {1, NAN, MC_SCALE},           {1, NAN, MC_SCALE_INV}};
    uint8_t codes[64];
    float x[130 * 64];
    memset(codes, 0x03, sizeof codes);
    for (int i = 0; i < COUNT_OF(cases); i++)
        for (int h = 0; h < COUNT_OF(heights); h++) {
            for (int j = 0; j < COUNT_OF(x); j++)
                x[j] = cases[i].x;
            mc_linear_job job = {.x = {.data = x,
                                       .dtype = MC_FLOAT32,
                                       .blocks = mc_blocks_new(heights[h], 64, 0, 0)},
                                 .weight = {.data = codes,
                                            .dtype = float8_dtypes[h % 2],
                                            .blocks = mc_blocks_new(1, 64, 0, 0),
                                            .scaling = cases[i].scaling,
                                            .scale_dtype = MC_FLOAT32,
                                            .scales = &cases[i].scale}};
            check_linear(backend, job);
        }
}

/* The same where only a row's last block has such a scale. */
static void one_extreme_scale(void **state) {
    int backend = backend_of(state);
    enum { DEPTH = 64 };
    static const float extremes[] = {0x1p110F, 0x1p-110F, 0x1.8p-130F, NAN};
    uint8_t codes[DEPTH];
    float x[16 * DEPTH], scales[DEPTH];
    memset(codes, 0x01, sizeof codes);
    for (int i = 0; i < COUNT_OF(x); i++)
        x[i] = 0x1p-8F;
    for (int i = 0; i < 16 * COUNT_OF(extremes); i++) {
        mc_blocks blocks = mc_blocks_new(1, DEPTH, 0, i & 1 ? 1 : 32);
        for (int64_t j = 0; j < blocks.grid_cols; j++)
            scales[j] = j + 1 < blocks.grid_cols ? 1 : extremes[i / 16];
        mc_linear_job job = {.x = {.data = x,
                                   .dtype = MC_FLOAT32,
                                   .blocks = mc_blocks_new(i & 2 ? 1 : 16, DEPTH, 0, 0)},
                             .weight = {.data = codes,
                                        .dtype = i & 4 ? MC_E4M3 : MC_E5M2,
                                        .blocks = blocks,
                                        .scaling = i & 8 ? MC_SCALE : MC_SCALE_INV,
                                        .scale_dtype = MC_FLOAT32,
                                        .scales = scales}};
        check_linear(backend, job);
    }
}

/* Blocks of full height, some of which straddle a tile or a panel. */
static void scales_by_column(void **state) {
    int backend = backend_of(state);
    enum { WIDTH = 7, DEPTH = 4300 };
    static const int64_t widths[] = {1, 7, 96, 1000};
    for (int i = 0; i < 8 * COUNT_OF(widths); i++) {
        int64_t height = heights[i / 2 % 4];
        mc_linear_job job = {.x = {.data = normal_values(MC_FLOAT32, height * DEPTH),
                                   .dtype = MC_FLOAT32,
                                   .blocks = mc_blocks_new(height, DEPTH, 0, 0)},
                             .weight = {.dtype = float8_dtypes[i % 2],
                                        .blocks = mc_blocks_new(WIDTH, DEPTH, 0, widths[i / 8])}};
        job.weight.data = normal_values(job.weight.dtype, WIDTH * DEPTH);
        while (!job.weight.scaling)
            add_scales(&job.weight);
        check_linear(backend, job);
    }
}

static int thread_count(void) {
    DIR *tasks = opendir("/proc/self/task");
    require(tasks, "cannot list threads");
    int count = 0;
    while (readdir(tasks))
        count++;
    closedir(tasks);
    return count;
}

/* It comes first, so that it is what loads OpenBLAS. */
static void blas_starts_no_threads(void **state) {
    (void)state;
    cpu_set_t before, after;
    int threads = thread_count();
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    check_shape(BEST, 300, 200, 200);
    assert_int_equal(thread_count(), threads);
    assert_int_equal(sched_getaffinity(0, sizeof after, &after), 0);
    assert_true(CPU_EQUAL(&before, &after));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blas_starts_no_threads),
        ON_ALL(random_operands),
        ON_ALL(several_panels),
        ON_ALL(several_bands),
        ON_ALL(every_code_as_a_weight),
        ON_ALL(extreme_magnitudes),
        ON_ALL(one_extreme_scale),
        ON_ALL(scales_by_column),
    };
    return cmocka_run_group_tests(tests, open_backends, close_backends);
}
