/* Amax, scales and the cast to float8, in AVX2. */
#include "actors/cpu/avx2/avx2.h"

enum { PAGE = 4096, STREAMS = 8, WINDOW = STREAMS * PAGE, PIECE = 128 };

/* One core reads memory faster in several streams than in one. So each window of pages is fetched a
 * piece from each page in turn. A loop that calls this for each piece that it reads, with `ahead`
 * at least a window away, has everything fetched in time. */
MC_TEMPLATE void fetch_in_streams(const void *at, int64_t ahead) {
    uintptr_t plain = (uintptr_t)at + (uintptr_t)ahead, piece = plain % WINDOW / PIECE;
    uintptr_t address = plain - plain % WINDOW + piece % STREAMS * PAGE + piece / STREAMS * PIECE;
    mc_prefetch(NULL, (int64_t)address);
    mc_prefetch(NULL, (int64_t)address + 64);
}

/* ---- Amax. Magnitudes order as their bits, so 16-bit types need not be widened first. ---- */

MC_TEMPLATE __m256i raise_by(mc_dtype dtype, __m256i most, const void *x, int64_t index) {
    __m256i bits = _mm256_loadu_si256(mc_float_at(x, dtype, index));
    if (dtype == MC_FLOAT32)
        return _mm256_max_epu32(most, _mm256_and_si256(bits, _mm256_set1_epi32(MC_F32_ABS)));
    return _mm256_max_epu16(most, _mm256_and_si256(bits, _mm256_set1_epi16(0x7FFF)));
}

/* Eight candidates for the largest magnitude, each at the top of its lane. */
MC_TEMPLATE __m256i candidates(mc_dtype dtype, const void *x, int64_t count) {
    const int64_t lanes = 32 / mc_float_bytes(dtype);
    __m256i most = _mm256_setzero_si256(), other = most;
    int64_t i = 0;
    for (; i + 2 * lanes <= count; i += 2 * lanes) {
        most = raise_by(dtype, most, x, i);
        other = raise_by(dtype, other, x, i + lanes);
    }
    if (count - i > lanes)
        most = raise_by(dtype, most, x, i);
    if (i < count)
        other = raise_by(dtype, other, x, count - lanes);
    if (dtype == MC_FLOAT32)
        return _mm256_max_epu32(most, other);
    most = _mm256_max_epu16(most, other);
    return _mm256_max_epu16(most, _mm256_slli_epi32(most, 16));
}

/* The same for a span that may be too long for the cache. It runs backwards, which leaves there
 * what a cast will read first. */
MC_TEMPLATE __m256i candidates_in_streams(mc_dtype dtype, const void *x, int64_t count) {
    enum { LONG_SPAN = 1 << 17 };
    const int64_t step = PIECE / mc_float_bytes(dtype);
    const int64_t length = count < LONG_SPAN ? 0 : (count / step - 1) * step;
    __m256i most = candidates(dtype, mc_float_at(x, dtype, length), count - length);
    for (int64_t i = length - step; i >= 0; i -= step) {
        fetch_in_streams(mc_float_at(x, dtype, i), -WINDOW);
        most = _mm256_max_epu32(most, candidates(dtype, mc_float_at(x, dtype, i), step));
    }
    return most;
}

/* Lane i is the largest lane of v[i]. */
MC_TEMPLATE __m256i largest_of_each(const __m256i v[8]) {
    __m256i pairs[4], fours[2];
    MC_UNROLL
    for (int i = 0; i < 4; i++)
        pairs[i] = _mm256_max_epu32(_mm256_unpacklo_epi32(v[2 * i], v[2 * i + 1]),
                                    _mm256_unpackhi_epi32(v[2 * i], v[2 * i + 1]));
    MC_UNROLL
    for (int i = 0; i < 2; i++)
        fours[i] = _mm256_max_epu32(_mm256_unpacklo_epi64(pairs[2 * i], pairs[2 * i + 1]),
                                    _mm256_unpackhi_epi64(pairs[2 * i], pairs[2 * i + 1]));
    return _mm256_max_epu32(_mm256_blend_epi32(fours[0], fours[1], 0xF0),
                            _mm256_permute2x128_si256(fours[0], fours[1], 0x21));
}

MC_TEMPLATE __m256i as_float32(mc_dtype dtype, __m256i tops) {
    if (dtype == MC_FLOAT32)
        return tops;
    if (dtype == MC_BFLOAT16)
        return _mm256_blend_epi16(tops, _mm256_setzero_si256(), 0x55);
    __m256i low = _mm256_srli_epi32(tops, 16);
    return _mm256_castps_si256(_mm256_cvtph_ps(
        _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1))));
}

MC_TEMPLATE void raise_eight(float *amax, __m256i seen) {
    __m256i *at = (void *)amax;
    _mm256_storeu_si256(at, _mm256_max_epu32(_mm256_loadu_si256(at), seen));
}

/* Eight columns or more. It reads several rows at once, and starts at the last, for the reasons
 * above. */
MC_TEMPLATE void amax_of_columns(mc_dtype dtype, mc_run x, int64_t rows, int64_t stride,
                                 float *amax) {
    enum { ROWS = 8 };
    for (int64_t last = rows - 1; last >= 0; last -= ROWS) {
        const void *starts[ROWS];
        MC_UNROLL
        for (int s = 0; s < ROWS; s++)
            starts[s] = mc_float_at(x.data, dtype, (last - mc_least(s, last)) * stride);
        for (int64_t next = 0; next < x.count; next += 8) {
            int64_t i = mc_least(next, x.count - 8);
            __m256i most = _mm256_setzero_si256();
            MC_UNROLL
            for (int s = 0; s < ROWS; s++)
                most = _mm256_max_epu32(
                    most, _mm256_castps_si256(_mm256_and_ps(mc_load8(dtype, starts[s], i),
                                                            mc_splat_bits(MC_F32_ABS))));
            raise_eight(amax + i, most);
        }
    }
}

/* This and the next return how many elements they covered. */
MC_TEMPLATE int64_t amax_in_eights(mc_dtype dtype, mc_run x, int64_t block, float *amax) {
    int64_t i = 0;
    for (; i + 8 * block <= x.count; i += 8 * block, amax += 8) {
        __m256i v[8];
        MC_UNROLL
        for (int j = 0; j < 8; j++)
            v[j] = candidates(dtype, mc_float_at(x.data, dtype, i + j * block), block);
        raise_eight(amax, as_float32(dtype, largest_of_each(v)));
    }
    return i;
}

MC_TEMPLATE int64_t amax_of_blocks(mc_dtype dtype, mc_run x, float *amax) {
    int64_t i = x.block == 32 ? amax_in_eights(dtype, x, 32, amax)
                              : amax_in_eights(dtype, x, x.block, amax);
    for (amax += i / x.block; x.count - i >= 16; amax++) {
        int64_t count = mc_least(x.block, x.count - i);
        __m256i v = candidates_in_streams(dtype, mc_float_at(x.data, dtype, i), count);
        __m256i most = as_float32(dtype, largest_of_each((__m256i[8]){v, v, v, v, v, v, v, v}));
        *amax = mc_amax_with(*amax, _mm256_cvtss_f32(_mm256_castsi256_ps(most)));
        i += count;
    }
    return i;
}

void mc_avx2_amax(mc_run x, int64_t rows, int64_t stride, float *amax) {
    if (x.block == 1 && x.count >= 8) {
        MC_WITH_WIDE(x.dtype, amax_of_columns, x, rows, stride, amax);
        return;
    }
    for (int64_t i = 0; i < rows; i++) {
        mc_run row = mc_run_moved(x, i * stride);
        int64_t done = x.block >= 16 ? MC_WITH_WIDE(x.dtype, amax_of_blocks, row, amax) : 0;
        if (done < x.count)
            mc_portable_kernels.amax(mc_run_from(row, done), 1, 0, amax + done / x.block);
    }
}

/* ---- Scales: mc_mx_code, mc_scale_for and mc_scale_pow2, eight at a time. ---- */

MC_TEMPLATE __m256i mx_codes(__m256 amax, mc_dtype format, bool rceil) {
    __m256i field = _mm256_srli_epi32(_mm256_castps_si256(amax), 23), codes;
    if (rceil) {
        __m256 inverse = _mm256_set1_ps(1.0F / mc_float8_max(format));
        __m256i bits = _mm256_castps_si256(_mm256_mul_ps(amax, inverse));
        codes = _mm256_srli_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x007FFFFF)), 23);
        codes = _mm256_and_si256(codes, _mm256_cmpgt_epi32(bits, _mm256_set1_epi32(0x00400000)));
    } else {
        codes = _mm256_subs_epu16(field, _mm256_set1_epi32(format == MC_E4M3 ? 8 : 15));
    }
    return _mm256_blendv_epi8(codes, field, _mm256_cmpeq_epi32(field, _mm256_set1_epi32(255)));
}

MC_TEMPLATE __m256 choose_mx(const mc_quantize_job *job, int64_t first, __m256 amax) {
    __m256i codes = mx_codes(amax, job->format, job->rule == MC_RULE_MX_RCEIL);
    __m128i words =
        _mm_packus_epi32(_mm256_castsi256_si128(codes), _mm256_extracti128_si256(codes, 1));
    _mm_storeu_si64((uint8_t *)job->scales + first, _mm_packus_epi16(words, words));
    return mc_e8m0_values(_mm256_sub_epi8(_mm256_set1_epi32(254), codes));
}

/* The slack is 44 shifted right once for each halving of j below 64. */
MC_TEMPLATE __m256 to_pow2(__m256 scale) {
    __m256i bits = _mm256_castps_si256(scale);
    __m256i k = _mm256_sub_epi32(_mm256_srli_epi32(bits, 23), _mm256_set1_epi32(127));
    __m256 j = _mm256_cvtepi32_ps(_mm256_xor_si256(k, _mm256_srai_epi32(k, 31)));
    __m256i halvings = _mm256_subs_epu16(_mm256_set1_epi32(127 + 6),
                                         _mm256_srli_epi32(_mm256_castps_si256(j), 23));
    bits = _mm256_add_epi32(bits, _mm256_srlv_epi32(_mm256_set1_epi32(44), halvings));
    __m256 power = _mm256_and_ps(_mm256_castsi256_ps(bits), mc_splat_bits(MC_F32_INF));
    return _mm256_blendv_ps(power, scale, mc_is_nan(scale));
}

MC_TEMPLATE __m256 choose_float(const mc_quantize_job *job, int64_t first, __m256 amax) {
    /* max gives its second operand when that is NaN. */
    __m256 scale = _mm256_div_ps(_mm256_set1_ps(mc_float8_max(job->format)),
                                 _mm256_max_ps(_mm256_set1_ps(MC_AMAX_EPS), amax));
    if (job->rule == MC_RULE_POW2)
        scale = to_pow2(scale);
    _mm256_storeu_ps(mc_float_slot(job->scales, MC_FLOAT32, first),
                     job->inverse ? _mm256_div_ps(_mm256_set1_ps(1), scale) : scale);
    return scale;
}

void mc_avx2_choose_scales(const mc_quantize_job *job, int64_t first, int64_t count, float *amax) {
    bool mx = mc_rule_is_mx(job->rule);
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m256 seen = _mm256_loadu_ps(amax + i);
        _mm256_storeu_ps(amax + i,
                         mx ? choose_mx(job, first + i, seen) : choose_float(job, first + i, seen));
    }
    if (i < count)
        mc_portable_kernels.choose_scales(job, first + i, count - i, amax + i);
}

/* ---- The cast. ---- */

/* Adding a power of two whose last place is the format's step at |x| rounds |x|, and leaves the
 * number of steps in the sum's low half. Its high half holds the exponent, at bit 7. One
 * multiply-add of the halves then gives the code plus a constant, shifted left by 7 - mantissa. */
MC_TEMPLATE __m256i round_to_steps(__m256 x, int mantissa, int bias) {
    __m256 binade = _mm256_max_ps(_mm256_and_ps(x, mc_splat_bits(MC_F32_INF)),
                                  mc_splat_bits((uint32_t)(128 - bias) << 23));
    __m256 sum = _mm256_fmadd_ps(binade, _mm256_set1_ps((float)(1 << (23 - mantissa))),
                                 _mm256_and_ps(x, mc_splat_bits(MC_F32_ABS)));
    return _mm256_madd_epi16(_mm256_castps_si256(sum),
                             _mm256_set1_epi32(1 << 16 | 1 << (7 - mantissa)));
}

/* Packing works within each 128-bit half, so bytes come out in groups of four: 0, 2, 4, 6, 1... */
MC_TEMPLATE __m256i pack_signed(__m256 a, __m256 b, __m256 c, __m256 d) {
    return _mm256_packs_epi16(_mm256_packs_epi32(_mm256_castps_si256(a), _mm256_castps_si256(b)),
                              _mm256_packs_epi32(_mm256_castps_si256(c), _mm256_castps_si256(d)));
}

/* Large values need no clamp first: both packs saturate. */
MC_TEMPLATE __m256i encode(mc_dtype format, const __m256 x[4]) {
    const int mantissa = format == MC_E4M3 ? 3 : 2, bias = format == MC_E4M3 ? 7 : 15;
    __m256i offset = _mm256_set1_epi16((short)((128 - bias + 23 - mantissa) << 7)), words[2];
    MC_UNROLL
    for (int i = 0; i < 2; i++) {
        __m256i steps = _mm256_packs_epi32(round_to_steps(x[2 * i], mantissa, bias),
                                           round_to_steps(x[2 * i + 1], mantissa, bias));
        words[i] = _mm256_srli_epi16(_mm256_sub_epi16(steps, offset), 7 - mantissa);
    }
    __m256i codes = _mm256_min_epu8(_mm256_packus_epi16(words[0], words[1]),
                                    _mm256_set1_epi8(format == MC_E4M3 ? 0x7E : 0x7B));
    __m256i magnitude = _mm256_set1_epi8(0x7F);
    codes =
        _mm256_or_si256(codes, _mm256_andnot_si256(magnitude, pack_signed(x[0], x[1], x[2], x[3])));
    __m256 any_nan = _mm256_or_ps(_mm256_cmp_ps(x[0], x[1], _CMP_UNORD_Q),
                                  _mm256_cmp_ps(x[2], x[3], _CMP_UNORD_Q));
    if (__builtin_expect(_mm256_movemask_ps(any_nan), 0))
        codes = _mm256_blendv_epi8(
            codes, magnitude,
            pack_signed(mc_is_nan(x[0]), mc_is_nan(x[1]), mc_is_nan(x[2]), mc_is_nan(x[3])));
    return codes;
}

/* 32 elements, with a scale for each or one for all. */
MC_TEMPLATE void cast32(mc_dtype dtype, mc_dtype format, const void *x, const float *scales,
                        bool each, uint8_t *q, int64_t ahead) {
    fetch_in_streams(x, ahead);
    mc_prefetch(q, 2048);
    __m256 scaled[4];
    MC_UNROLL
    for (int i = 0; i < 4; i++)
        scaled[i] = _mm256_mul_ps(mc_load8(dtype, x, 8 * i),
                                  each ? _mm256_loadu_ps(scales + 8 * i) : _mm256_set1_ps(*scales));
    __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    _mm256_storeu_si256((void *)q, _mm256_permutevar8x32_epi32(encode(format, scaled), order));
}

MC_TEMPLATE void cast_span(mc_dtype dtype, mc_dtype format, const void *x, int64_t count,
                           const float *scales, bool each, uint8_t *q, int64_t ahead) {
    for (int64_t next = 0; next < count; next += 32) {
        int64_t i = mc_least(next, count - 32);
        cast32(dtype, format, mc_float_at(x, dtype, i), each ? scales + i : scales, each, q + i,
               ahead);
    }
}

/* Returns how many elements it covered. */
MC_TEMPLATE int64_t cast_as(mc_dtype dtype, mc_dtype format, mc_run x, const float *scales,
                            uint8_t *q, int64_t ahead) {
    if (x.block == 1) {
        cast_span(dtype, format, x.data, x.count, scales, true, q, ahead);
        return x.count;
    }
    int64_t i = 0;
    for (; x.block == 32 && x.count - i >= 32; i += 32)
        cast32(dtype, format, mc_float_at(x.data, dtype, i), scales++, false, q + i, ahead);
    while (x.count - i >= 32) {
        int64_t end = mc_least(i + x.block, x.count);
        float scale = *scales++;
        cast_span(dtype, format, mc_float_at(x.data, dtype, i), end - i, &scale, false, q + i,
                  ahead);
        i = end;
    }
    return i;
}

MC_TEMPLATE int64_t cast_to(mc_dtype format, mc_run x, const float *scales, uint8_t *q,
                            int64_t ahead) {
    return MC_WITH_WIDE(x.dtype, cast_as, format, x, scales, q, ahead);
}

static void cast_long_blocks(mc_run x, const float *scales, mc_dtype format, uint8_t *q,
                             int64_t ahead) {
    int64_t done = x.count < 32 ? 0 : MC_WITH_FLOAT8(format, cast_to, x, scales, q, ahead);
    if (done < x.count)
        mc_portable_kernels.cast(mc_run_from(x, done), scales + done / x.block, format, q + done,
                                 ahead);
}

void mc_avx2_cast(mc_run x, const float *scales, mc_dtype format, uint8_t *q, int64_t ahead) {
    ahead += WINDOW;
    if (x.block == 1 || x.block >= 32) {
        cast_long_blocks(x, scales, format, q, ahead);
        return;
    }
    /* Blocks shorter than a step get a scale for each element. */
    float each[32 * 32];
    for (int64_t i = 0; i < x.count; i += 32 * x.block) {
        mc_run part = {.data = mc_float_at(x.data, x.dtype, i),
                       .dtype = x.dtype,
                       .count = mc_least(32 * x.block, x.count - i),
                       .block = 1};
        for (int64_t j = 0; j < part.count; j += x.block, scales++)
            for (int64_t k = 0; k < x.block; k += 8)
                _mm256_storeu_ps(each + j + k, _mm256_set1_ps(*scales));
        cast_long_blocks(part, each, format, q + i, ahead);
    }
}
