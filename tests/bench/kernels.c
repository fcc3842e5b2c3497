/* The CPU back end on one thread, against memcpy, PyTorch, and OpenBLAS on float32. Times are CPU
 * times, and every ratio is of speeds. */
#include "actors/cpu/blas.h"
#include "backend/backend.h"
#include "tests/bench/children.h"
#include "tests/bench/report.h"
#include "tests/support/random.h"

#include <dlfcn.h>
#include <math.h>
#include <string.h>
#include <time.h>

enum { SIDE = 4096, COUNT = SIDE * SIDE };

typedef double series[BENCH_MOST_ROUNDS];

typedef struct {
    const char *name;
    int64_t rows, cols;
    mc_scale_rule rule;
} recipe;

static const recipe recipes[] = {
    {"tensorwise", 0, 0, MC_RULE_AMAX},  {"columnwise", 0, 1, MC_RULE_AMAX},
    {"rowwise", 1, 0, MC_RULE_AMAX},     {"1x128", 1, 128, MC_RULE_AMAX},
    {"128x128", 128, 128, MC_RULE_AMAX}, {"mx", 1, 32, MC_RULE_MX_FLOOR}};
enum { RECIPES = sizeof recipes / sizeof *recipes };
static const mc_dtype wide[] = {MC_FLOAT32, MC_BFLOAT16, MC_FLOAT16};

static mc_backend *cpu;
static const mc_blas *blas;
static void (*sgemv)(int order, int form, int m, int n, float alpha, const float *a, int stride,
                     const float *x, int x_step, float beta, float *y, int y_step);
static void *inputs[MC_DTYPE_COUNT]; /* the same values in each wide type */
static float *peer_input, *peer_output;
static bench_child torch;

static mc_bytes allocate(size_t size) {
    mc_bytes bytes;
    BENCH_TRY(cpu->alloc(cpu, size, &bytes, &err));
    return bytes;
}

static double now_ms(void) {
    return mc_clock_seconds(CLOCK_THREAD_CPUTIME_ID) * 1e3;
}

/* As the tensor actor would: with outputs that are allocated, and then released. The caller
 * releases the main one. */
static mc_bytes run_job(mc_job job) {
    size_t size = job.kind == MC_JOB_QUANTIZE ? COUNT : sizeof(float) * COUNT;
    if (job.kind == MC_JOB_LINEAR)
        size = sizeof(float) * job.linear.x.blocks.rows * job.linear.weight.blocks.rows;
    mc_bytes out = allocate(size), scales = {0};
    if (job.kind == MC_JOB_QUANTIZE) {
        scales = allocate(4 * job.quantize.blocks.grid_rows * job.quantize.blocks.grid_cols);
        job.quantize.q = out.data;
        job.quantize.scales = scales.data;
    } else if (job.kind == MC_JOB_DEQUANTIZE) {
        job.dequantize.y = out.data;
    } else if (job.kind == MC_JOB_COPY) {
        job.copy.to = out.data;
    } else if (job.kind == MC_JOB_ELEMENTWISE) {
        job.elementwise.out = out.data;
    } else {
        job.linear.y = out.data;
    }
    BENCH_TRY(mc_backend_launch(cpu, &job, &err));
    mc_bytes_unref(&scales);
    return out;
}

/* Returns the peer's name. */
static const char *run_peer(const mc_job *job) {
    if (job->kind != MC_JOB_LINEAR) {
        memcpy(peer_output, peer_input, sizeof(float) * COUNT);
        return "memcpy";
    }
    const mc_linear_job *linear = &job->linear;
    int m = (int)linear->x.blocks.rows, side = (int)linear->x.blocks.cols;
    if (m == 1) {
        sgemv(MC_BLAS_ROW_MAJOR, MC_BLAS_PLAIN, side, side, 1, peer_input, side, inputs[MC_FLOAT32],
              1, 0, peer_output, 1);
        return "sgemv";
    }
    blas->sgemm(MC_BLAS_ROW_MAJOR, MC_BLAS_PLAIN, MC_BLAS_TRANSPOSED, m, side, side, 1,
                inputs[MC_FLOAT32], side, peer_input, side, 0, peer_output, side);
    return "sgemm";
}

static double time_job(mc_job job) {
    double start = now_ms();
    mc_bytes out = run_job(job);
    mc_bytes_unref(&out);
    return now_ms() - start;
}

/* A fingerprint of a cast's result. */
static double sum_of_codes(mc_job job) {
    mc_bytes q = run_job(job);
    int64_t sum = 0;
    for (int i = 0; i < COUNT; i++)
        sum += q.data[i] & 0x7F;
    mc_bytes_unref(&q);
    return (double)sum;
}

/* PyTorch rounds a few scales another way, so its sum is only close to ours. */
static double time_torch(const char *mode, const mc_quantize_job *cast, double our_sum) {
    fprintf(torch.input, "%s %s %d %d %s\n", mode, mc_dtype_name(cast->dtype),
            (int)cast->blocks.block_rows, (int)cast->blocks.block_cols,
            cast->rule == MC_RULE_MX_FLOOR ? "mx" : "amax");
    fflush(torch.input);
    char *rest;
    double ms = strtod(bench_read_line(torch), &rest);
    bench_require(fabs(strtod(rest, NULL) / our_sum - 1) < 1e-4, "PyTorch's result differs");
    return ms;
}

static void measure(mc_job job, double target) {
    static series ours, theirs, eager, compiled;
    bool with_torch = bench.torch && job.kind == MC_JOB_QUANTIZE;
    double sum = with_torch ? sum_of_codes(job) : 0;
    const char *peer = "";
    for (int turn = -1; turn < bench.rounds; turn++) {
        int round = turn < 0 ? 0 : turn; /* the first warms up, and compiles */
        if (with_torch) {
            eager[round] = time_torch("eager", &job.quantize, sum);
            compiled[round] = time_torch("compiled", &job.quantize, sum);
        }
        double start = now_ms();
        peer = run_peer(&job);
        theirs[round] = now_ms() - start;
        ours[round] = time_job(job);
    }
    bench_report_speed("CPU ms", ours, peer, theirs, (bench_target){target});
    if (with_torch) {
        bench_report_speed("CPU ms", ours, "PyTorch eager", eager, (bench_target){3.5});
        bench_report_speed("CPU ms", ours, "PyTorch compiled", compiled, (bench_target){5});
    }
}

static bool begin(const char *work, const char *detail, mc_dtype dtype) {
    return bench_begin(bench_text("%s-%s-%s", work, detail, mc_dtype_name(dtype)));
}

static mc_quantize_job cast_job(const recipe *r, mc_dtype dtype, int64_t rows, int64_t cols) {
    return (mc_quantize_job){.x = inputs[dtype],
                             .dtype = dtype,
                             .blocks = mc_blocks_new(rows, cols, r->rows, r->cols),
                             .format = MC_E4M3,
                             .rule = r->rule};
}

/* Valid until the next call with that `slot`. */
static mc_operand float8_operand(int slot, const recipe *r, int64_t rows, int64_t cols) {
    static mc_bytes held[2];
    mc_bytes_unref(&held[slot]);
    held[slot] = allocate(2 * COUNT);
    mc_quantize_job job = cast_job(r, MC_FLOAT32, rows, cols);
    job.q = held[slot].data;
    job.scales = job.q + COUNT;
    BENCH_TRY(mc_backend_launch(cpu, &(mc_job){.kind = MC_JOB_QUANTIZE, .quantize = job}, &err));
    bool mx = r->rule == MC_RULE_MX_FLOOR;
    return (mc_operand){.data = job.q,
                        .dtype = MC_E4M3,
                        .blocks = job.blocks,
                        .scaling = mx ? MC_SCALE_INV : MC_SCALE,
                        .scale_dtype = mx ? MC_E8M0 : MC_FLOAT32,
                        .scales = job.scales};
}

static void measure_casts(void) {
    for (const recipe *r = recipes; r < recipes + RECIPES; r++)
        for (int i = 0; i < 3; i++)
            if (begin("cast", r->name, wide[i]))
                measure(
                    (mc_job){.kind = MC_JOB_QUANTIZE, .quantize = cast_job(r, wide[i], SIDE, SIDE)},
                    r->rows == 0 ? 1 / 1.25 : 1); /* blocks of full height take two passes */
    for (const recipe *r = recipes; r < recipes + RECIPES; r++)
        for (int i = 0; i < 2; i++)
            if (begin("widen", r->name, wide[i]))
                measure((mc_job){.kind = MC_JOB_DEQUANTIZE,
                                 .dequantize = {.q = float8_operand(0, r, SIDE, SIDE),
                                                .dtype = wide[i]}},
                        0);
}

static void measure_elementwise(void) {
    for (int i = 0; i < 2; i++) {
        mc_dtype dtype = wide[i];
        mc_job job = {.kind = MC_JOB_COPY,
                      .copy = {.ndim = 2,
                               .shape = {SIDE, SIDE},
                               .from = inputs[dtype],
                               .from_dtype = dtype,
                               .from_strides = {1, SIDE},
                               .to_dtype = dtype,
                               .to_strides = {SIDE, 1}}};
        if (begin("copy", "transposed", dtype))
            measure(job, 0.6);
        job.copy = (mc_copy_job){.ndim = 1,
                                 .shape = {COUNT},
                                 .from = inputs[wide[!i]],
                                 .from_dtype = wide[!i],
                                 .from_strides = {1},
                                 .to_dtype = dtype,
                                 .to_strides = {1}};
        if (begin("convert", "to", dtype))
            measure(job, 0);
    }
    static const struct {
        const char *name;
        mc_elementwise_op op;
    } rows[] = {{"add-row", MC_ELEMENTWISE_ADD},
                {"silu", MC_ELEMENTWISE_SILU},
                {"gelu", MC_ELEMENTWISE_GELU}};
    const void *x = inputs[MC_FLOAT32];
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        mc_elementwise_job each = {.op = rows[i].op,
                                   .ndim = 2,
                                   .shape = {SIDE, SIDE},
                                   .x = x,
                                   .y = x,
                                   .x_strides = {SIDE, 1},
                                   .y_strides = {0, 1}};
        if (begin("map", rows[i].name, MC_FLOAT32))
            measure((mc_job){.kind = MC_JOB_ELEMENTWISE, .elementwise = each}, 0);
    }
}

static void measure_linear(int m, int64_t side, const recipe *r, double target) {
    if (!bench_begin(bench_text("linear-%d-%s", m, r->name)))
        return;
    mc_linear_job job = {.x = float8_operand(0, r, m, side),
                         .weight = float8_operand(1, r, side, side)};
    measure((mc_job){.kind = MC_JOB_LINEAR, .linear = job}, target);
}

static void measure_linears(void) {
    for (int m = 1; m <= 16; m += 15)
        for (const recipe *r = recipes; r < recipes + RECIPES; r++)
            measure_linear(m, SIDE, r, m == 1 ? 1.8 : 1.5);
    static const int heights[] = {4, 8, 32, 64, 128, 256};
    const recipe *rowwise = &recipes[2];
    for (size_t i = 0; i < sizeof heights / sizeof *heights; i++)
        measure_linear(heights[i], SIDE, rowwise, heights[i] == 128 ? 0.95 : 0);
    measure_linear(1024, 1024, rowwise, 0);
}

/* Left alone, malloc would give each of PyTorch's results fresh pages, whose faults take most of
 * its time. This makes it keep freed memory, on huge pages, as our pool does. */
static void start_torch(void) {
    setenv("GLIBC_TUNABLES",
           "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=4000000000:glibc.malloc.hugetlb=1",
           true);
    setenv("OMP_NUM_THREADS", "1", true);
    setenv("TORCHINDUCTOR_COMPILE_THREADS", "1", true);
    torch = BENCH_SPAWN(bench.torch, BENCH_TORCH_PEER, bench_text("%d", SIDE));
    bench_require(fwrite(peer_input, sizeof(float), COUNT, torch.input) == COUNT, "PyTorch");
}

/* The peers' buffers come from the same allocator, so both sides have the same page size. */
static void prepare(void) {
    BENCH_TRY(mc_cpu_backend_new(MC_CPU_BEST, &cpu, &err));
    BENCH_TRY(mc_blas_load(&blas, &err));
    sgemv = dlsym(blas->library, "cblas_sgemv");
    uint64_t seed = random_seed();
    peer_input = (float *)allocate(sizeof(float) * COUNT).data;
    peer_output = (float *)allocate(sizeof(float) * COUNT).data;
    for (int i = 0; i < COUNT; i++)
        peer_input[i] = random_normal(&seed);
    for (int i = 0; i < 3; i++) {
        inputs[wide[i]] = allocate(mc_dtype_bytes(wide[i]) * COUNT).data;
        mc_copy_job job = {.ndim = 1,
                           .shape = {COUNT},
                           .from = peer_input,
                           .from_dtype = MC_FLOAT32,
                           .from_strides = {1},
                           .to = inputs[wide[i]],
                           .to_dtype = wide[i],
                           .to_strides = {1}};
        BENCH_TRY(mc_backend_launch(cpu, &(mc_job){.kind = MC_JOB_COPY, .copy = job}, &err));
    }
}

int main(int argc, char **argv) {
    bench_start(argc, argv);
    prepare();
    if (bench.torch)
        start_torch();
    measure_casts();
    measure_elementwise();
    measure_linears();
    return bench_finish();
}
