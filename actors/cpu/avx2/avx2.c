/* Conversions in AVX2, and the table. */
#include "actors/cpu/avx2/outer_products.h"

/* Rounds as mc_f16_encode and mc_bf16_encode do, to the sign and payload of a NaN. */
MC_TEMPLATE __m128i to_f16(__m256 x) {
    __m256 payload = _mm256_and_ps(mc_is_nan(x), mc_splat_bits(0x003FFFFF));
    __m256 quiet = _mm256_and_ps(mc_is_nan(x), mc_splat_bits(MC_F32_NAN));
    return _mm256_cvtps_ph(_mm256_or_ps(_mm256_andnot_ps(payload, x), quiet),
                           _MM_FROUND_TO_NEAREST_INT);
}

MC_TEMPLATE __m256i to_bf16(__m256 x) {
    __m256i bits =
        _mm256_castps_si256(_mm256_blendv_ps(x, mc_splat_bits(MC_F32_NAN), mc_is_nan(x)));
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    bits = _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7FFF)), odd);
    return _mm256_srli_epi32(bits, 16);
}

MC_TEMPLATE void store16(mc_dtype wide, void *data, int64_t index, const __m256 x[2]) {
    uint8_t *at = mc_float_slot(data, wide, index);
    if (wide == MC_FLOAT32) {
        _mm256_storeu_ps((void *)at, x[0]);
        _mm256_storeu_ps((void *)(at + 32), x[1]);
    } else if (wide == MC_FLOAT16) {
        _mm_storeu_si128((void *)at, to_f16(x[0]));
        _mm_storeu_si128((void *)(at + 16), to_f16(x[1]));
    } else {
        __m256i packed = _mm256_packus_epi32(to_bf16(x[0]), to_bf16(x[1]));
        _mm256_storeu_si256((void *)at, _mm256_permute4x64_epi64(packed, 0xD8));
    }
}

/* A code is read as the float16 with the same fields, which for e4m3 is its value over 2^8. */
MC_TEMPLATE void decode16(mc_dtype format, const void *at, __m256 x[2]) {
    __m256i halves = _mm256_cvtepi8_epi16(_mm_loadu_si128(at));
    halves = _mm256_slli_epi16(halves, format == MC_E4M3 ? 7 : 8);
    if (format == MC_E4M3) {
        /* The exponent's top bit is a copy of the sign. It is cleared, unless a NaN's seven ones
         * carry into it. */
        __m256i carried = _mm256_add_epi16(halves, _mm256_set1_epi16(0x0080));
        halves = _mm256_xor_si256(halves, _mm256_and_si256(carried, _mm256_set1_epi16(0x4000)));
    }
    x[0] = _mm256_cvtph_ps(_mm256_castsi256_si128(halves));
    x[1] = _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1));
    if (format == MC_E4M3) {
        x[0] = _mm256_mul_ps(x[0], _mm256_set1_ps(256));
        x[1] = _mm256_mul_ps(x[1], _mm256_set1_ps(256));
    }
}

/* 16 elements or more, with a scale for each or one for all. */
MC_TEMPLATE void dequantize_span(mc_dtype dtype, mc_dtype format, const uint8_t *q, int64_t count,
                                 const float *scales, bool each, bool divide, void *y) {
    for (int64_t next = 0; next < count; next += 16) {
        int64_t i = mc_least(next, count - 16);
        __m256 x[2];
        mc_prefetch(q + i, 2048);
        decode16(format, q + i, x);
        MC_UNROLL
        for (int j = 0; j < 2; j++) {
            __m256 scale = each ? _mm256_loadu_ps(scales + i + 8 * j) : _mm256_set1_ps(*scales);
            x[j] = divide ? _mm256_div_ps(x[j], scale) : _mm256_mul_ps(x[j], scale);
        }
        store16(dtype, y, i, x);
    }
}

/* Returns how many elements it covered. */
MC_TEMPLATE int64_t dequantize_as(mc_dtype dtype, mc_dtype format, mc_run q, const float *scales,
                                  bool divide, void *y) {
    if (q.block == 1) {
        dequantize_span(dtype, format, q.data, q.count, scales, true, divide, y);
        return q.count;
    }
    int64_t i = 0;
    while (q.block >= 16 && q.count - i >= 16) {
        int64_t count = mc_least(q.block, q.count - i);
        float scale = *scales++;
        dequantize_span(dtype, format, mc_float_at(q.data, format, i), count, &scale, false, divide,
                        mc_float_slot(y, dtype, i));
        i += count;
    }
    return i;
}

MC_TEMPLATE int64_t dequantize_from(mc_dtype format, mc_run q, const float *scales, bool divide,
                                    void *y, mc_dtype dtype) {
    return divide ? MC_WITH_WIDE(dtype, dequantize_as, format, q, scales, true, y)
                  : MC_WITH_WIDE(dtype, dequantize_as, format, q, scales, false, y);
}

void mc_avx2_dequantize(mc_run q, const float *scales, bool divide, void *y, mc_dtype dtype) {
    int64_t done =
        q.count < 16 ? 0 : MC_WITH_FLOAT8(q.dtype, dequantize_from, q, scales, divide, y, dtype);
    if (done < q.count)
        mc_portable_kernels.dequantize(mc_run_from(q, done), scales + done / q.block, divide,
                                       mc_float_slot(y, dtype, done), dtype);
}

MC_TEMPLATE void convert(mc_dtype to_dtype, void *to, mc_dtype dtype, const void *from,
                         int64_t count) {
    for (int64_t next = 0; next < count; next += 16) {
        int64_t i = mc_least(next, count - 16);
        const uint8_t *at = mc_float_at(from, dtype, i);
        __m256 x[2];
        if (mc_dtype_is_float8(dtype)) {
            decode16(dtype, at, x);
        } else {
            MC_UNROLL
            for (int j = 0; j < 2; j++)
                x[j] = dtype == MC_E8M0
                           ? mc_e8m0_values(_mm256_cvtepu8_epi32(_mm_loadu_si64(at + 8 * j)))
                           : mc_load8(dtype, at, 8 * j);
        }
        store16(to_dtype, to, i, x);
    }
}

MC_TEMPLATE void widen_from(mc_dtype dtype, const void *from, int64_t count, void *to) {
    convert(MC_FLOAT32, to, dtype, from, count);
}

void mc_avx2_widen(const void *from, mc_dtype dtype, int64_t count, void *to) {
    if (count < 16)
        mc_portable_kernels.widen(from, dtype, count, to);
    else if (dtype == MC_E8M0)
        widen_from(MC_E8M0, from, count, to);
    else if (mc_dtype_is_float8(dtype))
        MC_WITH_FLOAT8(dtype, widen_from, from, count, to);
    else
        MC_WITH_WIDE(dtype, widen_from, from, count, to);
}

void mc_avx2_narrow(const void *from, int64_t count, void *to, mc_dtype dtype) {
    if (count < 16)
        mc_portable_kernels.narrow(from, count, to, dtype);
    else
        MC_WITH_WIDE(dtype, convert, to, MC_FLOAT32, from, count);
}

static void product(const mc_product *product) {
    mc_avx2_product_by(mc_avx2_outer_products, product);
}

const mc_cpu_kernels mc_avx2_kernels = {
    .name = "avx2", MC_AVX2_MEMBERS, .product = product, .product_rows = 64};
