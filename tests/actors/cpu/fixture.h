/* The CPU back end with each set of kernels, and seeded inputs and guarded outputs for them. */
#ifndef MC_TESTS_ACTORS_CPU_FIXTURE_H
#define MC_TESTS_ACTORS_CPU_FIXTURE_H

#include "backend/backend.h"
#include "tests/support/test.h"

#define COUNT_OF(array) ((int64_t)(sizeof(array) / sizeof *(array)))
#define PICK(array) ((array)[random_in(&seed, 0, COUNT_OF(array) - 1)])

enum { PORTABLE, AVX2, BEST, BACKENDS };
extern mc_backend *backends[BACKENDS];
extern uint64_t seed;
extern const mc_dtype wide_dtypes[3], float8_dtypes[2];

/* For cmocka_run_group_tests. */
int open_backends(void **state);
int close_backends(void **state);

/* Lists a test once for each set of kernels. `backend_of` tells it which, or skips it. */
#define ON_ONE(test, kernels)                                                                      \
    { .name = #test ", " kernels, .test_func = (test), .initial_state = (kernels) }
#define ON_BOTH(test) ON_ONE(test, "portable"), ON_ONE(test, "avx2")
#define ON_ALL(test) ON_BOTH(test), ON_ONE(test, "avx512") /* which differs only in linear */
int backend_of(void **state);

void run(int backend, mc_job job);

/* Memory that lasts until `end_case`. An input has any alignment and ends its allocation. */
void *new_input(size_t size);
void *new_output(size_t size);

/* Checks the guard bytes around each output, and frees everything. */
void end_case(void);

/* Inputs: bell-shaped values; random bytes; and a mix that varies from one call to the next, with
 * extreme magnitudes, NaNs, infinities, subnormals and signed zeros. */
void *normal_values(mc_dtype dtype, int64_t count);
void *random_bytes(size_t size);
void *awkward_values(mc_dtype dtype, int64_t count);

double value_at(const void *data, mc_dtype dtype, int64_t index);

/* What a float8 operand's element stands for, before any rounding. */
double operand_at(const mc_operand *operand, int64_t row, int64_t col);

int64_t block_of(const mc_blocks *blocks, int64_t row, int64_t col);
mc_blocks random_blocks(int64_t rows, int64_t cols);

/* Bit for bit, except that outside float8 any NaN matches any other. */
void assert_same(const void *got, const void *want, mc_dtype dtype, int64_t count);

#endif
