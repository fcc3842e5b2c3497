/* A .npy file that grows along a new first axis, and a .jsonl beside it with a line for each row.
 *
 * A row's data is written first, then its line, and last the header that counts it. So whenever the
 * process is killed, numpy.load finds only whole rows, and each of them has its line. */
#ifndef MC_CODEC_FILES_GROWING_NPY_STACK_H
#define MC_CODEC_FILES_GROWING_NPY_STACK_H

#include "codec/files/growing/growing_file.h"
#include "codec/value/value.h"

/* Zeroed, it has no files yet. */
typedef struct {
    mc_growing_file rows, lines;
    mc_tensor whole; /* without data */
} mc_npy_stack;

/* Fails if either file is there. `path` ends in .npy. */
mc_status mc_npy_stack_check_absent(const char *path, mc_error *err);

/* Opens the files that an earlier stack made, to go on after their last whole row. `stack` starts
 * zeroed, and stays so after a failure. */
mc_status mc_npy_stack_reopen(mc_npy_stack *stack, const char *path, mc_error *err);

/* Adds a tensor or a number, and a map or nil. The first row makes the files, as
 * mc_growing_file_create does, and later ones must have its dtype and shape. After a failure the
 * files are as they were, or absent. */
mc_status mc_npy_stack_add(mc_npy_stack *stack, const char *path, bool overwrite, mc_value x,
                           mc_value meta, mc_error *err);

void mc_npy_stack_suspend(mc_npy_stack *stack);
void mc_npy_stack_close(mc_npy_stack *stack);

#endif
