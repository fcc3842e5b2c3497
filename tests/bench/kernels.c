/* Times the CPU back end on one thread, in turn with a peer: memcpy, or OpenBLAS on float32.
 *
 * usage: bench_kernels [TEXT [ROUNDS]]    runs the rows whose names contain TEXT */
#include "actors/backend.h"
#include "actors/cpu/blas.h"
#include "tests/support/random.h"

#include <dlfcn.h>
#include <string.h>
#include <time.h>

enum { SIDE = 4096, COUNT = SIDE * SIDE, MOST_ROUNDS = 999 };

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
static const char *wanted = "";
static long rounds = 15;
static void *inputs[MC_BFLOAT16 + 1]; /* the same values in each wide type */
static float *peer_input, *peer_output;
static mc_error err;

static void check(mc_status status) {
    if (status != MC_OK) {
        fprintf(stderr, "bench_kernels: %s\n", err.text);
        exit(1);
    }
}

static mc_bytes allocate(size_t size) {
    mc_bytes bytes;
    check(cpu->alloc(cpu, size, &bytes, &err));
    return bytes;
}

static double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

/* As the tensor actor would: with outputs that are allocated, and then released. */
static void run_job(mc_job job) {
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
    } else if (job.kind == MC_JOB_MAP) {
        job.map.out = out.data;
    } else {
        job.linear.y = out.data;
    }
    check(cpu->launch(cpu, &job, &err));
    mc_bytes_unref(&out);
    mc_bytes_unref(&scales);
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

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *times) {
    qsort(times, (size_t)rounds, sizeof *times, by_value);
    return times[rounds / 2];
}

static void measure(const char *work, const char *detail, mc_dtype dtype, mc_job job) {
    char name[80];
    snprintf(name, sizeof name, "%s %s %s", work, detail, mc_dtype_name(dtype));
    if (!strstr(name, wanted))
        return;
    double ours[MOST_ROUNDS], theirs[MOST_ROUNDS];
    const char *peer = run_peer(&job);
    run_job(job);
    for (long i = 0; i < rounds; i++) {
        double start = now_ms();
        run_peer(&job);
        double middle = now_ms();
        run_job(job);
        ours[i] = now_ms() - middle;
        theirs[i] = middle - start;
    }
    double our_ms = median(ours), their_ms = median(theirs);
    printf("%-46s %8.2f  %-6s %8.2f %7.2f %7.2f\n", name, our_ms, peer, their_ms, our_ms / their_ms,
           their_ms / our_ms);
}

static mc_quantize_job cast_job(const recipe *r, mc_dtype dtype, int64_t rows, int64_t cols) {
    return (mc_quantize_job){inputs[dtype], dtype, mc_blocks_new(rows, cols, r->rows, r->cols),
                             MC_E4M3, r->rule};
}

/* Valid until the next call with that `slot`. */
static mc_operand float8_operand(int slot, const recipe *r, int64_t rows, int64_t cols) {
    static mc_bytes held[2];
    mc_bytes_unref(&held[slot]);
    held[slot] = allocate(2 * COUNT);
    mc_quantize_job job = cast_job(r, MC_FLOAT32, rows, cols);
    job.q = held[slot].data;
    job.scales = job.q + COUNT;
    check(cpu->launch(cpu, &(mc_job){MC_JOB_QUANTIZE, .quantize = job}, &err));
    bool mx = r->rule == MC_RULE_MX_FLOOR;
    return (mc_operand){
        job.q,     MC_E4M3, job.blocks, mx ? MC_SCALE_INV : MC_SCALE, mx ? MC_E8M0 : MC_FLOAT32,
        job.scales};
}

static void measure_casts(void) {
    for (const recipe *r = recipes; r < recipes + RECIPES; r++)
        for (int i = 0; i < 3; i++)
            measure("cast", r->name, wide[i],
                    (mc_job){MC_JOB_QUANTIZE, .quantize = cast_job(r, wide[i], SIDE, SIDE)});
    for (const recipe *r = recipes; r < recipes + RECIPES; r++) {
        mc_operand q = float8_operand(0, r, SIDE, SIDE);
        for (int i = 0; i < 2; i++)
            measure("dequantize", r->name, wide[i],
                    (mc_job){MC_JOB_DEQUANTIZE, .dequantize = {q, NULL, wide[i]}});
    }
}

static void measure_elementwise(void) {
    for (int i = 0; i < 2; i++) {
        mc_dtype dtype = wide[i];
        mc_job job = {
            MC_JOB_COPY,
            .copy = {2, {SIDE, SIDE}, inputs[dtype], dtype, {1, SIDE}, NULL, dtype, {SIDE, 1}}};
        measure("copy", "transposed", dtype, job);
        job.copy = (mc_copy_job){1, {COUNT}, inputs[wide[!i]], wide[!i], {1}, NULL, dtype, {1}};
        measure("copy", "converted to", dtype, job);
    }
    static const char *const names[] = {
        [MC_MAP_ADD] = "add a row", [MC_MAP_SILU] = "silu", [MC_MAP_GELU] = "gelu"};
    const void *x = inputs[MC_FLOAT32];
    for (mc_map_op op = MC_MAP_ADD; op <= MC_MAP_GELU; op++)
        if (names[op])
            measure(
                "map", names[op], MC_FLOAT32,
                (mc_job){
                    MC_JOB_MAP,
                    .map = {
                        op, 2, {SIDE, SIDE}, x, x, .x_strides = {SIDE, 1}, .y_strides = {0, 1}}});
}

static void measure_linear(int64_t m, int64_t side, int first_recipe, int last_recipe) {
    char work[40];
    snprintf(work, sizeof work, "linear %dx%dx%d", (int)m, (int)side, (int)side);
    for (const recipe *r = recipes + first_recipe; r <= recipes + last_recipe; r++) {
        mc_linear_job job = {float8_operand(0, r, m, side), float8_operand(1, r, side, side)};
        measure(work, r->name, MC_E4M3, (mc_job){MC_JOB_LINEAR, .linear = job});
    }
}

/* The peers' buffers come from the same allocator, so both sides have the same page size. */
static void prepare(void) {
    check(mc_cpu_backend_new(MC_CPU_BEST, &cpu, &err));
    check(mc_blas_load(&blas, &err));
    sgemv = dlsym(blas->library, "cblas_sgemv");
    uint64_t seed = random_seed();
    peer_input = (float *)allocate(sizeof(float) * COUNT).data;
    peer_output = (float *)allocate(sizeof(float) * COUNT).data;
    for (int i = 0; i < COUNT; i++)
        peer_input[i] = random_normal(&seed);
    for (int i = 0; i < 3; i++) {
        inputs[wide[i]] = allocate(mc_dtype_bytes(wide[i]) * COUNT).data;
        mc_copy_job job = {1, {COUNT}, peer_input, MC_FLOAT32, {1}, inputs[wide[i]], wide[i], {1}};
        check(cpu->launch(cpu, &(mc_job){MC_JOB_COPY, .copy = job}, &err));
    }
}

int main(int argc, char **argv) {
    wanted = argc > 1 ? argv[1] : wanted;
    rounds = argc > 2 ? strtol(argv[2], NULL, 10) : rounds;
    if (argc > 3 || rounds < 1 || rounds > MOST_ROUNDS) {
        fprintf(stderr, "usage: bench_kernels [TEXT [ROUNDS, 1 to %d]]\n", MOST_ROUNDS);
        return 2;
    }
    prepare();
    printf("%s kernels, %dx%d unless named, median CPU time of %ld rounds\n", cpu->kernels, SIDE,
           SIDE, rounds);
    printf("%-46s %8s  %-6s %8s %7s %7s\n", "work", "ms", "peer", "ms", "time x", "speed x");
    measure_casts();
    measure_elementwise();
    measure_linear(1, SIDE, 0, RECIPES - 1);
    static const int heights[] = {4, 8, 16, 32, 64, 128};
    for (size_t i = 0; i < sizeof heights / sizeof *heights; i++)
        measure_linear(heights[i], SIDE, 2, 2);
    measure_linear(1024, 1024, 2, RECIPES - 1);
    return 0;
}
