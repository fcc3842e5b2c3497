/* The AVX2 kernels, with outer products in AVX-512. */
#include "actors/cpu/avx2/outer_products.h"

/* Their sums take 24 of the 32 registers. */
enum { GROUPS_AT_ONCE = 4 };

MC_TEMPLATE void multiply_groups(int groups, const mc_outer_job *job, int64_t first) {
    const float *x = job->x + first * job->group_floats;
    __m512 sums[GROUPS_AT_ONCE][MC_WEIGHT_ROWS], column[GROUPS_AT_ONCE];
    MC_UNROLL
    for (int g = 0; g < groups; g++) {
        MC_UNROLL
        for (int n = 0; n < MC_WEIGHT_ROWS; n++)
            sums[g][n] = _mm512_loadu_ps(job->sums[first + g][n]);
    }
    for (int64_t k = 0; k < job->depth;) {
        int64_t end = mc_fetch_next_rows(job, k);
        for (; k < end; k++, x += MC_GROUP_ROWS) {
            MC_UNROLL
            for (int g = 0; g < groups; g++)
                column[g] = _mm512_load_ps(x + g * job->group_floats);
            MC_UNROLL
            for (int n = 0; n < MC_WEIGHT_ROWS; n++) {
                __m512 value = _mm512_set1_ps(job->w[n][k]);
                MC_UNROLL
                for (int g = 0; g < groups; g++)
                    sums[g][n] = _mm512_fmadd_ps(column[g], value, sums[g][n]);
            }
        }
    }
    MC_UNROLL
    for (int g = 0; g < groups; g++) {
        MC_UNROLL
        for (int n = 0; n < MC_WEIGHT_ROWS; n++)
            _mm512_storeu_ps(job->sums[first + g][n], sums[g][n]);
    }
}

static void outer_products(const mc_outer_job *job) {
    for (int64_t first = 0; first < job->groups; first += GROUPS_AT_ONCE) {
        int64_t left = job->groups - first;
        if (left == 1)
            multiply_groups(1, job, first);
        else if (left == 2)
            multiply_groups(2, job, first);
        else if (left == 3)
            multiply_groups(3, job, first);
        else
            multiply_groups(GROUPS_AT_ONCE, job, first);
    }
}

/* A single group has too few sums to hide the latency of adding to them. */
static void product(const mc_product *product) {
    mc_avx2_product_by(product->x_rows > MC_GROUP_ROWS ? outer_products : mc_avx2_outer_products,
                       product);
}

const mc_cpu_kernels mc_avx512_kernels = {
    .name = "avx512", MC_AVX2_MEMBERS, .product = product, .product_rows = MC_MOST_PRODUCT_ROWS};
