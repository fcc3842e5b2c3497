/* What the AVX2 kernels share. They leave runs shorter than a vector to the portable kernels, and
 * end a longer run with a vector that overlaps the one before. */
#ifndef MC_ACTORS_CPU_AVX2_AVX2_H
#define MC_ACTORS_CPU_AVX2_AVX2_H

#include "actors/cpu/kernels.h"
#include "codec/tensor/float8.h"

#include <immintrin.h>

#define MC_UNROLL _Pragma("GCC unroll 8")

/* Calls a template, with `dtype` as a constant for its first argument. */
#define MC_WITH_WIDE(dtype, body, ...)                                                             \
    ((dtype) == MC_FLOAT32    ? body(MC_FLOAT32, __VA_ARGS__)                                      \
     : (dtype) == MC_BFLOAT16 ? body(MC_BFLOAT16, __VA_ARGS__)                                     \
                              : body(MC_FLOAT16, __VA_ARGS__))
#define MC_WITH_FLOAT8(dtype, body, ...)                                                           \
    ((dtype) == MC_E4M3 ? body(MC_E4M3, __VA_ARGS__) : body(MC_E5M2, __VA_ARGS__))

/* The members of mc_avx2_kernels that mc_avx512_kernels has too. */
#define MC_AVX2_MEMBERS                                                                            \
    .amax = mc_avx2_amax, .choose_scales = mc_avx2_choose_scales, .cast = mc_avx2_cast,            \
    .dequantize = mc_avx2_dequantize, .widen = mc_avx2_widen, .narrow = mc_avx2_narrow,            \
    .elementwise = mc_avx2_elementwise, .loops = mc_avx2_loops
void mc_avx2_amax(mc_run x, int64_t rows, int64_t stride, float *amax);
void mc_avx2_choose_scales(const mc_quantize_job *job, int64_t first, int64_t count, float *amax);
void mc_avx2_cast(mc_run x, const float *scales, mc_dtype format, uint8_t *q, int64_t ahead);
void mc_avx2_dequantize(mc_run q, const float *scales, bool divide, void *y, mc_dtype dtype);
void mc_avx2_widen(const void *from, mc_dtype dtype, int64_t count, void *to);
void mc_avx2_narrow(const void *from, int64_t count, void *to, mc_dtype dtype);
void mc_avx2_elementwise(mc_elementwise_op op, const void *x, const void *y, int64_t count,
                         void *out);

/* The elements of a run from `start`, which begins a block. */
static inline mc_run mc_run_from(mc_run run, int64_t start) {
    return (mc_run){.data = mc_float_at(run.data, run.dtype, start),
                    .dtype = run.dtype,
                    .count = run.count - start,
                    .block = run.block};
}

/* A prefetch may name any address, but pointer arithmetic may not. */
MC_TEMPLATE void mc_prefetch(const void *at, int64_t ahead) {
    __asm__("prefetcht0 (%0,%1)" : : "r"(at), "r"(ahead));
}

MC_TEMPLATE __m256 mc_splat_bits(uint32_t bits) {
    return _mm256_castsi256_ps(_mm256_set1_epi32((int)bits));
}

MC_TEMPLATE __m256 mc_is_nan(__m256 x) {
    return _mm256_cmp_ps(x, x, _CMP_UNORD_Q);
}

MC_TEMPLATE __m256 mc_load8(mc_dtype wide, const void *data, int64_t index) {
    const void *at = mc_float_at(data, wide, index);
    if (wide == MC_FLOAT32)
        return _mm256_loadu_ps(at);
    __m128i halves = _mm_loadu_si128(at);
    if (wide == MC_FLOAT16)
        return _mm256_cvtph_ps(halves);
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
}

/* The values of eight E8M0 codes, one in each lane. */
MC_TEMPLATE __m256 mc_e8m0_values(__m256i codes) {
    __m256i nan = _mm256_cmpeq_epi32(codes, _mm256_set1_epi32(255));
    __m256i half = _mm256_set1_epi32(0x00400000);
    __m256i bits = _mm256_max_epu32(_mm256_slli_epi32(codes, 23), half);
    return _mm256_castsi256_ps(_mm256_or_si256(bits, _mm256_and_si256(nan, half)));
}

MC_TEMPLATE __m256 mc_power_of_two(__m256i n) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_add_epi32(n, _mm256_set1_epi32(127)), 23));
}

#endif
