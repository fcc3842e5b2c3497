/* The config's file, and the keys of its top level. */
#include "broker/config/sections/sections.h"
#include "broker/config/variables.h"
#include "codec/base/text.h"
#include "codec/files/confine.h"
#include "codec/files/path.h"
#include "transport/endpoint.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { MAX_FILE_BYTES = 1 << 20 };

/* ---- Endpoints and folders ---- */

static mc_status read_one_listen(mc_loader *in, const char *text, const void *remedy,
                                 const char **out) {
    MC_TRY(mc_config_endpoint(in, text, &text));
    return mc_config_bind(in, text, remedy, out);
}

static mc_status read_endpoint(mc_loader *in, const mc_yaml *node, const char **out) {
    MC_TRY(mc_config_text(in, node, node->key, out));
    return mc_config_endpoint(in, *out, out);
}

static mc_status read_listen(mc_loader *in, const mc_yaml *node, void *section) {
    mc_config *config = section;
    const char *remedy = mc_config_confine(config, &config->clients, MC_LISTEN_REMEDY);
    const char *given = in->checks.default_listen;
    mc_yaml stand_in = *node;
    if (given && !mc_config_find(in->root, "listen")) {
        stand_in.text = given;
        stand_in.value = mc_str(given);
    }
    return mc_config_texts(in, &stand_in, read_one_listen, remedy, &config->listen,
                           &config->listen_count);
}

static mc_status read_workers_listen(mc_loader *in, const mc_yaml *node, void *section) {
    mc_config *config = section;
    const char *text;
    MC_TRY(read_endpoint(in, node, &text));
    if (strstr(text, "inproc://") == text)
        return mc_config_fault(in,
                               "workers_listen is for other processes, which cannot reach inproc");
    const char *remedy =
        mc_config_confine(config, &config->workers, "give `security` a key and a list of workers");
    MC_TRY(mc_config_bind(in, text, remedy, &config->workers_listen));
    /* A worker sees every request, so it must not be the easier way in. */
    if (config->clients.key_count && !config->workers.key_count &&
        (!mc_endpoint_file(config->workers_listen) || config->workers.ipc_mode & S_IRWXO))
        return mc_config_fault(
            in, "clients need a key, but any user of this host could join as a "
                "worker; give `security` a list of workers, or use a private ipc path");
    return MC_OK;
}

/* HTTP has no CURVE, so only `insecure` opens it beyond loopback. */
static mc_status read_metrics(mc_loader *in, const mc_yaml *node, void *section) {
    mc_config *config = section;
    const char *text;
    MC_TRY(read_endpoint(in, node, &text));
    if (strstr(text, "tcp://") != text)
        return mc_config_fault(in, "metrics takes an endpoint such as tcp://127.0.0.1:9570");
    const char *remedy = config->insecure ? NULL : "put a proxy in front of this plain HTTP";
    MC_TRY(mc_config_bind(in, text, remedy, &config->metrics));
    mc_error is_reachable;
    config->status_page.is_on_loopback =
        mc_endpoint_to_bind(in->arena, text, NULL, "", &text, &is_reachable) == MC_OK;
    return MC_OK;
}

static mc_status default_status_page(mc_loader *in, const mc_yaml *node, void *section) {
    (void)in, (void)node;
    mc_config *config = section;
    config->status_page.is_on = config->status_page.is_on_loopback;
    return MC_OK;
}

static mc_status read_host(mc_loader *in, const char *text, const void *context, const char **out) {
    (void)context;
    if (!*text || strchr(text, '/') || strchr(text, '*') ||
        (strchr(text, ':') && strchr(text, ':') == strrchr(text, ':')))
        return mc_config_fault(
            in, "'%.100s' must be a bare host name, with no scheme, port or wildcard", text);
    *out = text;
    return MC_OK;
}

static mc_status read_status_page_hosts(mc_loader *in, const mc_yaml *node, void *section) {
    mc_status_page_config *page = &((mc_config *)section)->status_page;
    return mc_config_texts(in, node, read_host, NULL, &page->hosts, &page->host_count);
}

static mc_status read_folder(mc_loader *in, const mc_yaml *node, const char *name,
                             const char **out) {
    mc_value value = mc_config_at(in, node);
    if (value.kind == MC_NIL)
        return mc_config_fault(in, "%s holds a null; for the home folder, write \"~\" in quotes",
                               name);
    if (!node->text)
        return mc_config_fault(in, "%s must be a path, not %s", name, mc_value_kind_name(value));
    MC_TRY(mc_config_path(in, node->text, out));
    struct stat info;
    if (stat(*out, &info) == 0 ? !S_ISDIR(info.st_mode) : errno == ENOTDIR)
        return mc_config_fault(in, "%s: %s is not a folder", name, *out);
    return MC_OK;
}

/* The welcome names it to the workers, as text. */
static mc_status read_workers_folder(mc_loader *in, const mc_yaml *node, const char *name,
                                     const char **out) {
    MC_TRY(read_folder(in, node, name, out));
    if (!mc_text_is_utf8(*out, strlen(*out)))
        return mc_config_fault(in, "%s: the path %s is not UTF-8", name, *out);
    return MC_OK;
}

static mc_status read_data_dir(mc_loader *in, const mc_yaml *node, void *section) {
    mc_config *config = section;
    return read_workers_folder(in, node, node->key, &config->data_dir);
}

static mc_status read_read_dirs(mc_loader *in, const mc_yaml *node, void *section) {
    mc_config *config = section;
    bool is_list = node->value.kind == MC_LIST;
    size_t count = is_list ? node->value.size : 1;
    const mc_yaml *item = is_list ? node->first : node;
    config->read_dirs = mc_list(in->arena, count);
    for (size_t i = 0; i < count; i++, item = item->next) {
        const char *path;
        MC_TRY(read_workers_folder(in, item, node->key, &path));
        mc_list_add(&config->read_dirs, mc_str(path));
    }
    return MC_OK;
}

mc_status mc_config_check_state_dir(const mc_config *config, mc_error *err) {
    char real[PATH_MAX];
    for (uint32_t i = 0; i <= config->read_dirs.size; i++) {
        mc_folders one = {.data_dir = i ? config->read_dirs.items[i - 1].bytes : config->data_dir};
        if (one.data_dir && (strcmp(one.data_dir, config->state_dir) == 0 ||
                             mc_path_to_read(&one, config->state_dir, real, err) != MC_DENIED))
            return mc_fail(err, MC_BAD_ARGUMENT,
                           "state_dir lies in %s %.200s, where any client can reach it",
                           i ? "the read_dirs folder" : "data_dir", one.data_dir);
    }
    return MC_OK;
}

static mc_status read_state_dir(mc_loader *in, const mc_yaml *node, void *section) {
    mc_config *config = section;
    MC_TRY(read_folder(in, node, node->key, &config->state_dir));
    return mc_config_check_state_dir(config, in->err);
}

/* ---- The keys ---- */

const mc_config_key mc_root_keys[] = {
    {.name = "listen",
     .read = read_listen,
     .default_text = MC_DEFAULT_ENDPOINT,
     .after = "security",
     .takes = "an endpoint, or a list",
     .help = "where clients connect"},
    {.name = "workers_listen",
     .read = read_workers_listen,
     .after = "listen",
     .takes = "an endpoint",
     .help = "where `meshcast worker` joins. Launched workers use a private ipc path"},
    {.name = "insecure",
     MC_BOOL_FIELD(mc_config, insecure),
     .default_text = "false",
     .help = "allows endpoints beyond loopback without keys, where nothing is authenticated or "
             "encrypted"},
    {.name = "security",
     .is_live = true,
     .read = mc_config_security,
     .if_absent = mc_config_security,
     .takes = "[a map](#security)",
     .help = "who may connect"},
    {.name = "data_dir",
     .read = read_data_dir,
     .is_folder_path = true,
     .takes = "a path",
     .help = "the folder that `tensor.save` writes in and `tensor.load` reads. It need not exist "
             "yet. Without it nothing can be saved"},
    {.name = "read_dirs",
     .read = read_read_dirs,
     .is_folder_path = true,
     .takes = "a path, or a list",
     .help = "more folders that `tensor.load` may read"},
    {.name = "state_dir",
     .read = read_state_dir,
     .is_folder_path = true,
     .takes = "a path",
     .help = "the folder in which [kept requests](state.md) outlive the "
             "broker. It need not exist yet, and must lie outside `data_dir` and `read_dirs`"},
    {.name = "limits",
     .is_live = true,
     .read = mc_config_limits,
     .if_absent = mc_config_limits,
     .takes = "[a map](#limits)",
     .help = "bounds on memory, time and requests"},
    {.name = "metrics",
     .read = read_metrics,
     .takes = "a tcp endpoint",
     .help =
         "serves [Prometheus metrics and health routes](monitoring.md#over-http), over plain HTTP"},
    {.name = "status_page",
     MC_BOOL_FIELD(mc_config, status_page.is_on),
     .if_absent = default_status_page,
     .needs = "metrics",
     .default_note = "true if `metrics` is on loopback",
     .help = "serves the [status page](monitoring.md#the-status-page) at `metrics` too"},
    {.name = "status_page_hosts",
     .read = read_status_page_hosts,
     .needs = "metrics",
     .takes = "a host name, or a list",
     .help = "more names under which browsers may ask for that page, such as a proxy's"},
    {.name = "shared_memory",
     MC_BOOL_FIELD(mc_config, shared_memory),
     .default_text = "true",
     .help = "large tensors pass through [shared memory](shared-memory.md) on one host"},
    {.name = "programs",
     .is_live = true,
     .read = mc_config_programs,
     .takes = "named [programs](#a-program)",
     .help = "what `worker.run` may name"},
    {.name = "meshes",
     .is_live = true,
     .read = mc_config_meshes,
     .required = true,
     .takes = "named [meshes](#a-mesh)",
     .help = "the workers. A request that names no mesh goes to the first"},
    {.name = "pipelines",
     .is_live = true,
     .read = mc_config_pipelines,
     .takes = "named [pipelines](#a-pipeline)",
     .help = "streams that pass through the meshes"},
    {0}};

/* ---- The file ---- */

static mc_status read_config(mc_loader *in, const char *name, const char *text, size_t size) {
    if (size > MAX_FILE_BYTES)
        return mc_config_fault(in, "a config holds at most 1 MiB");
    const char *slash = strrchr(name, '/');
    const char *folder = slash ? mc_arena_text(in->arena, name, (size_t)(slash - name) + 1) : ".";
    in->config = mc_arena_alloc(in->arena, 1, sizeof *in->config);
    if (!folder || !in->config)
        return mc_fail_memory(in->err);
    in->config->arena = in->arena;
    MC_TRY(mc_path_resolve(in->arena, NULL, folder, &in->folder, in->err));
    in->config->folder = in->folder;
    mc_yaml *root;
    MC_TRY(mc_yaml_parse(in->arena, text, size, &root, &in->line, in->err));
    root->key_line = root->line;
    in->root = in->config->source = root;
    const mc_yaml *map = root->value.kind == MC_NIL ? NULL : root;
    MC_TRY(mc_config_read_section(in, map, "the config", mc_root_keys, in->config));
    return mc_arena_check(in->arena, in->err);
}

mc_status mc_config_parse(const char *name, const char *text, size_t size,
                          const mc_config_checks *checks, mc_config **out, mc_error *err) {
    mc_loader in = {.arena = mc_arena_new(), .name = name, .line = 1, .err = err};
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
    FILE *file = fopen(strcmp(path, "-") == 0 ? "/dev/stdin" : path, "re");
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
    mc_config_unref(&(const mc_config *){*config});
    *config = NULL;
}
