#include "codec/files/confine.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

mc_status mc_path_join(const char *folder, const char *name, char out[PATH_MAX], mc_error *err) {
    bool absolute = *name == '/';
    if (snprintf(out, PATH_MAX, "%s%s%s", absolute ? "" : folder, absolute ? "" : "/", name) >=
        PATH_MAX)
        return mc_fail(err, MC_BAD_ARGUMENT, "the path '%.80s...' is too long", name);
    return MC_OK;
}

/* Resolves the longest leading part of an absolute path that exists, and gives what is left. */
static const char *resolve_start(const char *path, char real[PATH_MAX]) {
    char start[PATH_MAX];
    size_t length = strlen(path);
    memcpy(start, path, length + 1);
    while (!realpath(length ? start : "/", real) && length) {
        length = (size_t)(strrchr(start, '/') - start);
        start[length] = '\0';
    }
    return path + length;
}

static bool is_inside(const char *real, const char *folder) {
    char root[PATH_MAX];
    if (!folder || !realpath(folder, root))
        return false;
    size_t length = strlen(root);
    return strncmp(real, root, length) == 0 &&
           (length == 1 || !real[length] || real[length] == '/');
}

/* data_dir, which may be NULL, then read_dirs. */
static const char *folder_at(const mc_folders *folders, uint32_t index) {
    return index ? folders->read_dirs.items[index - 1].bytes : folders->data_dir;
}

static bool is_readable(const mc_folders *folders, const char *real) {
    for (uint32_t i = 0; i <= folders->read_dirs.size; i++)
        if (is_inside(real, folder_at(folders, i)))
            return true;
    return false;
}

static bool climbs(const char *path) {
    size_t length = strlen(path);
    return strstr(path, "/../") || (length >= 3 && strcmp(path + length - 3, "/..") == 0);
}

/* Whether a path would be readable if it existed. Its folder may not exist yet either. */
static bool could_be_readable(const mc_folders *folders, const char *full, const char *real,
                              const char *rest) {
    bool inside = is_readable(folders, real);
    for (uint32_t i = 0; !inside && i <= folders->read_dirs.size; i++) {
        size_t length = folder_at(folders, i) ? strlen(folder_at(folders, i)) : 0;
        inside = rest < full + length && strncmp(full, folder_at(folders, i), length) == 0 &&
                 full[length] == '/';
    }
    return inside && !climbs(rest);
}

/* What a user's path means, seen from `folder`. */
static mc_status locate(const char *folder, const char *path, char out[PATH_MAX], mc_error *err) {
    const char *home = getenv("HOME");
    bool in_home = strncmp(path, "~/", 2) == 0 && home && *home == '/';
    return mc_path_join(in_home ? home : folder, in_home ? path + 2 : path, out, err);
}

mc_status mc_path_to_read(const mc_folders *folders, const char *path, char real[PATH_MAX],
                          mc_error *err) {
    char full[PATH_MAX];
    bool could_be_inside = folders->data_dir || folders->read_dirs.size;
    for (uint32_t i = 0; i <= folders->read_dirs.size; i++) {
        const char *folder = folder_at(folders, i);
        if (!folder)
            continue;
        MC_TRY(locate(folder, path, full, err));
        const char *rest = resolve_start(full, real);
        if (!*rest && is_readable(folders, real))
            return MC_OK;
        could_be_inside &= could_be_readable(folders, full, real, rest);
    }
    if (could_be_inside)
        return mc_fail(err, MC_NOT_FOUND, "there is no file '%.300s' in data_dir or read_dirs",
                       path);
    return mc_fail(err, MC_DENIED, "'%.300s' is outside data_dir and read_dirs%s", path,
                   folders->data_dir || folders->read_dirs.size ? ""
                                                                : ", and the config sets neither");
}

mc_status mc_path_make_folders(char *path, mc_error *err) {
    for (const char *name = path; *name; name = strchrnul(name + 1, '/'))
        if (strcspn(name + 1, "/") > NAME_MAX)
            return mc_fail(err, MC_BAD_ARGUMENT, "the name '%.80s...' is longer than %d bytes",
                           name + 1, NAME_MAX);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        struct stat info;
        *slash = '\0';
        if (stat(path, &info) != 0 && mkdir(path, 0777) != 0 && errno != EEXIST)
            return mc_fail(err, MC_FAILED, "cannot make the folder '%.300s': %m", path);
        *slash = '/';
    }
    return MC_OK;
}

mc_status mc_path_to_write(const char *data_dir, const char *path, char real[PATH_MAX],
                           mc_error *err) {
    char full[PATH_MAX], start[PATH_MAX];
    if (!data_dir)
        return mc_fail(err, MC_DENIED, "nothing can be saved, as the config has no data_dir");
    MC_TRY(mc_path_join(data_dir, "", full, err));
    MC_TRY(mc_path_make_folders(full, err));
    MC_TRY(locate(data_dir, path, full, err));
    const char *rest = resolve_start(full, start);
    if (!is_inside(start, data_dir) || climbs(rest))
        return mc_fail(err, MC_DENIED, "'%.300s' is outside data_dir", path);
    if (*rest)
        return mc_path_join(start, rest + strspn(rest, "/"), real, err);
    memcpy(real, start, strlen(start) + 1);
    return MC_OK;
}
