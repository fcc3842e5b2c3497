#include "actors/cpu/avx2/outer_products.h"

static void multiply_group(const mc_outer_job *job, const float *x, mc_group_sums sums) {
    __m256 low[MC_WEIGHT_ROWS], high[MC_WEIGHT_ROWS];
    MC_UNROLL
    for (int n = 0; n < MC_WEIGHT_ROWS; n++) {
        low[n] = _mm256_loadu_ps(sums[n]);
        high[n] = _mm256_loadu_ps(sums[n] + 8);
    }
    for (int64_t k = 0; k < job->depth;) {
        int64_t end = mc_fetch_next_rows(job, k);
#pragma GCC unroll 4
        for (; k < end; k++, x += MC_GROUP_ROWS) {
            __m256 x_low = _mm256_load_ps(x), x_high = _mm256_load_ps(x + 8);
            MC_UNROLL
            for (int n = 0; n < MC_WEIGHT_ROWS; n++) {
                __m256 value = _mm256_set1_ps(job->w[n][k]);
                low[n] = _mm256_fmadd_ps(x_low, value, low[n]);
                high[n] = _mm256_fmadd_ps(x_high, value, high[n]);
            }
        }
    }
    MC_UNROLL
    for (int n = 0; n < MC_WEIGHT_ROWS; n++) {
        _mm256_storeu_ps(sums[n], low[n]);
        _mm256_storeu_ps(sums[n] + 8, high[n]);
    }
}

void mc_avx2_outer_products(const mc_outer_job *job) {
    for (int64_t g = 0; g < job->groups; g++)
        multiply_group(job, job->x + g * job->group_floats, job->sums[g]);
}
