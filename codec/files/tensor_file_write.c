/* Writing tensor files, so that each appears whole or not at all. */
#include "codec/base/text.h"
#include "codec/files/file_format.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

mc_status mc_file_write_at(int fd, int64_t offset, mc_bytes bytes, mc_error *err) {
    for (size_t done = 0; done < bytes.size;) {
        ssize_t put = pwrite(fd, bytes.data + done, bytes.size - done, offset + (off_t)done);
        if (put >= 0)
            done += (size_t)put;
        else if (errno != EINTR)
            return mc_fail_system("write", err);
    }
    return MC_OK;
}

static mc_status write_runs(int fd, mc_file_layout layout, mc_error *err) {
    int64_t offset = 0;
    for (size_t i = 0; i < layout.count; offset += (int64_t)layout.runs[i++].size)
        MC_TRY(mc_file_write_at(fd, offset, layout.runs[i], err));
    return fsync(fd) == 0 ? MC_OK : mc_fail_system("write", err);
}

/* A file without a name leaves nothing behind if the process is killed. It gets its name through
 * /proc, which `path` is then set to. Where the file system or the host lacks either, it is empty.
 */
static int create_file(int folder, const char *name, char path[32]) {
    int fd = openat(folder, ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
    snprintf(path, 32, "/proc/self/fd/%d", fd);
    if (fd >= 0 && access(path, F_OK) == 0)
        return fd;
    if (fd >= 0)
        close(fd);
    *path = '\0';
    return openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
}

/* A rename replaces a symbolic link at `name`, and leaves what it points to alone. */
static mc_status replace_file(int folder, const char *name, mc_file_layout layout, mc_error *err) {
    uint64_t random;
    if (getrandom(&random, sizeof random, 0) != sizeof random)
        return mc_fail_system("name a temporary file", err);
    char temporary[40], unnamed[32];
    sprintf(temporary, ".meshcast-%016" PRIx64 ".tmp", random);
    int fd = create_file(folder, temporary, unnamed);
    if (fd < 0)
        return mc_fail_system("write in its folder", err);
    struct stat old;
    bool replaces = fstatat(folder, name, &old, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(old.st_mode);
    if (replaces)
        fchmod(fd, old.st_mode & 0777); /* a private file stays private */
    mc_status status = write_runs(fd, layout, err);
    if (status == MC_OK && *unnamed &&
        linkat(AT_FDCWD, unnamed, folder, temporary, AT_SYMLINK_FOLLOW) != 0)
        status = mc_fail_system("write", err);
    close(fd);
    if (status == MC_OK && renameat(folder, temporary, folder, name) != 0)
        status = mc_fail_system("write", err);
    if (status != MC_OK)
        unlinkat(folder, temporary, 0);
    else
        fsync(folder); /* not every file system can, and the file is whole either way */
    return status;
}

static mc_status lay_out(mc_arena *arena, const char *path, const char *const *names,
                         const mc_tensor *tensors, size_t count, mc_file_layout *out,
                         mc_error *err) {
    if (!arena)
        return mc_fail_memory(err);
    const char *extension = strrchr(path, '.');
    if (extension && mc_text_same_letters(extension, ".npy"))
        return mc_npy_lay_out(arena, tensors, count, out, err);
    if (extension && mc_text_same_letters(extension, ".safetensors"))
        return mc_safetensors_lay_out(arena, names, tensors, count, out, err);
    return mc_fail(err, MC_BAD_ARGUMENT, "the name must end in .npy or .safetensors");
}

static mc_status write_file(mc_arena *arena, int dir_fd, const char *path, mc_file_layout layout,
                            mc_error *err) {
    const char *slash = strrchr(path, '/');
    const char *parent = slash ? mc_arena_text(arena, path, (size_t)(slash - path) + 1) : ".";
    if (!parent)
        return mc_fail_memory(err);
    int folder = openat(dir_fd, parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return mc_fail_system("open its folder", err);
    mc_status status = replace_file(folder, slash ? slash + 1 : path, layout, err);
    close(folder);
    return status;
}

mc_status mc_tensor_file_check(const char *path, const char *const *names, const mc_tensor *tensors,
                               size_t count, mc_error *err) {
    mc_arena *arena = mc_arena_new();
    mc_status status = lay_out(arena, path, names, tensors, count, &(mc_file_layout){0}, err);
    mc_arena_destroy(&arena);
    return mc_file_prefix_error(status, path, err);
}

mc_status mc_tensor_file_write(int dir_fd, const char *path, const char *const *names,
                               const mc_tensor *tensors, size_t count, mc_error *err) {
    mc_arena *arena = mc_arena_new();
    mc_file_layout layout;
    mc_status status = lay_out(arena, path, names, tensors, count, &layout, err);
    if (status == MC_OK)
        status = write_file(arena, dir_fd, path, layout, err);
    mc_arena_destroy(&arena);
    return mc_file_prefix_error(status, path, err);
}

mc_status mc_file_write_whole(int dir_fd, const char *path, mc_bytes bytes, mc_error *err) {
    mc_arena *arena = mc_arena_new();
    mc_file_layout layout = {.runs = &bytes, .count = 1};
    mc_status status = arena ? write_file(arena, dir_fd, path, layout, err) : mc_fail_memory(err);
    mc_arena_destroy(&arena);
    return mc_file_prefix_error(status, path, err);
}
