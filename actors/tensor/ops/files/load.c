#include "actors/tensor/tensor_op.h"
#include "codec/files/confine.h"
#include "codec/files/model_index.h"
#include "codec/files/tensor_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    const char *path, *name;
    mc_split split;
    const char *out;
    const char *scales;
    int64_t block[2];
} arguments;

static const mc_param path_param = {
    .name = "path",
    .type = MC_ARG_TEXT,
    .help = "a .npy, .npz or safetensors file, or a model folder, in data_dir or read_dirs",
    .required = true};

static const mc_param scales_param = {
    .name = "scales",
    .type = MC_ARG_TEXT,
    .help = "the entry that holds a float8 tensor's multipliers, or none; by default, the one "
            "with a published name",
    .never_empty = true};

static const mc_param block_param = {
    .name = "block",
    .type = MC_ARG_BLOCK,
    .help =
        "[rows, columns] that share a scale; by default, what the file says or the shapes tell"};

static mc_status path_to_read(const mc_runtime *runtime, const char *path, char real[PATH_MAX],
                              mc_error *err) {
    mc_folders folders = {.data_dir = runtime->data_dir, .read_dirs = runtime->read_dirs};
    return mc_path_to_read(&folders, path, real, err);
}

/* Each file is confined anew: in a Hugging Face cache they are links. It is opened without
 * blocking, in case it is a pipe. */
static mc_status open_confined(const void *runtime, const char *path, int *fd, mc_error *err) {
    char real[PATH_MAX];
    MC_TRY(path_to_read(runtime, path, real, err));
    *fd = open(real, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (*fd < 0)
        return mc_fail(err, MC_DENIED, "cannot open '%.300s': %m", real);
    return MC_OK;
}

static mc_status find_shard(const char *folder, const mc_model_index *index, const char *name,
                            char path[PATH_MAX], mc_error *err) {
    if (!name)
        return mc_fail(err, MC_BAD_ARGUMENT, "a sharded model needs the argument 'name'");
    const char *shard;
    MC_TRY(mc_model_index_find(index, name, &shard, err));
    return mc_path_join(folder, shard, path, err);
}

/* The file of a model's folder that holds the tensor. */
static mc_status find_in_model(const mc_runtime *runtime, const char *folder, const char *name,
                               char path[PATH_MAX], mc_error *err) {
    char real[PATH_MAX];
    MC_TRY(mc_path_join(folder, MC_MODEL_FILE, path, err));
    mc_status status = path_to_read(runtime, path, real, err);
    if (status != MC_NOT_FOUND)
        return status;
    int fd;
    MC_TRY(mc_path_join(folder, MC_MODEL_INDEX, path, err));
    status = open_confined(runtime, path, &fd, err);
    if (status == MC_NOT_FOUND)
        return mc_fail(err, MC_NOT_FOUND,
                       "the folder '%.300s' has no " MC_MODEL_FILE " or " MC_MODEL_INDEX, folder);
    MC_TRY(status);
    mc_model_index index;
    status = mc_model_index_read(fd, &index, err);
    if (status == MC_OK)
        status = find_shard(folder, &index, name, path, err);
    else
        mc_error_prefix(err, MC_MODEL_INDEX);
    mc_model_index_close(&index);
    return status;
}

static mc_scales_choice scales_choice(const mc_call *call, const arguments *args) {
    bool none = args->scales && strcmp(args->scales, "none") == 0;
    return (mc_scales_choice){.name = none ? NULL : args->scales,
                              .none = none,
                              .block = mc_map_get(call->args, "block").kind ? args->block : NULL};
}

static mc_status read_piece(mc_call *call, const arguments *args, const mc_tensor_file *file,
                            mc_tensor *out, mc_error *err) {
    mc_piece piece;
    MC_TRY(mc_tensor_file_describe(file, args->name, out, err));
    size_t bytes = out->data.size;
    if (args->split.multiple) {
        MC_TRY(mc_own_piece(call, out, &args->split, &piece, err));
        bytes = bytes / (size_t)out->shape[piece.axis] * (size_t)piece.size;
    }
    MC_TRY(mc_reserve(call, bytes, err));
    return mc_tensor_file_read(file, args->name, args->split.multiple ? &piece : NULL, call->arena,
                               out, err);
}

static mc_status body(mc_call *call, const void *bound, mc_tensor *out, mc_error *err) {
    const arguments *args = bound;
    const char *path = args->path;
    char real[PATH_MAX], in_model[PATH_MAX];
    struct stat info;
    MC_TRY(path_to_read(call->runtime, path, real, err));
    if (stat(real, &info) == 0 && S_ISDIR(info.st_mode)) {
        MC_TRY(find_in_model(call->runtime, real, args->name, in_model, err));
        path = in_model;
    }
    int fd;
    mc_tensor_file *file;
    MC_TRY(open_confined(call->runtime, path, &fd, err));
    MC_TRY(mc_tensor_file_open(fd, args->path, &file, err));
    mc_tensor_file_choose_scales(file, scales_choice(call, args));
    mc_file_opener opener = {.open = open_confined, .context = call->runtime};
    mc_status status = mc_model_index_open_scales(file, path, args->name, opener, err);
    if (status == MC_OK)
        status = read_piece(call, args, file, out, err);
    mc_tensor_file_close(&file);
    return status;
}

static void sample(mc_sample_case *test) {
    mc_value path = mc_str(mc_sample_chance(test->sampler, 70) ? "x.safetensors" : "x.npy");
    mc_sample_give(test, "path", path);
    if (mc_sample_chance(test->sampler, 75))
        mc_sample_give(test, "name", mc_str("x"));
    mc_value saved = mc_sample_input(test->sampler);
    test->before = (mc_step){.op = "save", .args = mc_map(test->sampler->arena, 2)};
    mc_map_add(&test->before.args, "x", saved);
    mc_map_add(&test->before.args, "path", path);
    if (saved.kind && mc_sample_chance(test->sampler, 25))
        mc_sample_give(test, "split", mc_sample_axis(test->sampler, saved.tensor));
}

MC_TENSOR_OP(load, 600) = {
    .op = {.name = "load",
           .help = "Reads a tensor from a file; with split, only this worker's piece.",
           .params = {MC_SLOT(path, path_param), MC_SLOT(name, mc_param_name),
                      MC_SLOT(split, mc_param_split), MC_SLOT(out, mc_param_out),
                      MC_SLOT(scales, scales_param), MC_SLOT(block, block_param)},
           .args_size = sizeof(arguments),
           .row_rule = mc_rows_stay_apart},
    .body = body,
    .sample = sample,
    .no_dry_run = "the file is read or written on the host",
};
