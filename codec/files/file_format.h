/* What the reader and the writer of tensor files share with the formats: npy.c, npz.c and
 * safetensors.c.
 *
 * A format only translates headers, and moves no tensor's data. To read, it fills in a file's
 * entries, and tensor_file.c fetches the bytes. To write, it lays the file out as runs of bytes,
 * and tensor_file_write.c puts them on disk. */
#ifndef MC_CODEC_FILES_FILE_FORMAT_H
#define MC_CODEC_FILES_FILE_FORMAT_H

#include "codec/files/tensor_file.h"
#include "codec/files/zip.h"

typedef struct {
    const char *name;
    mc_tensor tensor;            /* without data */
    int64_t offset;              /* of its data in the file, or in `member` */
    const mc_zip_member *member; /* of an .npz; otherwise NULL */
    bool big_endian, column_major;
    const int64_t *block; /* of its scales, if the file says */
    bool is_scales;
    const char *unreadable; /* why this one cannot be read, though the file's others can */
} mc_file_entry;

struct mc_tensor_file {
    mc_arena *arena; /* holds all of it */
    const char *path;
    int fd;
    mc_zip_reader *unzip; /* in place of `fd`, if this is a member of an .npz */
    int64_t size;
    mc_file_entry *entries; /* sorted by name */
    size_t entry_count;
    const char **names; /* of the entries that are not scales */
    size_t name_count;
    bool grows;        /* it is the .npy of an mc_npy_stack */
    bool has_tiled_mx; /* its metadata says that ComfyUI wrote MX scales */
    mc_scales_choice choice;
    mc_tensor_file *next_shard; /* where scales are looked for too */
};

/* Passes `status` on. After a failure it puts the path before the text. */
mc_status mc_file_prefix_error(mc_status status, const char *path, mc_error *err);

/* Reads exactly `size` bytes. */
mc_status mc_file_read_at(const mc_tensor_file *file, int64_t offset, void *to, size_t size,
                          mc_error *err);

/* The same into memory that the caller frees, terminated, after checking the file's size. */
mc_status mc_file_read_header(const mc_tensor_file *file, int64_t offset, size_t size, char **out,
                              mc_error *err);

/* Fails unless the file ends exactly at `end`. */
mc_status mc_file_check_end(const mc_tensor_file *file, int64_t end, mc_error *err);

/* NULL if there is none of that name. */
mc_file_entry *mc_file_find(const mc_tensor_file *file, const char *name);

/* Where a tensor's scales are; all zero if it has none. */
typedef struct {
    const mc_tensor_file *file;
    mc_file_entry *entry;
    mc_scaling scaling;
} mc_file_scales;

/* Finds the entry's scales, and describes it as a tensor that has them. */
mc_status mc_scales_pair(const mc_tensor_file *file, const mc_file_entry *entry, mc_tensor *tensor,
                         mc_file_scales *out, mc_error *err);

/* For an entry whose scales were not found: fails if it seems to have some all the same. */
mc_status mc_scales_check_absent(const mc_tensor_file *file, const mc_file_entry *entry,
                                 mc_error *err);

/* Whether `other` sounds like the scales of the tensor `name`, as every published name does. */
bool mc_scales_may_belong(const char *other, const char *name);

/* The name of the tensor that `name` means; NULL if it is here, and has its scales or needs none.
 */
const char *mc_file_lacking_scales(const mc_tensor_file *file, const char *name);

/* A file to be written: runs of bytes, which an arena or the caller's tensors hold. */
typedef struct {
    mc_bytes *runs;
    size_t count;
} mc_file_layout;

#define MC_NPY_MAGIC "\x93NUMPY"

/* Each format fills in a file's entries from its header, and lays out a new file. */
mc_status mc_npy_parse(mc_tensor_file *file, mc_error *err);
mc_status mc_npy_lay_out(mc_arena *arena, const mc_tensor *tensors, size_t count,
                         mc_file_layout *out, mc_error *err);

/* Room for eight 19-digit sizes; a multiple of 64, the alignment that NumPy gives the items. */
enum { MC_NPY_HEADER_BYTES = 256 };

/* Gives its size, which is padded to `least` if it would be less. */
size_t mc_npy_write_header(const mc_tensor *tensor, size_t least, char text[MC_NPY_HEADER_BYTES]);

mc_status mc_npz_parse(mc_tensor_file *file, mc_error *err);

/* A member as a file, which can only be read forwards. The caller destroys its `unzip`. */
mc_status mc_npz_open_member(const mc_tensor_file *archive, const mc_zip_member *member,
                             mc_tensor_file *out, mc_error *err);

mc_status mc_safetensors_parse(mc_tensor_file *file, mc_error *err);
mc_status mc_safetensors_lay_out(mc_arena *arena, const char *const *names,
                                 const mc_tensor *tensors, size_t count, mc_file_layout *out,
                                 mc_error *err);

#endif
