/* The config's `security`. */
#include "broker/config/sections/sections.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_KEYS = 1 << 16 };

static mc_status add_key(mc_loader *in, const char *path, mc_access *access) {
    size_t count = access->key_count;
    if (count == MOST_KEYS)
        return mc_config_fault(in, "a list holds at most %d keys", MOST_KEYS);
    if ((count & (count - 1)) == 0) { /* full at each power of two */
        mc_curve_key *keys = mc_arena_alloc(in->arena, count ? 2 * count : 1, sizeof *keys);
        if (!keys)
            return mc_fail_memory(in->err);
        if (count)
            memcpy(keys, access->keys, count * sizeof *keys);
        access->keys = keys;
    }
    access->key_count++;
    return mc_key_read_public(path, &access->keys[count], in->err);
}

static int is_key_file(const struct dirent *entry) {
    return fnmatch("*.key", entry->d_name, FNM_PERIOD) == 0;
}

static mc_status add_entry(mc_loader *in, const char *folder, const char *name, mc_access *access) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return add_key(in, path, access);
}

static mc_status add_file_or_folder(mc_loader *in, const char *path, mc_access *access) {
    struct dirent **entries;
    int count = scandir(path, &entries, is_key_file, alphasort);
    if (count < 0)
        return errno == ENOTDIR || errno == ENOENT
                   ? add_key(in, path, access)
                   : mc_config_fault(in, "%s: cannot read the keys: %s", path, strerror(errno));
    mc_status status = count ? MC_OK : mc_config_fault(in, "%s holds no NAME.key file", path);
    for (int i = 0; i < count; i++) {
        if (status == MC_OK)
            status = add_entry(in, path, entries[i]->d_name, access);
        free(entries[i]);
    }
    free(entries);
    return status;
}

static mc_status read_list(mc_loader *in, const mc_yaml *node, mc_access *access) {
    bool is_list = mc_config_at(in, node).kind == MC_LIST;
    if (is_list && !node->first)
        return mc_config_fault(in, "%s lists no key", node->key);
    for (const mc_yaml *item = is_list ? node->first : node; item;
         item = is_list ? item->next : NULL) {
        const char *path;
        MC_TRY(mc_config_key_file(in, item, node->key, &path));
        MC_TRY(add_file_or_folder(in, path, access));
    }
    return MC_OK;
}

static mc_status read_clients(mc_loader *in, const mc_yaml *node, void *section) {
    mc_config *config = section;
    return read_list(in, node, &config->clients);
}

static mc_status read_workers(mc_loader *in, const mc_yaml *node, void *section) {
    mc_config *config = section;
    return read_list(in, node, &config->workers);
}

static mc_status read_own_key(mc_loader *in, const mc_yaml *node, void *section) {
    mc_config *config = section;
    const char *path;
    MC_TRY(mc_config_key_file(in, node, node->key, &path));
    return mc_key_read_pair(path, &config->key, in->err);
}

/* Always octal, as for chmod: YAML 1.2 would read 0660 as a decimal number. */
static mc_status read_ipc_mode(mc_loader *in, const mc_yaml *node, void *section) {
    mc_config *config = section;
    const char *text = node->text ? node->text : "";
    mc_config_at(in, node);
    if (*text == '0')
        text++;
    if (strlen(text) != 3 || strspn(text, "01234567") != 3)
        return mc_config_fault(in, "ipc_mode takes three octal digits, such as 660");
    config->clients.ipc_mode = (unsigned)strtoul(text, NULL, 8);
    config->workers.ipc_mode = config->clients.ipc_mode;
    return MC_OK;
}

/* A reload compares the keys, wherever their files are. */
static bool same_own_key(const void *a, const void *b) {
    const mc_config *one = a, *other = b;
    return strcmp(one->key.secret_key.text, other->key.secret_key.text) == 0;
}

static bool same_clients(const void *a, const void *b) {
    const mc_config *one = a, *other = b;
    return mc_access_same_keys(&one->clients, &other->clients);
}

static bool same_workers(const void *a, const void *b) {
    const mc_config *one = a, *other = b;
    return mc_access_same_keys(&one->workers, &other->workers);
}

const mc_config_key mc_security_keys[] = {
    {.name = "key",
     .same = same_own_key,
     .read = read_own_key,
     .takes = "a path",
     .help = "the broker's `NAME.key_secret`, for [CURVE](security.md)"},
    {.name = "clients",
     .same = same_clients,
     .is_live = true,
     .read = read_clients,
     .takes = "a path, or a list",
     .help = "who may connect to `listen`: each path is a `NAME.key`, or a folder of them"},
    {.name = "workers",
     .same = same_workers,
     .is_live = true,
     .read = read_workers,
     .takes = "a path, or a list",
     .help = "who may connect to `workers_listen`, likewise"},
    {.name = "ipc_mode",
     .read = read_ipc_mode,
     .default_text = "600",
     .takes = "three octal digits",
     .help = "the mode of ipc endpoints' files"},
    {0}};

/* Elsewhere a key without a value is absent. Here that would leave a socket open. */
static mc_status refuse_blanks(mc_loader *in, const mc_yaml *node) {
    for (const mc_yaml *item = node->first; item; item = item->next) {
        in->line = item->key_line;
        if (item->value.kind == MC_NIL)
            return mc_config_fault(in, "security: %s has no value", item->key);
    }
    return MC_OK;
}

static mc_status check_section(mc_loader *in, const mc_yaml *node) {
    const mc_config_key *keys = mc_security_keys;
    MC_TRY(mc_config_refuse_unknown(in, node, "security", &keys, 1));
    MC_TRY(refuse_blanks(in, node));
    bool has_key = mc_config_find(node, "key");
    bool has_list = mc_config_find(node, "clients") || mc_config_find(node, "workers");
    in->line = node->key_line;
    if (has_list && !has_key)
        return mc_config_fault(in, "security needs key, the broker's own NAME.key_secret");
    if (has_key && !has_list)
        return mc_config_fault(in, "security needs clients or workers, the keys that may connect");
    return MC_OK;
}

mc_status mc_config_security(mc_loader *in, const mc_yaml *node, void *section) {
    mc_config *config = section;
    config->clients = (mc_access){.name = "the clients' socket", .own = &config->key};
    config->workers = (mc_access){.name = "the workers' socket", .own = &config->key};
    if (node)
        MC_TRY(check_section(in, node));
    return mc_config_read_keys(in, node, mc_security_keys, config);
}
