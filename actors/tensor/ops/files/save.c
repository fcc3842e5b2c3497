#include "actors/tensor/tensor_op.h"
#include "codec/files/confine.h"
#include "codec/files/tensor_file.h"

#include <fcntl.h>
#include <stdio.h>

typedef struct {
    mc_value x;
    const char *path, *name;
} arguments;

static const mc_param path_param = {
    .name = "path",
    .type = MC_ARG_TEXT,
    .help = "a .npy or .safetensors file in data_dir; {rank} becomes the worker's mesh rank",
    .required = true};

static mc_status fill_in_rank(const mc_call *call, const char *pattern, char out[PATH_MAX],
                              mc_error *err) {
    if (!strstr(pattern, "{rank}") && mc_slice_count(call->slice) > 1)
        return mc_fail(err, MC_BAD_ARGUMENT,
                       "%d workers would write one file; put {rank} in the path",
                       mc_slice_count(call->slice));
    size_t length = strlen(pattern), used = 0;
    if (length >= PATH_MAX) /* no rank is longer than its placeholder */
        return mc_fail(err, MC_BAD_ARGUMENT, "the path '%.80s...' is too long", pattern);
    for (const char *mark = strstr(pattern, "{rank}"); mark; mark = strstr(pattern, "{rank}")) {
        used += (size_t)sprintf(out + used, "%.*s%d", (int)(mark - pattern), pattern,
                                call->runtime->rank);
        pattern = mark + strlen("{rank}");
    }
    memcpy(out + used, pattern, strlen(pattern) + 1);
    return MC_OK;
}

static mc_status handler(mc_call *call, const void *bound, mc_error *err) {
    const arguments *args = bound;
    char path[PATH_MAX], real[PATH_MAX];
    mc_value given = mc_map_get(call->args, "x");
    const char *name = args->name ? args->name : given.kind == MC_STR ? given.bytes : "x";
    MC_TRY(fill_in_rank(call, args->path, path, err));
    MC_TRY(mc_path_to_write(call->runtime->data_dir, path, real, err));
    MC_TRY(mc_tensor_file_check(real, &name, args->x.tensor, 1, err));
    MC_TRY(mc_to_host(call, args->x.tensor, err));
    /* Last, as they cannot be taken back: another rank may be about to write in them. */
    MC_TRY(mc_path_make_folders(real, err));
    MC_TRY(mc_tensor_file_write(AT_FDCWD, real, &name, args->x.tensor, 1, err));
    call->result = mc_map_with(call->arena, mc_nil(), "path", mc_str_copy(call->arena, path));
    return MC_OK;
}

static void sample(mc_sample_case *test) {
    mc_value path = mc_str(mc_sample_chance(test->sampler, 70) ? "x.safetensors" : "x.npy");
    mc_sample_give(test, "path", path);
    if (mc_sample_chance(test->sampler, 75))
        mc_sample_give(test, "name", mc_str("x"));
    test->after =
        (mc_step){.op = "load", .args = mc_map_with(test->sampler->arena, mc_nil(), "path", path)};
}

MC_TENSOR_OP(save, 610) = {
    .op =
        {.name = "save",
         .help = "Writes x to a file, whole or not at all, and returns {path}.",
         .params = {MC_SLOT(x, mc_param_x), MC_SLOT(path, path_param),
                    MC_SLOT(name, mc_param_name)},
         .args_size = sizeof(arguments),
         .why_no_row_rule =
             "it writes a file, and a batch that fails is run again; save in a request of its own"},
    .handler = handler,
    .sample = sample,
    .no_dry_run = "the file is read or written on the host",
};
