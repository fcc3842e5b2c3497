/* Casts against a device-to-device copy, and linear in TFLOP/s. Usage: bench_cuda MODULE
 * On the host shim sizes shrink, and the figures mean nothing. */
#include "tests/cuda/rig.h"

#include <time.h>

static int64_t shrink = 1;

static double seconds_for(const mc_job *job, int64_t runs) {
    mc_error err;
    mc_mark *mark;
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int64_t i = 0; i < runs; i++)
        assert_ok(rig_gpu->launch(rig_gpu, job, &err));
    assert_ok(rig_gpu->mark(rig_gpu, &mark, &err));
    assert_ok(rig_gpu->wait(rig_gpu, mark, &err));
    clock_gettime(CLOCK_MONOTONIC, &end);
    return (double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec) * 1e-9;
}

/* The mean over about 0.2 s, after a run that makes plans. */
static double time_job(const mc_job *job) {
    double first = seconds_for(job, 1);
    if (rig_on_shim)
        return first;
    int64_t runs = 1 + (int64_t)(0.2 / seconds_for(job, 1));
    return seconds_for(job, runs) / (double)runs;
}

static const char *kernel_for(const mc_job *job) {
    return mc_kernel_name(mc_kernel_explain(job, &(mc_card){.sm = rig_sm()}).kernel);
}

static mc_bytes device_bytes(int64_t size) {
    mc_error err;
    mc_bytes made;
    assert_ok(rig_gpu->alloc(rig_gpu, (size_t)size, &made, &err));
    return made;
}

/* At least `count` random numbers: a stretch of them, repeated. */
static mc_bytes device_random(mc_dtype dtype, int64_t count) {
    enum { STRETCH = 100003 };
    static float values[STRETCH];
    for (int i = 0; i < STRETCH; i++)
        values[i] = random_normal(&rig_seed);
    mc_error err;
    mc_bytes seed, host = {NULL, (uint8_t *)values, sizeof values};
    assert_ok(rig_gpu->upload(rig_gpu, host, &seed, &err));
    int64_t repeats = count / STRETCH + 1;
    mc_bytes made = device_bytes(repeats * STRETCH * (int64_t)mc_dtype_bytes(dtype));
    mc_job fill = {
        MC_JOB_COPY,
        .copy = {
            2, {repeats, STRETCH}, seed.data, MC_FLOAT32, {0, 1}, made.data, dtype, {STRETCH, 1}}};
    assert_ok(rig_gpu->launch(rig_gpu, &fill, &err));
    mc_bytes_unref(&seed);
    return made;
}

static void report_bandwidth(const char *name, const mc_job *job, double bytes, double peer) {
    double rate = bytes / time_job(job);
    printf("  %-22s %-18s %8.0f GB/s %6.2f\n", name, kernel_for(job), rate / 1e9, rate / peer);
}

static void bench_casts(mc_dtype dtype) {
    static const struct {
        const char *name;
        int64_t rows, cols;
        mc_scale_rule rule;
    } casts[] = {{"tensorwise, two passes", 0, 0, MC_RULE_AMAX},
                 {"given scale", 0, 0, MC_RULE_GIVEN},
                 {"rowwise", 1, 0, MC_RULE_AMAX},
                 {"1x128", 1, 128, MC_RULE_AMAX},
                 {"128x128", 128, 128, MC_RULE_AMAX},
                 {"MXFP8", 1, 32, MC_RULE_MX_FLOOR}};
    int64_t rows = 32768 / shrink / shrink, cols = 8192, count = rows * cols;
    int64_t size = count * (int64_t)mc_dtype_bytes(dtype);
    mc_bytes x = device_random(dtype, count), y = device_bytes(size);
    mc_bytes q = device_bytes(count), scales = device_bytes(count / 32);
    mc_job job = {MC_JOB_COPY, .copy = {1, {count}, x.data, dtype, {1}, y.data, dtype, {1}}};
    double peer = 2.0 * (double)size / time_job(&job), moved = (double)(size + count);
    printf("%s[%d, %d]: input plus output bytes a second, and the ratio to a copy's %.0f GB/s\n",
           mc_dtype_name(dtype), (int)rows, (int)cols, peer / 1e9);
    for (size_t i = 0; i < COUNT_OF(casts); i++) {
        bool given = casts[i].rule == MC_RULE_GIVEN; /* the scale that the row before it found */
        mc_blocks blocks = mc_blocks_new(rows, cols, casts[i].rows, casts[i].cols);
        job = (mc_job){MC_JOB_QUANTIZE, .quantize = {x.data, dtype, blocks, MC_E4M3, casts[i].rule,
                                                     given ? scales.data : NULL, false, q.data,
                                                     given ? NULL : scales.data}};
        report_bandwidth(casts[i].name, &job, moved, peer);
    }
    mc_operand mx = {q.data, MC_E4M3, job.quantize.blocks, MC_SCALE_INV, MC_E8M0, scales.data};
    job = (mc_job){MC_JOB_DEQUANTIZE, .dequantize = {mx, y.data, dtype}};
    report_bandwidth("from MXFP8", &job, moved, peer);
    mc_bytes_unref(&x);
    mc_bytes_unref(&y);
    mc_bytes_unref(&q);
    mc_bytes_unref(&scales);
}

static void bench_linear(int64_t m, int64_t n, int64_t k) {
    static const struct {
        const char *name;
        mc_dtype x, weight;
        int64_t x_rows, weight_rows, cols;
    } kinds[] = {{"bfloat16", MC_BFLOAT16, MC_BFLOAT16},
                 {"tensorwise", MC_E4M3, MC_E4M3},
                 {"rowwise", MC_E4M3, MC_E4M3, 1, 1},
                 {"1x128 by 128x128", MC_E4M3, MC_E4M3, 1, 128, 128},
                 {"bfloat16 by rowwise", MC_BFLOAT16, MC_E4M3, 1, 1}};
    printf("linear to bfloat16, M=%d N=%d K=%d, and the ratio to bfloat16 operands\n", (int)m,
           (int)n, (int)k);
    mc_bytes y = device_bytes(m * n * 2), scales = device_random(MC_FLOAT32, (m + n) * k / 128 + n);
    double peer = 0;
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        mc_bytes x = device_random(kinds[i].x, m * k), w = device_random(kinds[i].weight, n * k);
        mc_job job = {MC_JOB_LINEAR, .linear = {.y = y.data, .dtype = MC_BFLOAT16}};
        job.linear.x = (mc_operand){x.data,
                                    kinds[i].x,
                                    mc_blocks_new(m, k, kinds[i].x_rows, kinds[i].cols),
                                    kinds[i].x == MC_E4M3 ? MC_SCALE_INV : MC_UNSCALED,
                                    MC_FLOAT32,
                                    scales.data};
        job.linear.weight = (mc_operand){w.data,
                                         kinds[i].weight,
                                         mc_blocks_new(n, k, kinds[i].weight_rows, kinds[i].cols),
                                         kinds[i].weight == MC_E4M3 ? MC_SCALE_INV : MC_UNSCALED,
                                         MC_FLOAT32,
                                         scales.data};
        double rate = 2e-12 * (double)(m * n * k) / time_job(&job);
        peer = i ? peer : rate;
        printf("  %-22s %-18s %8.1f TFLOP/s %6.2f\n", kinds[i].name, kernel_for(&job), rate,
               rate / peer);
        mc_bytes_unref(&x);
        mc_bytes_unref(&w);
    }
    mc_bytes_unref(&y);
    mc_bytes_unref(&scales);
}

int main(int argc, char **argv) {
    static const int64_t shapes[][3] = {{1, 7168, 16384},   {64, 7168, 16384},  {128, 7168, 16384},
                                        {4096, 32768, 512}, {4096, 7168, 2048}, {4096, 4096, 7168},
                                        {4096, 7168, 16384}};
    setvbuf(stdout, NULL, _IOLBF, 0);
    setenv("CMOCKA_TEST_ABORT", "1", 1); /* outside a test, a failure is otherwise silent */
    rig_open(argc, argv);
    shrink = rig_on_shim ? 128 : 1;
    bench_casts(MC_FLOAT32);
    bench_casts(MC_BFLOAT16);
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        bench_linear((shapes[i][0] + shrink - 1) / shrink, shapes[i][1] / shrink,
                     shapes[i][2] / shrink);
    rig_close();
    return 0;
}
