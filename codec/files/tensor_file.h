/* Tensors in .npy and safetensors files, and in .npz files, which are only read. */
#ifndef MC_CODEC_FILES_TENSOR_FILE_H
#define MC_CODEC_FILES_TENSOR_FILE_H

#include "codec/tensor/split_join.h"

typedef struct mc_tensor_file mc_tensor_file;

/* Reads and checks the header, whose bytes tell the format. Takes `fd`, on failure too. `path`
 * only names the file in errors. */
mc_status mc_tensor_file_open(int fd, const char *path, mc_tensor_file **out, mc_error *err);
void mc_tensor_file_close(mc_tensor_file **file);

/* Its tensors, not counting the scales of float8 ones. A .npy file holds one, named "". */
size_t mc_tensor_file_count(const mc_tensor_file *file);
const char *mc_tensor_file_name(const mc_tensor_file *file, size_t index);

/* A tensor's dtype, shape and scaling, without data. A NULL name means the file's only tensor.
 * An unknown name is MC_NOT_FOUND, with the names that there are. */
mc_status mc_tensor_file_describe(const mc_tensor_file *file, const char *name, mc_tensor *out,
                                  mc_error *err);

/* What a caller knows about a tensor's scales. All zero leaves it to the names and shapes. */
typedef struct {
    const char *name;     /* of their entry; multipliers, unless that is meshcast's NAME.scale */
    bool none;            /* the codes are read as they are */
    const int64_t *block; /* rows and columns */
} mc_scales_choice;

/* Holds for what is described and read from now on. The file borrows the pointers. */
void mc_tensor_file_choose_scales(mc_tensor_file *file, mc_scales_choice choice);

/* Reads a tensor into host memory that `arena` holds; given `piece`, only that piece's bytes. */
mc_status mc_tensor_file_read(const mc_tensor_file *file, const char *name, const mc_piece *piece,
                              mc_arena *arena, mc_tensor *out, mc_error *err);

/* Writes tensors from host memory to `path`, relative to the folder `dir_fd` or AT_FDCWD, in the
 * format that its ending names. The file appears whole or not at all. */
mc_status mc_tensor_file_write(int dir_fd, const char *path, const char *const *names,
                               const mc_tensor *tensors, size_t count, mc_error *err);

/* The same for any bytes, whatever the ending. */
mc_status mc_file_write_whole(int dir_fd, const char *path, mc_bytes bytes, mc_error *err);

/* Refuses what mc_tensor_file_write would for the ending, the names or the dtypes. It touches no
 * file, and reads no tensor's data. */
mc_status mc_tensor_file_check(const char *path, const char *const *names, const mc_tensor *tensors,
                               size_t count, mc_error *err);

/* For a safetensors file that is written piece by piece: its first bytes, and where each tensor's
 * data belongs. Needs only dtypes and shapes. */
mc_status mc_tensor_file_header(mc_arena *arena, const char *const *names, const mc_tensor *tensors,
                                size_t count, mc_bytes *header, int64_t *offsets, mc_error *err);

/* Writes exactly these bytes. */
mc_status mc_file_write_at(int fd, int64_t offset, mc_bytes bytes, mc_error *err);

/* Fails with "cannot ACTION: " and the text of errno. */
mc_status mc_fail_system(const char *action, mc_error *err);

#endif
