#include "broker/config.h"

#include "broker/config_path.h"
#include "broker/endpoint.h"
#include "broker/yaml.h"
#include "codec/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { MAX_FILE_BYTES = 1 << 20, MAX_NAME = 64, MAX_ENDPOINTS = 64 };
#define GIB (INT64_C(1) << 30)

typedef struct {
    mc_config *config;
    mc_arena *arena;
    const char *folder;
    mc_config_checks checks;
    int line; /* of what is being read, and so of a fault */
    mc_error *err;
} loader;

#define fault(in, ...) mc_fail((in)->err, MC_BAD_ARGUMENT, __VA_ARGS__)

/* ---- Nodes. A key that is absent, or has no value, gives a NULL node. ---- */

/* The node's value, having made its line the one that a fault names. */
static mc_value at(loader *in, const mc_yaml *node) {
    if (!node)
        return mc_nil();
    in->line = node->text ? node->line : node->key_line;
    return node->value;
}

static mc_status fail_key(loader *in, const mc_yaml *item, const char *name,
                          const char *const *keys, size_t count) {
    in->line = item->key_line;
    if (strcmp(item->key, "plugins") == 0 || strcmp(item->key, "command") == 0 ||
        strcmp(item->key, "pipelines") == 0)
        return fault(in, "'%s' is not supported by this version of meshcast", item->key);
    if (item->value.kind == MC_NIL && strchr(item->key, '='))
        return fault(in, "unknown key '%.80s' in %s; inside {...}, quote text that has a comma",
                     item->key, name);
    char known[256] = "";
    for (size_t i = 0; i < count; i++)
        mc_text_list(known, sizeof known, keys[i]);
    return fault(in, "unknown key '%.80s' in %s (known: %s)", item->key, name, known);
}

/* Sorts a map's values into `out` by the position of their key in `keys`. */
static mc_status pick(loader *in, const mc_yaml *map, const char *name, const char *const *keys,
                      size_t count, const mc_yaml **out) {
    for (size_t i = 0; i < count; i++)
        out[i] = NULL;
    if (!map)
        return MC_OK;
    MC_TRY(mc_as_kind(at(in, map), name, MC_MAP, in->err));
    for (const mc_yaml *item = map->first; item; item = item->next) {
        size_t i = 0;
        while (i < count && strcmp(item->key, keys[i]) != 0)
            i++;
        if (i == count)
            return fail_key(in, item, name, keys, count);
        out[i] = item->value.kind == MC_NIL ? NULL : item;
    }
    return MC_OK;
}

typedef mc_status text_reader(loader *in, const char *text, const void *context, const char **out);

/* Reads one text, or a list of at least one, through `read`. */
static mc_status read_texts(loader *in, const mc_yaml *node, const char *name, text_reader *read,
                            const void *context, const char ***out, size_t *count) {
    bool is_list = at(in, node).kind == MC_LIST;
    size_t size = is_list ? node->value.size : 1;
    if (size == 0)
        return fault(in, "%s is an empty list", name);
    *out = mc_arena_alloc(in->arena, size, sizeof **out);
    if (!*out)
        return mc_fail_memory(in->err);
    *count = 0;
    for (const mc_yaml *item = is_list ? node->first : node; *count < size; item = item->next) {
        const char *text;
        MC_TRY(mc_as_text(at(in, item), name, &text, in->err));
        MC_TRY(read(in, text, context, &(*out)[*count]));
        ++*count;
    }
    return MC_OK;
}

/* ---- Sizes and limits ---- */

static mc_status parse_size(loader *in, const char *text, const char *name, mc_value *out) {
    static const struct {
        const char *name;
        double bytes;
    } units[] = {{"", 1},      {"B", 1},        {"kB", 1e3},     {"MB", 1e6},     {"GB", 1e9},
                 {"TB", 1e12}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}};
    char *unit;
    double number = strtod(text, &unit);
    bool is_decimal = unit > text && unit == text + strspn(text, "0123456789.");
    unit += strspn(unit, " ");
    for (size_t i = 0; is_decimal && i < MC_COUNT(units); i++) {
        double bytes = number * units[i].bytes;
        if (strcasecmp(unit, units[i].name) == 0) {
            *out = bytes < 0x1p62 ? mc_int((int64_t)(bytes + 0.5)) : mc_real(bytes);
            return MC_OK;
        }
    }
    return fault(in,
                 "%s must be a size such as 2GiB, 512MB or 65536, not '%.40s' (units: B, kB, MB, "
                 "GB, TB, KiB, MiB, GiB, TiB)",
                 name, text);
}

static mc_status read_size(loader *in, const mc_yaml *node, int64_t min, int64_t *out) {
    if (!node)
        return MC_OK;
    mc_value value = at(in, node);
    if (value.kind == MC_STR)
        MC_TRY(parse_size(in, node->text, node->key, &value));
    return mc_as_int(value, node->key, min, INT64_MAX, out, in->err);
}

static mc_status read_limits(loader *in, const mc_yaml *node) {
    enum { MESSAGE, QUEUE, TIMEOUT, KEYS };
    static const char *const keys[] = {"message_bytes", "queue_bytes", "timeout_ms"};
    const mc_yaml *got[KEYS];
    mc_limits *limits = &in->config->limits;
    *limits = (mc_limits){.message_bytes = 2 * GIB, .queue_bytes = 4 * GIB, .timeout_ms = 60000};
    MC_TRY(pick(in, node, "limits", keys, KEYS, got));
    if (got[TIMEOUT])
        MC_TRY(mc_as_int(at(in, got[TIMEOUT]), keys[TIMEOUT], 1, INT32_MAX, &limits->timeout_ms,
                         in->err));
    MC_TRY(read_size(in, got[QUEUE], 1, &limits->queue_bytes));
    if (limits->message_bytes > limits->queue_bytes)
        limits->message_bytes = limits->queue_bytes;
    MC_TRY(read_size(in, got[MESSAGE], 1, &limits->message_bytes));
    if (limits->message_bytes > UINT32_MAX)
        return fault(in, "message_bytes must be below 4GiB, the most that msgpack can describe");
    if (limits->message_bytes > limits->queue_bytes)
        return fault(in,
                     "message_bytes (%" PRId64 ") is above queue_bytes (%" PRId64
                     "), so such a message could never be admitted",
                     limits->message_bytes, limits->queue_bytes);
    return MC_OK;
}

/* ---- Endpoints and folders ---- */

static mc_status read_endpoint(loader *in, const char *text, const void *unused, const char **out) {
    (void)unused;
    const mc_config *config = in->config;
    if (config->listen_count == MAX_ENDPOINTS)
        return fault(in, "there are more than %d endpoints", MAX_ENDPOINTS);
    MC_TRY(mc_endpoint_to_bind(in->arena, text, in->folder, config->insecure, out, in->err));
    for (size_t i = 0; i < config->listen_count; i++)
        if (mc_endpoints_clash(*out, config->listen[i]))
            return fault(in, "endpoint '%.160s' is used twice: listen has %s", text,
                         config->listen[i]);
    return MC_OK;
}

static mc_status read_endpoints(loader *in, const mc_yaml *listen, const mc_yaml *workers) {
    mc_config *config = in->config;
    const mc_yaml usual = {.value = mc_str(MC_DEFAULT_ENDPOINT)};
    MC_TRY(read_texts(in, listen ? listen : &usual, "listen", read_endpoint, NULL, &config->listen,
                      &config->listen_count));
    if (!workers)
        return MC_OK;
    const char *text;
    MC_TRY(mc_as_text(at(in, workers), workers->key, &text, in->err));
    if (strstr(text, "inproc://") == text)
        return fault(in, "workers_listen is for other processes, which cannot reach inproc");
    return read_endpoint(in, text, NULL, &config->workers_listen);
}

static mc_status read_folder(loader *in, const mc_yaml *node, const char *name, const char **out) {
    mc_value value = at(in, node);
    if (value.kind == MC_NIL)
        return fault(in, "%s holds a null; for the home folder, write \"~\" in quotes", name);
    if (!node->text)
        return fault(in, "%s must be a path, not %s", name, mc_value_kind_name(value));
    MC_TRY(mc_path_resolve(in->arena, in->folder, node->text, out, in->err));
    struct stat info;
    if (stat(*out, &info) == 0 ? !S_ISDIR(info.st_mode) : errno == ENOTDIR)
        return fault(in, "%s: %s is not a folder", name, *out);
    return MC_OK;
}

static mc_status read_folders(loader *in, const mc_yaml *node) {
    bool is_list = node->value.kind == MC_LIST;
    size_t count = is_list ? node->value.size : 1;
    const mc_yaml *item = is_list ? node->first : node;
    in->config->read_dirs = mc_list(in->arena, count);
    for (size_t i = 0; i < count; i++, item = item->next) {
        const char *path;
        MC_TRY(read_folder(in, item, node->key, &path));
        mc_list_add(&in->config->read_dirs, mc_str(path));
    }
    return MC_OK;
}

/* ---- Steps ---- */

static mc_status read_step(loader *in, const mc_yaml *node, mc_value *out) {
    enum { ACTOR, OP, ARGS, KEYS };
    static const char *const keys[] = {"actor", "op", "args"};
    const mc_yaml *got[KEYS];
    const char *actor = "tensor", *op;
    MC_TRY(pick(in, node, "a step", keys, KEYS, got));
    MC_TRY(mc_as_text(at(in, got[OP]), "op", &op, in->err));
    if (got[ACTOR])
        MC_TRY(mc_as_text(at(in, got[ACTOR]), "actor", &actor, in->err));
    if (got[ARGS])
        MC_TRY(mc_as_kind(at(in, got[ARGS]), "args", MC_MAP, in->err));
    *out = mc_map(in->arena, KEYS);
    mc_map_add(out, "actor", mc_str(actor));
    mc_map_add(out, "op", mc_str(op));
    mc_map_add(out, "args", got[ARGS] ? got[ARGS]->value : mc_map(in->arena, 0));
    return MC_OK;
}

static mc_status read_steps(loader *in, const mc_yaml *node, mc_value *out) {
    if (at(in, node).kind != MC_LIST)
        return fault(in, "%.80s must be a list of steps, not %s", node->key,
                     mc_value_kind_name(node->value));
    *out = mc_list(in->arena, node->value.size);
    for (const mc_yaml *item = node->first; item; item = item->next) {
        mc_value step;
        MC_TRY(read_step(in, item, &step));
        mc_list_add(out, step);
    }
    return mc_arena_check(in->arena, in->err);
}

static mc_status check_steps(loader *in, const mc_yaml *node, mc_value steps, bool in_init) {
    const mc_yaml *item = node->first;
    for (uint32_t i = 0; in->checks.step && i < steps.size; i++, item = item->next) {
        in->line = item->line;
        MC_TRY(in->checks.step(steps.items[i], in_init, in->config->programs, in->err));
    }
    return MC_OK;
}

static mc_status check_name(loader *in, const mc_yaml *node, const char *noun) {
    size_t size =
        strspn(node->key, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.");
    in->line = node->key_line;
    if (size == 0 || size > MAX_NAME || node->key[size])
        return fault(in, "a %s's name is 1 to %d of A-Z, a-z, 0-9, '_', '-' and '.', not '%.80s'",
                     noun, MAX_NAME, node->key);
    return MC_OK;
}

/* All are read before any is checked, as a step may name a later program. */
static mc_status read_programs(loader *in, const mc_yaml *node) {
    mc_value *programs = &in->config->programs;
    MC_TRY(mc_as_kind(at(in, node), "programs", MC_MAP, in->err));
    *programs = mc_map(in->arena, node->value.size);
    for (const mc_yaml *item = node->first; item; item = item->next) {
        mc_value steps;
        MC_TRY(check_name(in, item, "program"));
        MC_TRY(read_steps(in, item, &steps));
        if (steps.size == 0)
            return fault(in, "program '%s' has no steps", item->key);
        mc_map_add(programs, item->key, steps);
    }
    for (const mc_yaml *item = node->first; item; item = item->next)
        MC_TRY(check_steps(in, item, mc_map_get(*programs, item->key), false));
    return MC_OK;
}

/* ---- Meshes ---- */

static mc_status read_device(loader *in, const char *text, const void *context, const char **out) {
    const mc_mesh_config *mesh = context;
    mc_device_index device;
    *out = text;
    if (strcmp(text, "auto") != 0 && !mc_device_parse(text, &device))
        return fault(in, "unknown device '%.40s' (known: auto, cpu, cuda:N, or a list of them)",
                     text);
    bool is_here = mesh->launch != MC_LAUNCH_EXTERNAL;
    return is_here && in->checks.device ? in->checks.device(text, in->err) : MC_OK;
}

static mc_status read_launch(loader *in, const mc_yaml *node, mc_launch *out) {
    static const char *const choices[] = {[MC_LAUNCH_PROCESS] = "process",
                                          [MC_LAUNCH_THREAD] = "thread",
                                          [MC_LAUNCH_EXTERNAL] = "external",
                                          NULL};
    int choice;
    MC_TRY(mc_as_choice(at(in, node), "launch", choices, &choice, in->err));
    *out = (mc_launch)choice;
    if (*out == MC_LAUNCH_EXTERNAL && !in->config->workers_listen)
        return fault(in, "launch: external needs workers_listen, the endpoint that workers join");
    return MC_OK;
}

static mc_status read_mesh(loader *in, const mc_yaml *node, mc_mesh_config *mesh) {
    enum { SHAPE, DEVICES, LAUNCH, MEMORY, INIT, KEYS };
    static const char *const keys[] = {"shape", "devices", "launch", "memory_bytes", "init"};
    const mc_yaml *got[KEYS], automatic = {.value = mc_str("auto")};
    MC_TRY(check_name(in, node, "mesh"));
    mesh->name = node->key;
    MC_TRY(pick(in, node->value.kind == MC_NIL ? NULL : node, "a mesh", keys, KEYS, got));
    if (at(in, got[SHAPE]).kind != MC_STR)
        return fault(in, "mesh '%s' needs a shape such as gpu=4 or host=2,gpu=4", mesh->name);
    MC_TRY(mc_shape_parse(got[SHAPE]->text, &mesh->shape, in->err));
    if (got[LAUNCH])
        MC_TRY(read_launch(in, got[LAUNCH], &mesh->launch));
    MC_TRY(read_texts(in, got[DEVICES] ? got[DEVICES] : &automatic, "devices", read_device, mesh,
                      &mesh->devices, &mesh->device_count));
    MC_TRY(read_size(in, got[MEMORY], 0, &mesh->memory_bytes));
    if (!got[INIT])
        return MC_OK;
    MC_TRY(read_steps(in, got[INIT], &mesh->init));
    return check_steps(in, got[INIT], mesh->init, true);
}

static mc_status read_meshes(loader *in, const mc_yaml *node) {
    mc_config *config = in->config;
    in->line = 1;
    if (at(in, node).kind != MC_MAP || node->value.size == 0)
        return fault(in,
                     "meshes must name at least one mesh, as in meshes: {main: {shape: gpu=4}}");
    config->meshes = mc_arena_alloc(in->arena, node->value.size, sizeof *config->meshes);
    if (!config->meshes)
        return mc_fail_memory(in->err);
    for (const mc_yaml *item = node->first; item; item = item->next)
        MC_TRY(read_mesh(in, item, &config->meshes[config->mesh_count++]));
    return MC_OK;
}

/* ---- The file ---- */

static mc_status read_root(loader *in, const mc_yaml *root) {
    enum { LISTEN, WORKERS, INSECURE, DATA_DIR, READ_DIRS, LIMITS, PROGRAMS, MESHES, KEYS };
    static const char *const keys[] = {"listen",    "workers_listen", "insecure", "data_dir",
                                       "read_dirs", "limits",         "programs", "meshes"};
    const mc_yaml *got[KEYS];
    MC_TRY(pick(in, root->value.kind == MC_NIL ? NULL : root, "the config", keys, KEYS, got));
    /* YAML reads a bare ~ as null, which would drop the folder without a word. */
    for (const mc_yaml *item = root->first; item; item = item->next)
        if (item->text && *item->text == '~' && item->value.kind == MC_NIL &&
            strstr(item->key, "_dir"))
            got[strcmp(item->key, keys[DATA_DIR]) == 0 ? DATA_DIR : READ_DIRS] = item;
    if (got[INSECURE])
        MC_TRY(mc_as_bool(at(in, got[INSECURE]), "insecure", &in->config->insecure, in->err));
    MC_TRY(read_endpoints(in, got[LISTEN], got[WORKERS]));
    if (got[DATA_DIR])
        MC_TRY(read_folder(in, got[DATA_DIR], "data_dir", &in->config->data_dir));
    if (got[READ_DIRS])
        MC_TRY(read_folders(in, got[READ_DIRS]));
    MC_TRY(read_limits(in, got[LIMITS]));
    if (got[PROGRAMS])
        MC_TRY(read_programs(in, got[PROGRAMS]));
    return read_meshes(in, got[MESHES]);
}

static mc_status read_config(loader *in, const char *name, const char *text, size_t size) {
    if (size > MAX_FILE_BYTES)
        return fault(in, "a config holds at most 1 MiB");
    const char *slash = strrchr(name, '/');
    const char *folder = slash ? mc_arena_text(in->arena, name, (size_t)(slash - name) + 1) : ".";
    in->config = mc_arena_alloc(in->arena, 1, sizeof *in->config);
    if (!folder || !in->config)
        return mc_fail_memory(in->err);
    in->config->arena = in->arena;
    MC_TRY(mc_path_resolve(in->arena, NULL, folder, &in->folder, in->err));
    mc_yaml *root;
    MC_TRY(mc_yaml_parse(in->arena, text, size, &root, &in->line, in->err));
    root->key_line = root->line;
    MC_TRY(read_root(in, root));
    return mc_arena_check(in->arena, in->err);
}

mc_status mc_config_parse(const char *name, const char *text, size_t size,
                          const mc_config_checks *checks, mc_config **out, mc_error *err) {
    loader in = {.arena = mc_arena_new(), .line = 1, .err = err};
    if (checks)
        in.checks = *checks;
    mc_status status = in.arena ? read_config(&in, name, text, size) : mc_fail_memory(err);
    *out = status == MC_OK ? in.config : NULL;
    if (status != MC_OK) {
        mc_error_set(err, status, "%s:%d: %s", name, in.line, err->text);
        mc_arena_destroy(&in.arena);
    }
    return status;
}

mc_status mc_config_load(const char *path, const mc_config_checks *checks, mc_config **out,
                         mc_error *err) {
    *out = NULL;
    char *text = malloc(MAX_FILE_BYTES + 1);
    if (!text)
        return mc_fail_memory(err);
    FILE *file = fopen(path, "re");
    size_t size = file ? fread(text, 1, MAX_FILE_BYTES + 1, file) : 0;
    int cause = errno;
    mc_status status = file && !ferror(file)
                           ? mc_config_parse(path, text, size, checks, out, err)
                           : mc_fail(err, cause == ENOENT ? MC_NOT_FOUND : MC_BAD_ARGUMENT,
                                     "%s: cannot read the config: %s", path, strerror(cause));
    if (file)
        fclose(file);
    free(text);
    return status;
}

void mc_config_destroy(mc_config **config) {
    mc_arena *arena = *config ? (*config)->arena : NULL;
    mc_arena_destroy(&arena);
    *config = NULL;
}
