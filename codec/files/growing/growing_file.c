#include "codec/files/growing/growing_file.h"

#include "codec/files/file_format.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static mc_status fail_system(const char *path, const char *action, mc_error *err) {
    return mc_file_prefix_error(mc_fail_system(action, err), path, err);
}

mc_status mc_growing_file_check_absent(const char *path, mc_error *err) {
    if (lstat(path, &(struct stat){0}) != 0)
        return MC_OK;
    return mc_file_prefix_error(
        mc_fail(err, MC_DENIED,
                "exists; `append: true` adds to it, and `overwrite: true` replaces it"),
        path, err);
}

mc_status mc_growing_file_create(mc_growing_file *file, const char *path, bool overwrite,
                                 mc_error *err) {
    assert(!file->path);
    struct stat info;
    bool replaces = overwrite && lstat(path, &info) == 0;
    if (replaces && !S_ISREG(info.st_mode) && !S_ISLNK(info.st_mode))
        return mc_file_prefix_error(mc_fail(err, MC_BAD_ARGUMENT, "is not a regular file"), path,
                                    err);
    if (replaces && unlink(path) != 0)
        return fail_system(path, "replace it", err);
    /* A private file stays private. */
    mode_t mode = replaces && S_ISREG(info.st_mode) ? info.st_mode & 0777 : 0666;
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0 && errno == EEXIST)
        MC_TRY(mc_growing_file_check_absent(path, err));
    if (fd < 0)
        return fail_system(path, "create it", err);
    char *copy = fstat(fd, &info) == 0 ? strdup(path) : NULL;
    if (!copy) {
        mc_status status = fail_system(path, "create it", err);
        close(fd);
        unlink(path);
        return status;
    }
    *file = (mc_growing_file){.path = copy, .fd = fd, .inode = info.st_ino};
    return MC_OK;
}

static mc_status open_existing(mc_growing_file *file, FILE **contents, mc_error *err) {
    struct stat info;
    file->fd = open(file->path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file->fd < 0 || fstat(file->fd, &info) != 0)
        return mc_fail_system("open it", err);
    if (!S_ISREG(info.st_mode))
        return mc_fail(err, MC_BAD_ARGUMENT, "is not a regular file");
    file->inode = info.st_ino;
    file->size = file->end = info.st_size;
    *contents = fopen(file->path, "rbe");
    return *contents ? MC_OK : mc_fail_system("read", err);
}

mc_status mc_growing_file_open(mc_growing_file *file, const char *path, FILE **contents,
                               mc_error *err) {
    assert(!file->path);
    file->path = strdup(path);
    mc_status status = file->path ? open_existing(file, contents, err) : mc_fail_memory(err);
    if (status)
        mc_growing_file_close(file);
    return mc_file_prefix_error(status, path, err);
}

mc_status mc_growing_file_cut(mc_growing_file *file, int64_t size, mc_error *err) {
    if (size < file->size && ftruncate(file->fd, size) != 0)
        return fail_system(file->path, "cut off its unfinished end", err);
    file->size = file->end = size;
    return MC_OK;
}

void mc_growing_file_suspend(mc_growing_file *file) {
    if (file->path && file->fd >= 0)
        close(file->fd);
    file->fd = -1;
}

void mc_growing_file_close(mc_growing_file *file) {
    mc_growing_file_suspend(file);
    free(file->path);
    *file = (mc_growing_file){0};
}

void mc_growing_file_remove(mc_growing_file *file) {
    if (file->path)
        unlink(file->path);
    mc_growing_file_close(file);
}

static mc_status begin_record(mc_growing_file *file, mc_error *err) {
    struct stat info;
    /* O_NONBLOCK, in case a pipe has taken its name. */
    if (file->fd < 0)
        file->fd = open(file->path, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file->fd < 0)
        return mc_fail_system("open it again", err);
    if (fstat(file->fd, &info) == 0 && info.st_ino == file->inode && info.st_size == file->size)
        return MC_OK;
    mc_growing_file_suspend(file);
    return mc_fail(err, MC_FAILED, "has been changed by another program");
}

mc_status mc_growing_file_add(mc_growing_file *file, const void *data, size_t size, mc_error *err) {
    assert(file->path);
    if (file->end == file->size)
        MC_TRY(mc_file_prefix_error(begin_record(file, err), file->path, err));
    int64_t offset = file->end;
    file->end += (int64_t)size;
    mc_bytes bytes = {.data = (uint8_t *)data, .size = size};
    return mc_file_prefix_error(mc_file_write_at(file->fd, offset, bytes, err), file->path, err);
}

mc_status mc_growing_file_end_record(mc_growing_file *file, mc_status status) {
    if (status == MC_OK)
        file->size = file->end;
    else if (file->end != file->size)
        (void)!ftruncate(file->fd, file->size); /* if it fails, the rest looks like a kill's */
    file->end = file->size;
    return status;
}
