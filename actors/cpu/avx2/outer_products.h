/* The innermost loop of a product with more than eight rows of x. It is the one kernel that
 * arithmetic bounds, and not memory, so AVX-512 has its own. Both add in the same order. */
#ifndef MC_ACTORS_CPU_AVX2_OUTER_PRODUCTS_H
#define MC_ACTORS_CPU_AVX2_OUTER_PRODUCTS_H

#include "actors/cpu/avx2/avx2.h"

enum { MC_GROUP_ROWS = 16, MC_WEIGHT_ROWS = 6, MC_WEIGHT_DEPTH = 512 };

/* Small enough to stay in the first-level cache as x streams by, and padded so that its rows do not
 * share sets there. */
typedef float mc_weight_row[MC_WEIGHT_DEPTH + 16];

typedef float mc_group_sums[MC_WEIGHT_ROWS][MC_GROUP_ROWS];

/* sums[g][n][m] += x[g * group_floats + k * MC_GROUP_ROWS + m] * w[n][k], for each k in turn. */
typedef struct {
    const float *x; /* aligned to 64 bytes */
    int64_t groups, group_floats;
    mc_weight_row *w;
    int64_t depth;
    mc_group_sums *sums;
    /* What `w` was decoded from, so that the rows after those can be fetched meanwhile. */
    const void *stored;
    int64_t element_bytes, row_bytes;
} mc_outer_job;

typedef void mc_outer_products(const mc_outer_job *job);
mc_outer_products mc_avx2_outer_products;

/* The kernels' `product`, with this innermost loop. */
void mc_avx2_product_by(mc_outer_products *outer_products, const mc_product *product);

/* Fetches a cache line of each of the next rows, at column k. Gives the column where those end. */
MC_TEMPLATE int64_t mc_fetch_next_rows(const mc_outer_job *job, int64_t k) {
    MC_UNROLL
    for (int n = MC_WEIGHT_ROWS; n < 2 * MC_WEIGHT_ROWS; n++)
        mc_prefetch(job->stored, k * job->element_bytes + n * job->row_bytes);
    int64_t per_line = job->element_bytes == 1 ? 64 : job->element_bytes == 2 ? 32 : 16;
    return mc_least(k + per_line, job->depth);
}

#endif
