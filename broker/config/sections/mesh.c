/* The config's `meshes`. */
#include "broker/config/sections/sections.h"
#include "broker/config/variables.h"
#include "codec/base/text.h"

#include <unistd.h>

#define DIGITS "0123456789"

typedef struct {
    char text[MC_MESH_DIMS * (MC_LABEL_BYTES + 16)];
} shape_text;

/* Spells a count, or a map of labels to sizes, as mc_shape_parse reads it. */
static mc_status spell_shape(mc_loader *in, const mc_yaml *node, shape_text *out) {
    if (node->text)
        snprintf(out->text, sizeof out->text, "gpu=%.20s", node->text);
    for (const mc_yaml *item = node->first; item; item = item->next) {
        char dimension[sizeof out->text];
        int64_t size;
        MC_TRY(mc_config_int(in, item, item->key, 1, MC_MAX_WORKERS, &size));
        snprintf(dimension, sizeof dimension, "%s=%d", item->key, (int)size);
        mc_text_list(out->text, sizeof out->text, dimension);
    }
    return MC_OK;
}

static mc_status read_shape(mc_loader *in, const mc_yaml *node, void *section) {
    mc_mesh_config *mesh = section;
    mc_value value = mc_config_at(in, node);
    bool is_map = value.kind == MC_MAP && value.size > 0;
    if (!node || !(is_map || value.kind == MC_INT || value.kind == MC_STR))
        return mc_config_fault(in, "mesh '%s' needs a shape such as gpu=4 or host=2,gpu=4",
                               mesh->name);
    shape_text spelled = {.text = ""};
    if (is_map || value.kind == MC_INT || mc_text_consists_of(node->text, DIGITS))
        MC_TRY(spell_shape(in, node, &spelled));
    MC_TRY(mc_shape_parse(*spelled.text ? spelled.text : node->text, &mesh->shape, in->err));
    if (mc_slice_count(&mesh->shape) > in->config->limits.workers)
        return mc_config_fault(in, "mesh '%s' has %d workers; limits.workers is %lld", mesh->name,
                               mc_slice_count(&mesh->shape), (long long)in->config->limits.workers);
    return MC_OK;
}

/* As a map, the order of its keys counts. */
static bool same_shape(const void *a, const void *b) {
    const mc_mesh_config *one = a, *other = b;
    return strcmp(mc_slice_text(&one->shape).text, mc_slice_text(&other->shape).text) == 0;
}

static mc_status read_device(mc_loader *in, const char *text, const void *context,
                             const char **out) {
    const mc_mesh_config *mesh = context;
    mc_device_index device;
    char gpu[16];
    if (mc_text_consists_of(text, DIGITS)) {
        snprintf(gpu, sizeof gpu, "cuda:%.8s", text);
        text = mc_str_copy(in->arena, gpu).bytes;
        MC_TRY(mc_arena_check(in->arena, in->err));
    }
    *out = text;
    if (strcmp(text, "auto") != 0 && !mc_device_parse(text, &device))
        return mc_config_fault(
            in, "unknown device '%.40s' (known: auto, cpu, cuda:N, or a list of them)", text);
    bool is_here = mesh->launch != MC_LAUNCH_EXTERNAL;
    return is_here && in->checks.device ? in->checks.device(in->checks.context, text, in->err)
                                        : MC_OK;
}

static mc_status read_devices(mc_loader *in, const mc_yaml *node, void *section) {
    mc_mesh_config *mesh = section;
    if (mc_config_at(in, node).kind == MC_STR && strchr(node->text, ','))
        return mc_config_fault(in, "a list of devices needs brackets: write [%.80s]", node->text);
    if (node->text && mc_text_consists_of(node->text, DIGITS))
        return mc_config_fault(in,
                               "devices: %.8s could be a count or one GPU; write [%.8s] for that "
                               "GPU, or give the count as the shape",
                               node->text, node->text);
    return mc_config_texts(in, node, read_device, mesh, &mesh->devices, &mesh->device_count);
}

static mc_status check_launch(mc_loader *in, const mc_yaml *node, void *section) {
    (void)node;
    const mc_mesh_config *mesh = section;
    if (mesh->launch == MC_LAUNCH_EXTERNAL && !in->config->workers_listen)
        return mc_config_fault(
            in, "launch: external needs workers_listen, the endpoint that workers join");
    return MC_OK;
}

static mc_status read_plugin(mc_loader *in, const char *text, const void *context,
                             const char **out) {
    const mc_mesh_config *mesh = context;
    if (mesh->command || mesh->launch == MC_LAUNCH_EXTERNAL)
        return mc_config_fault(in, "plugins are for the workers that meshcast itself runs; give "
                                   "an external one `meshcast worker --plugin FILE`");
    MC_TRY(mc_config_path(in, text, out));
    if (access(*out, R_OK) != 0)
        return mc_config_fault(in, "cannot read the plugin %s: %m", *out);
    return in->checks.plugins ? in->checks.plugins(in->checks.context, mesh->plugins,
                                                   mesh->plugin_count + 1, in->err)
                              : MC_OK;
}

static mc_status read_plugins(mc_loader *in, const mc_yaml *node, void *section) {
    mc_mesh_config *mesh = section;
    return mc_config_texts(in, node, read_plugin, mesh, &mesh->plugins, &mesh->plugin_count);
}

static mc_status read_default_command(mc_loader *in, const mc_yaml *absent, void *section) {
    (void)absent;
    const mc_mesh_config *mesh = section;
    const char *text = in->checks.default_command;
    const mc_yaml *map = mc_config_find(mc_config_find(in->root, "meshes"), mesh->name);
    if (!text || mesh->launch != MC_LAUNCH_PROCESS || mc_config_find(map, "plugins"))
        return MC_OK;
    mc_yaml node = {.value = mc_str(text),
                    .text = text,
                    .line = in->line,
                    .key = "command",
                    .key_line = in->line};
    return mc_config_command(in, &node, section);
}

/* PyTorch's store ignores MASTER_ADDR when it binds, and takes every interface. */
static mc_status check_torch_distributed(mc_loader *in, const mc_yaml *node, void *section) {
    mc_mesh_config *mesh = section;
    if (!mesh->torch_distributed)
        return MC_OK;
    MC_TRY(mc_config_refuse_unless(in, node, mesh->launch == MC_LAUNCH_PROCESS,
                                   "launch: process; under torchrun, give restart: together"));
    if (!in->config->insecure)
        return mc_config_fault(
            in, "torch_distributed needs insecure: true, as PyTorch's store listens on every "
                "interface and authenticates nobody");
    mesh->restart = MC_RESTART_TOGETHER;
    return MC_OK;
}

static mc_status check_restart(mc_loader *in, const mc_yaml *node, void *section) {
    (void)node;
    const mc_mesh_config *mesh = section;
    if (mesh->torch_distributed && mesh->restart == MC_RESTART_ALONE)
        return mc_config_fault(in, "torch_distributed implies restart: together");
    return MC_OK;
}

static mc_status check_min_workers(mc_loader *in, const mc_yaml *node, void *section) {
    (void)node;
    const mc_mesh_config *mesh = section;
    if (mesh->min_workers > mc_slice_count(&mesh->shape))
        return mc_config_fault(in, "min_workers is %lld, and mesh '%s' has %d workers",
                               (long long)mesh->min_workers, mesh->name,
                               mc_slice_count(&mesh->shape));
    return MC_OK;
}

static const char *const restart_names[] = {
    [MC_RESTART_ALONE] = "alone", [MC_RESTART_TOGETHER] = "together", NULL};
static const char *const launch_names[] = {[MC_LAUNCH_PROCESS] = "process",
                                           [MC_LAUNCH_THREAD] = "thread",
                                           [MC_LAUNCH_EXTERNAL] = "external",
                                           NULL};
static const char *const queue_names[] = {
    [MC_QUEUE_ORDERED] = "ordered", [MC_QUEUE_FAIR] = "fair", NULL};
static const char *const matmul_names[] = {"cublaslt", "wgmma", NULL};

const mc_config_key mc_mesh_keys[] = {
    {.name = "shape",
     .same = same_shape,
     .is_live = true,
     .read = read_shape,
     .required = true,
     .takes = "text, a map or a count",
     .help = "labelled dimensions, such as `host=2,gpu=4` or `{host: 2, gpu: 4}`; `4` is `gpu=4`. "
             "Ranks are row-major"},
    {.name = "devices",
     .read = read_devices,
     .default_text = "auto",
     .after = "launch",
     .takes = "`auto`, `cpu`, `cuda:N`, or a list",
     .help = "`auto` is the GPUs if there are any, else the CPU. Ranks take a list's in turn, and "
             "`[0, 1]` is `[cuda:0, cuda:1]`"},
    {.name = "launch",
     MC_ENUM_FIELD(mc_mesh_config, launch),
     .choices = launch_names,
     .read = check_launch,
     .default_text = "process",
     .help = "how workers start. `thread` has no crash isolation, and `external` needs "
             "`workers_listen`"},
    {.name = "queue",
     .is_live = true,
     MC_ENUM_FIELD(mc_mesh_config, queue),
     .choices = queue_names,
     .default_text = "ordered",
     .help = "`fair` takes clients [in turn](scheduling.md#order) for fixed selections too, and "
             "keeps only each client's own order"},
    {.name = "start_timeout_ms",
     .is_live = true,
     MC_INT_FIELD(mc_mesh_config, start_timeout_ms),
     .max = INT32_MAX,
     .default_text = "0",
     .help = "a launched worker that is not up this long after its launch is killed and started "
             "again; 0 is no limit"},
    {.name = "min_workers",
     MC_INT_FIELD(mc_mesh_config, min_workers),
     .min = 1,
     .max = MC_MAX_WORKERS,
     .read = check_min_workers,
     .is_live = true,
     .default_note = "all",
     .help = "how many workers must be up for `ready` and `/health`"},
    {.name = "torch_distributed",
     MC_BOOL_FIELD(mc_mesh_config, torch_distributed),
     .read = check_torch_distributed,
     .default_text = "false",
     .help = "sets the variables that [torch.distributed](running.md#ranks-that-work-together) "
             "reads, and implies `restart: together`. Needs `insecure: true`"},
    {.name = "restart",
     MC_ENUM_FIELD(mc_mesh_config, restart),
     .choices = restart_names,
     .read = check_restart,
     .default_note = "`alone`",
     .help = "`together`: when one rank is lost, [all start "
             "anew](running.md#ranks-that-work-together)"},
    {.name = "drain_first",
     MC_BOOL_FIELD(mc_mesh_config, drain_first),
     .is_live = true,
     .default_text = "false",
     .help = "a [rolling restart](running.md#rolling-restart) stops each worker before it starts "
             "the new one, for a device that cannot hold both"},
    {.name = "memory_bytes",
     MC_SIZE_FIELD(mc_mesh_config, memory_bytes),
     .default_text = "0",
     .help = "each worker's limit on tensors; 0 is no limit"},
    {.name = "plugins",
     .read = read_plugins,
     .after = "command",
     .takes = "a path, or a list",
     .help = "[shared libraries](plugins.md) that each worker loads"},
    {.name = "env",
     .read = mc_config_env,
     .takes = "a map",
     .help = "[variables](config.md#commands-and-their-environment) for its workers, on top of the "
             "broker's own. Needs `launch: process`"},
    {.name = "command",
     .read = mc_config_command,
     .if_absent = read_default_command,
     .takes = "a list of words, or one text",
     .help = "a [worker in any language](workers.md), run in the config's folder in place of "
             "`meshcast worker`. No shell reads it"},
    {.name = "matmul",
     MC_TEXT_FIELD(mc_mesh_config, matmul),
     .choices = matmul_names,
     .default_note = "`cublaslt`",
     .help = "`wgmma` gives block-scaled FP8 `linear` on sm_90 to [meshcast's own "
             "kernel](gpus.md#the-fp8-matmul), which has not run on a GPU"},
    {.name = "init",
     .read = mc_config_init_steps,
     .takes = "a list of [steps](#a-step-of-init-or-of-a-program)",
     .help = "what runs at each start of a worker, with whole-mesh coordinates. No collectives"},
    {0}};

static mc_status read_mesh(mc_loader *in, const mc_yaml *node, mc_mesh_config *mesh) {
    MC_TRY(mc_config_check_name(in, node, "mesh"));
    mesh->root = in->config;
    mesh->source = node;
    mesh->name = node->key;
    if (node->value.kind == MC_STR)
        return mc_config_fault(
            in, "a mesh must be a map under its name, as in meshes: {main: {shape: gpu=4}}");
    const mc_yaml *map = node->value.kind == MC_NIL ? NULL : node;
    return mc_config_read_section(in, map, "a mesh", mc_mesh_keys, mesh);
}

mc_status mc_config_meshes(mc_loader *in, const mc_yaml *node, void *section) {
    mc_config *config = section;
    in->line = 1;
    if (mc_config_at(in, node).kind != MC_MAP || node->value.size == 0)
        return mc_config_fault(
            in, "meshes must name at least one mesh, as in meshes: {main: {shape: gpu=4}}");
    config->meshes = mc_arena_alloc(in->arena, node->value.size, sizeof *config->meshes);
    if (!config->meshes)
        return mc_fail_memory(in->err);
    for (const mc_yaml *item = node->first; item; item = item->next)
        MC_TRY(read_mesh(in, item, &config->meshes[config->mesh_count++]));
    return mc_config_check_programs(in);
}
