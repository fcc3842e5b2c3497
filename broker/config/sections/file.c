/* The path of a pipeline's output that is a file. */
#include "broker/config/path_template.h"
#include "broker/config/sections/sections.h"
#include "broker/config/variables.h"

static mc_status read_kind(mc_loader *in, const char *path, mc_file_kind *out) {
    const char *ending = strrchr(path, '.');
    if (ending && strcmp(ending, ".npy") == 0)
        *out = MC_FILE_NPY;
    else if (ending && strcmp(ending, ".mcrec") == 0)
        *out = MC_FILE_RECORDING;
    else
        return mc_config_fault(in, "the name must end in .npy or .mcrec");
    return MC_OK;
}

static mc_status make_relative(mc_loader *in, const char **path) {
    const char *data_dir = in->config->data_dir;
    size_t size = strlen(data_dir);
    if (strncmp(*path, data_dir, size) == 0 && (*path)[size] == '/')
        *path += size + strspn(*path + size, "/");
    if (**path == '/' || strncmp(*path, "~/", 2) == 0)
        return mc_config_fault(in, "it must lie in data_dir; give a path that is relative to that");
    return MC_OK;
}

static bool writes(const mc_output_config *output, const char *path) {
    return output && output->file.path && strcmp(output->file.path, path) == 0;
}

static mc_status refuse_second_writer(mc_loader *in, const char *path) {
    for (size_t i = 0; i < in->config->pipeline_count; i++) {
        const mc_pipeline_config *pipeline = &in->config->pipelines[i];
        bool is_taken = writes(pipeline->errors, path);
        for (size_t at = 0; pipeline->to && at < pipeline->to_count; at++)
            is_taken |= writes(&pipeline->to[at], path);
        if (is_taken)
            return mc_config_fault(in, "an output of pipeline %s writes it already",
                                   pipeline->name);
    }
    return MC_OK;
}

static mc_status read_path(mc_loader *in, const mc_yaml *node, void *section) {
    mc_file_config *file = section;
    const char *text, *path;
    MC_TRY(mc_config_text(in, node, "file", &text));
    MC_TRY(mc_config_refuse_unless(in, node, in->config->data_dir != NULL, "a data_dir"));
    MC_TRY(mc_config_expand(in, text, &path));
    if (make_relative(in, &path) || read_kind(in, path, &file->kind) ||
        mc_path_template_check(path, in->err) || refuse_second_writer(in, path)) {
        mc_error_prefix(in->err, "file '%.100s'", text);
        return in->err->code;
    }
    file->path = path;
    return MC_OK;
}

static mc_status check_append(mc_loader *in, const mc_yaml *node, void *section) {
    (void)node;
    const mc_file_config *file = section;
    if (file->append && file->overwrite)
        return mc_config_fault(in, "give append or overwrite, not both");
    return MC_OK;
}

const mc_config_key mc_file_keys[] = {
    {.name = "file",
     .read = read_path,
     .required = true,
     .takes = "a path in `data_dir`",
     .help = "in place of `socket`: a `.npy` that [grows](outputs.md#files), or a `.mcrec` "
             "recording in any `format`. `{NAME}` takes a value from `meta`"},
    {.name = "overwrite",
     .is_live = true,
     MC_BOOL_FIELD(mc_file_config, overwrite),
     .default_text = "false",
     .help = "replaces a file that was there before"},
    {.name = "append",
     .is_live = true,
     MC_BOOL_FIELD(mc_file_config, append),
     .read = check_append,
     .default_text = "false",
     .help = "adds to a file that was there before, after its last whole message"},
    {0}};
