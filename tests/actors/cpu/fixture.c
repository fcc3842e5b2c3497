#include "tests/actors/cpu/fixture.h"

#include "codec/tensor/element.h"

#include <math.h>

enum { GUARD = 64, GUARD_BYTE = 0xA5 };

mc_backend *backends[BACKENDS];
uint64_t seed;
const mc_dtype wide_dtypes[3] = {MC_FLOAT32, MC_BFLOAT16, MC_FLOAT16};
const mc_dtype float8_dtypes[2] = {MC_E4M3, MC_E5M2};

static struct {
    uint8_t *memory;
    size_t size;
    bool guarded;
} held[32];
static int held_count;

int open_backends(void **state) {
    (void)state;
    mc_error err;
    seed = random_seed();
    return mc_cpu_backend_new(MC_CPU_PORTABLE, &backends[PORTABLE], &err) ||
           mc_cpu_backend_new(MC_CPU_AVX2, &backends[AVX2], &err) ||
           mc_cpu_backend_new(MC_CPU_BEST, &backends[BEST], &err);
}

int close_backends(void **state) {
    (void)state;
    for (int i = 0; i < BACKENDS; i++)
        backends[i]->destroy(backends[i]);
    return 0;
}

int backend_of(void **state) {
    int backend = 0;
    while (backend < BACKENDS && strcmp(backends[backend]->kernels, *state) != 0)
        backend++;
    if (backend == BACKENDS)
        skip();
    return backend;
}

void run(int backend, mc_job job) {
    mc_error err;
    assert_ok(mc_backend_launch(backends[backend], &job, &err));
}

static uint8_t *hold(size_t size, bool guarded) {
    require(held_count < COUNT_OF(held), "too many buffers in one case");
    uint8_t *memory = malloc(size);
    require(memory, "no memory");
    held[held_count].memory = memory;
    held[held_count].size = size;
    held[held_count++].guarded = guarded;
    return memory;
}

void *new_input(size_t size) {
    size_t offset = random_in(&seed, 0, 1) ? (size_t)random_in(&seed, 1, 31) : 0;
    return hold(offset + size, false) + offset;
}

void *new_output(size_t size) {
    return (uint8_t *)memset(hold(size + 2 * GUARD, true), GUARD_BYTE, size + 2 * GUARD) + GUARD;
}

void end_case(void) {
    while (held_count) {
        uint8_t *memory = held[--held_count].memory;
        for (size_t i = 0; held[held_count].guarded && i < GUARD; i++)
            require(memory[i] == GUARD_BYTE && memory[held[held_count].size - 1 - i] == GUARD_BYTE,
                    "a kernel wrote outside its output");
        free(memory);
    }
}

void *normal_values(mc_dtype dtype, int64_t count) {
    size_t bytes = mc_dtype_bytes(dtype);
    uint8_t *data = new_input(count * bytes);
    for (int64_t i = 0; i < count; i++)
        mc_store_real(data + i * bytes, dtype, random_normal(&seed));
    return data;
}

static void scramble(uint8_t *data, size_t size) {
    for (size_t i = 0; i < size; i++)
        data[i] = (uint8_t)random_bits(&seed);
}

void *random_bytes(size_t size) {
    uint8_t *data = new_input(size);
    scramble(data, size);
    return data;
}

void *awkward_values(mc_dtype dtype, int64_t count) {
    static const double specials[] = {NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0, 1e-42, -6e-8, 448};
    static const int64_t rarities[] = {2, 50, 2000, INT32_MAX};
    size_t bytes = mc_dtype_bytes(dtype);
    uint8_t *data = new_input(count * bytes);
    int64_t rarity = PICK(rarities), reach = dtype == MC_FLOAT16 ? 20 : 140;
    int centre = random_in(&seed, 0, 1) ? 0 : (int)random_in(&seed, -reach, reach);
    for (int64_t i = 0; i < count; i++) {
        int64_t kind = random_in(&seed, 0, rarity);
        double value = ldexp(random_normal(&seed), centre - (int)random_in(&seed, 0, 20));
        mc_store_real(data + i * bytes, dtype, kind == 0 ? PICK(specials) : value);
        if (kind == 1)
            scramble(data + i * bytes, bytes);
    }
    return data;
}

double value_at(const void *data, mc_dtype dtype, int64_t index) {
    return mc_load_real((const uint8_t *)data + index * mc_dtype_bytes(dtype), dtype);
}

int64_t block_of(const mc_blocks *blocks, int64_t row, int64_t col) {
    return row / blocks->block_rows * blocks->grid_cols + col / blocks->block_cols;
}

double operand_at(const mc_operand *operand, int64_t row, int64_t col) {
    double value = value_at(operand->data, operand->dtype, row * operand->blocks.cols + col);
    if (operand->scaling == MC_UNSCALED)
        return value;
    double scale =
        value_at(operand->scales, operand->scale_dtype, block_of(&operand->blocks, row, col));
    return operand->scaling == MC_SCALE ? value / scale : value * scale;
}

mc_blocks random_blocks(int64_t rows, int64_t cols) {
    int64_t any_rows = random_in(&seed, 1, 9), any_cols = random_in(&seed, 1, 100);
    const int64_t shapes[][2] = {
        {0, 0}, {1, 0},        {0, 1},         {1, 128},      {128, 128},          {1, 32},
        {1, 1}, {any_rows, 0}, {any_rows, 96}, {1, any_cols}, {any_rows, any_cols}};
    const int64_t *shape = PICK(shapes);
    return mc_blocks_new(rows, cols, shape[0], shape[1]);
}

void assert_same(const void *got, const void *want, mc_dtype dtype, int64_t count) {
    size_t bytes = mc_dtype_bytes(dtype);
    if (memcmp(got, want, count * bytes) == 0)
        return;
    for (int64_t i = 0; i < count; i++) {
        if (!memcmp((const uint8_t *)got + i * bytes, (const uint8_t *)want + i * bytes, bytes))
            continue;
        double a = value_at(got, dtype, i), b = value_at(want, dtype, i);
        require(!mc_dtype_is_float8(dtype) && isnan(a) && isnan(b),
                "%s element %lld of %lld is %a, not %a", mc_dtype_name(dtype), (long long)i,
                (long long)count, a, b);
    }
}
