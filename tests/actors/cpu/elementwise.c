/* Copy and map, against their definitions applied an element at a time. */
#include "codec/tensor/element.h"
#include "tests/actors/cpu/fixture.h"

#include <math.h>

/* Returns the count. Some shapes have more than one tile in two directions. */
static int64_t random_shape(int32_t *ndim, int64_t *shape) {
    static const int64_t limits[] = {1, 9000, 150, 24, 9, 5, 4, 3, 3};
    int64_t count = 1;
    *ndim = (int32_t)random_in(&seed, 0, random_in(&seed, 0, 1) ? 3 : MC_TENSOR_DIMS);
    for (int d = 0; d < *ndim; d++)
        count *= shape[d] = random_in(&seed, 1, random_in(&seed, 0, 4) ? limits[*ndim] : 3);
    return count;
}

/* Dense, or permuted and with gaps. Returns the elements spanned. */
static int64_t random_strides(int32_t ndim, const int64_t *shape, bool broadcast,
                              int64_t *strides) {
    int order[MC_TENSOR_DIMS] = {0, 1, 2, 3, 4, 5, 6, 7};
    bool permuted = random_in(&seed, 0, 2) == 0, sliced = random_in(&seed, 0, 2) == 0;
    int64_t stride = 1, span = 1;
    for (int i = ndim - 1; i >= 0; i--) {
        int pick = permuted ? (int)random_in(&seed, 0, i) : i, d = order[pick];
        order[pick] = order[i];
        if (sliced)
            stride += random_in(&seed, 0, 1);
        strides[d] = broadcast && random_in(&seed, 0, 5) == 0 ? 0 : stride;
        stride *= strides[d] ? shape[d] : 1;
        span += strides[d] * (shape[d] - 1);
    }
    return span;
}

static int64_t offset_of(int64_t index, int32_t ndim, const int64_t *shape,
                         const int64_t *strides) {
    int64_t offset = 0;
    for (int d = ndim - 1; d >= 0; index /= shape[d--])
        offset += index % shape[d] * strides[d];
    return offset;
}

static void check_copy(int backend, mc_dtype from, mc_dtype to) {
    mc_copy_job job = {.from_dtype = from, .to_dtype = to};
    int64_t count = random_shape(&job.ndim, job.shape);
    size_t from_bytes = mc_dtype_bytes(from), to_bytes = mc_dtype_bytes(to);
    int64_t from_span = random_strides(job.ndim, job.shape, true, job.from_strides);
    int64_t to_span = random_strides(job.ndim, job.shape, false, job.to_strides);
    job.from = mc_is_wide(from) || from == MC_FLOAT64 ? awkward_values(from, from_span)
                                                      : random_bytes(from_span * from_bytes);
    job.to = new_output(to_span * to_bytes);
    uint8_t *want = new_output(to_span * to_bytes);
    for (int64_t i = 0; i < count; i++) {
        uint8_t *slot = want + offset_of(i, job.ndim, job.shape, job.to_strides) * to_bytes;
        const uint8_t *at = (const uint8_t *)job.from +
                            offset_of(i, job.ndim, job.shape, job.from_strides) * from_bytes;
        if (from == to)
            memcpy(slot, at, to_bytes);
        else
            mc_convert_element(slot, to, at, from);
    }
    run(backend, (mc_job){.kind = MC_JOB_COPY, .copy = job});
    if (from == to)
        assert_memory_equal(job.to, want, to_span * to_bytes);
    else
        assert_same(job.to, want, to, to_span);
    end_case();
}

static void copies_between_all_dtypes(void **state) {
    int backend = backend_of(state);
    for (mc_dtype from = 0; from < MC_DTYPE_COUNT; from++)
        for (mc_dtype to = 0; to < MC_DTYPE_COUNT; to++) {
            bool defined =
                from == to || (from != MC_COMPLEX64 && to != MC_COMPLEX64 && to != MC_E8M0);
            for (int i = 0; defined && i < (from == to ? 40 : 4); i++)
                check_copy(backend, from, to);
        }
}

/* These bypass the cache if their rows start at a cache line. Here rows also end inside one, and
 * the second of two matrices starts inside one. */
static void large_transposes(void **state) {
    int backend = backend_of(state);
    static const mc_dtype dtypes[] = {MC_UINT8, MC_INT16, MC_INT32, MC_INT64};
    enum { PITCH = 1088 };
    for (int i = 0; i < 2 * COUNT_OF(dtypes); i++) {
        mc_dtype dtype = dtypes[i / 2];
        int64_t bytes = (int64_t)mc_dtype_bytes(dtype), rows = 2050 / bytes + 1;
        int64_t cols = i % 2 ? PITCH : PITCH - 5, matrix = rows * PITCH + 3,
                size = 2 * matrix * bytes;
        uint8_t *room = new_output(size + 64), *to = room + -(uintptr_t)room % 64;
        uint8_t *want = new_output(size);
        const uint8_t *from = random_bytes(2 * rows * cols * bytes);
        mc_copy_job job = {.ndim = 3,
                           .shape = {2, rows, cols},
                           .from = from,
                           .from_dtype = dtype,
                           .from_strides = {rows * cols, 1, rows},
                           .to = to,
                           .to_dtype = dtype,
                           .to_strides = {matrix, PITCH, 1}};
        for (int64_t at = 0; at < 2 * rows * cols; at++)
            memcpy(want + offset_of(at, 3, job.shape, job.to_strides) * bytes,
                   from + offset_of(at, 3, job.shape, job.from_strides) * bytes, bytes);
        run(backend, (mc_job){.kind = MC_JOB_COPY, .copy = job});
        assert_memory_equal(to, want, size);
        end_case();
    }
}

static void undefined_conversions_are_refused(void **state) {
    (void)state;
    mc_error err;
    uint64_t from = 0, to;
    mc_job job = {.kind = MC_JOB_COPY,
                  .copy = {.from = &from, .from_dtype = MC_COMPLEX64, .to = &to}};
    assert_fails(mc_backend_launch(backends[BEST], &job, &err), MC_UNSUPPORTED, "complex64");
}

/* Each 16-bit pattern widens, and narrows again from itself and from the ties next to it. */
static void every_pattern_converts(void **state) {
    int backend = backend_of(state);
    enum { COUNT = 4 * 65536 };
    for (int i = 1; i < 3; i++) {
        mc_dtype dtype = wide_dtypes[i];
        uint16_t *halves = new_output(2 * COUNT), *want = new_output(2 * COUNT);
        float *floats = new_output(4 * COUNT);
        for (int j = 0; j < COUNT; j++)
            halves[j] = (uint16_t)j;
        run(backend, (mc_job){.kind = MC_JOB_COPY,
                              .copy = {.ndim = 1,
                                       .shape = {COUNT},
                                       .from = halves,
                                       .from_dtype = dtype,
                                       .from_strides = {1},
                                       .to = floats,
                                       .to_dtype = MC_FLOAT32,
                                       .to_strides = {1}}});
        for (uint32_t j = 0, tie = dtype == MC_FLOAT16 ? 0x1000 : 0x8000; j < COUNT; j++) {
            float value = (float)value_at(halves, dtype, j);
            assert_same(&floats[j], &value, MC_FLOAT32, 1);
            floats[j] = mc_f32_from_bits(mc_f32_bits(value) + (j >> 16 ? tie + (j >> 16) - 2 : 0));
            want[j] = dtype == MC_FLOAT16 ? mc_f16_encode(floats[j]) : mc_bf16_encode(floats[j]);
        }
        run(backend, (mc_job){.kind = MC_JOB_COPY,
                              .copy = {.ndim = 1,
                                       .shape = {COUNT},
                                       .from = floats,
                                       .from_dtype = MC_FLOAT32,
                                       .from_strides = {1},
                                       .to = halves,
                                       .to_dtype = dtype,
                                       .to_strides = {1}}});
        assert_memory_equal(halves, want, 2 * COUNT);
        end_case();
    }
}

/* Rounding the float64 result of arithmetic or relu to float32 gives float32's own. */
static double defined(mc_elementwise_op op, double x, double y) {
    switch (op) {
    case MC_ELEMENTWISE_ADD:
        return x + y;
    case MC_ELEMENTWISE_SUB:
        return x - y;
    case MC_ELEMENTWISE_MUL:
        return x * y;
    case MC_ELEMENTWISE_DIV:
        return x / y;
    case MC_ELEMENTWISE_RELU:
        return x < 0 ? 0 : x;
    case MC_ELEMENTWISE_SILU:
        return x / (1 + exp(-x));
    case MC_ELEMENTWISE_GELU:
        return x * erfc(-x / sqrt(2)) / 2;
    case MC_ELEMENTWISE_GELU_TANH:
        return x / (1 + exp(-sqrt(8 / M_PI) * (x + 0.044715 * x * x * x)));
    }
    abort();
}

static void exact_ops_broadcast(void **state) {
    int backend = backend_of(state);
    static const mc_elementwise_op ops[] = {MC_ELEMENTWISE_ADD, MC_ELEMENTWISE_SUB,
                                            MC_ELEMENTWISE_MUL, MC_ELEMENTWISE_DIV,
                                            MC_ELEMENTWISE_RELU};
    for (int i = 0; i < 600; i++) {
        mc_elementwise_job job = {.op = ops[i % COUNT_OF(ops)], .number = random_normal(&seed)};
        int64_t count = random_shape(&job.ndim, job.shape);
        job.x_dtype = PICK(wide_dtypes);
        job.y_dtype = PICK(wide_dtypes);
        job.out_dtype = PICK(wide_dtypes);
        job.x =
            awkward_values(job.x_dtype, random_strides(job.ndim, job.shape, true, job.x_strides));
        if (job.op != MC_ELEMENTWISE_RELU && random_in(&seed, 0, 3))
            job.y = awkward_values(job.y_dtype,
                                   random_strides(job.ndim, job.shape, true, job.y_strides));
        size_t bytes = mc_dtype_bytes(job.out_dtype);
        job.out = new_output(count * bytes);
        uint8_t *want = new_output(count * bytes);
        for (int64_t j = 0; j < count; j++) {
            double x =
                value_at(job.x, job.x_dtype, offset_of(j, job.ndim, job.shape, job.x_strides));
            int64_t at = offset_of(j, job.ndim, job.shape, job.y_strides);
            double y = job.y ? value_at(job.y, job.y_dtype, at) : job.number;
            mc_store_real(want + j * bytes, job.out_dtype, defined(job.op, x, y));
        }
        run(backend, (mc_job){.kind = MC_JOB_ELEMENTWISE, .elementwise = job});
        assert_same(job.out, want, job.out_dtype, count);
        end_case();
    }
}

/* Far into the negative tail, the rounding of the exponent's argument is what limits accuracy. */
static void activations_are_accurate(void **state) {
    int backend = backend_of(state);
    enum { COUNT = 65536 + 3 };
    static const mc_elementwise_op ops[] = {MC_ELEMENTWISE_SILU, MC_ELEMENTWISE_GELU,
                                            MC_ELEMENTWISE_GELU_TANH};
    for (int o = 0; o < COUNT_OF(ops); o++) {
        mc_elementwise_op op = ops[o];
        float *x = new_output(4 * COUNT), *out = new_output(4 * COUNT);
        for (uint32_t i = 0; i < COUNT; i++)
            x[i] = mc_f32_from_bits(i << 16 | (i % 2 ? (uint16_t)random_bits(&seed) : 0));
        run(backend,
            (mc_job){
                .kind = MC_JOB_ELEMENTWISE,
                .elementwise = {
                    .op = op, .ndim = 1, .shape = {COUNT}, .x = x, .x_strides = {1}, .out = out}});
        for (int i = 0; i < COUNT; i++) {
            double want = defined(op, x[i], 0), bound = fabs(want) * (x[i] > -2 ? 1e-6 : 3e-5);
            require(isnan(want) ? isnan(out[i])
                                : out[i] == want || fabs(out[i] - want) <= bound + 1e-36,
                    "op %d of %a is %a, not %a", op, x[i], out[i], want);
        }
        end_case();
    }
}

static void a_kind_without_a_runner_is_unsupported(void **state) {
    mc_error err;
    mc_job job = {.kind = MC_JOB_KINDS};
    assert_fails(mc_backend_launch(backends[backend_of(state)], &job, &err), MC_UNSUPPORTED,
                 "the CPU has no kernel");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH(copies_between_all_dtypes), cmocka_unit_test(undefined_conversions_are_refused),
        ON_BOTH(large_transposes),          ON_BOTH(every_pattern_converts),
        ON_BOTH(exact_ops_broadcast),       ON_BOTH(a_kind_without_a_runner_is_unsupported),
        ON_BOTH(activations_are_accurate),
    };
    return cmocka_run_group_tests(tests, open_backends, close_backends);
}
