#include "broker/pipeline/ends/files/file_set.h"

#include "broker/core/containers.h"
#include "codec/files/confine.h"
#include "codec/files/growing/npy_stack.h"
#include "codec/files/growing/recording.h"

#include <errno.h>
#include <sys/stat.h>
#include <time.h>

enum { MOST_REMEMBERED = 16384 };

typedef struct made_file {
    UT_hash_handle hh;
    struct made_file *prev, *next; /* among the open ones, or NULL */
    mc_npy_stack stack;            /* one of these two is in use */
    mc_growing_file recording;
    char name[];
} made_file;

struct mc_file_set {
    mc_file_kind kind;
    made_file *all;  /* by name, and the oldest first */
    made_file *open; /* the most recently written first */
    size_t open_count;
    time_t started;
    bool has_forgotten;
    char data_dir[];
};

mc_file_set *mc_file_set_new(const char *data_dir, mc_file_kind kind) {
    mc_file_set *set = calloc(1, sizeof *set + strlen(data_dir) + 1);
    if (!set)
        return NULL;
    set->kind = kind;
    set->started = time(NULL);
    memcpy(set->data_dir, data_dir, strlen(data_dir) + 1);
    return set;
}

static void unlist_open(mc_file_set *set, made_file *file) {
    if (!file->prev)
        return;
    DL_DELETE(set->open, file);
    file->prev = NULL;
    set->open_count--;
}

static void list_open(mc_file_set *set, made_file *file) {
    unlist_open(set, file);
    if (set->open_count == MC_MOST_OPEN_FILES) {
        assert(set->open);
        made_file *idle = set->open->prev;
        mc_npy_stack_suspend(&idle->stack);
        mc_growing_file_suspend(&idle->recording);
        unlist_open(set, idle);
    }
    DL_PREPEND(set->open, file);
    set->open_count++;
}

static void forget(mc_file_set *set, made_file *file) {
    unlist_open(set, file);
    HASH_DEL(set->all, file);
    mc_npy_stack_close(&file->stack);
    mc_growing_file_close(&file->recording);
    free(file);
}

void mc_file_set_destroy(mc_file_set **set) {
    while (*set && (*set)->all)
        forget(*set, (*set)->all); // NOLINT(clang-analyzer-unix.Malloc): it leaves the table
    free(*set);
    *set = NULL;
}

/* NULL until it has been made. */
static const char *path_of(const made_file *file) {
    return file->stack.rows.path ? file->stack.rows.path : file->recording.path;
}

/* Links among its folders are followed, and must lead into data_dir. */
static mc_status locate(const mc_file_set *set, const char *name, char path[PATH_MAX],
                        mc_error *err) {
    char folder[PATH_MAX], real[PATH_MAX];
    const char *slash = strrchr(name, '/');
    MC_TRY(mc_path_join(".", name, folder, err));
    *strrchr(folder, '/') = '\0';
    MC_TRY(mc_path_to_write(set->data_dir, folder, real, err));
    return mc_path_join(real, slash ? slash + 1 : name, path, err);
}

mc_status mc_file_set_check(const mc_file_set *set, const char *name, mc_existing_file existing,
                            mc_error *err) {
    char path[PATH_MAX];
    MC_TRY(locate(set, name, path, err));
    if (existing != MC_EXISTING_KEEP)
        return MC_OK;
    return set->kind == MC_FILE_NPY ? mc_npy_stack_check_absent(path, err)
                                    : mc_growing_file_check_absent(path, err);
}

/* What it may have written itself, and has forgotten, is not replaced. */
static mc_status refuse_forgotten(const mc_file_set *set, const char *path, mc_error *err) {
    struct stat info;
    if (!set->has_forgotten || lstat(path, &info) != 0 || info.st_mtime < set->started)
        return MC_OK;
    return mc_fail(err, MC_DENIED,
                   "%.300s: was written since the output began, and is not among its last %d files",
                   path, MOST_REMEMBERED);
}

static mc_status add_row(made_file *file, const char *path, bool overwrite, mc_msg *frames,
                         mc_error *err) {
    mc_arena *arena = mc_arena_new();
    mc_value map;
    mc_status status = arena ? mc_decode(arena, mc_msg_frames(frames), frames->count, &map, err)
                             : mc_fail_memory(err);
    if (status == MC_OK)
        status = mc_npy_stack_add(&file->stack, path, overwrite, mc_map_get(map, "x"),
                                  mc_map_get(map, "meta"), err);
    mc_arena_destroy(&arena);
    return status;
}

/* Opens the file if it is there to be appended to. Otherwise its first message will make it. */
static mc_status prepare(const mc_file_set *set, made_file *file, mc_existing_file existing,
                         char path[PATH_MAX], mc_error *err) {
    MC_TRY(locate(set, file->name, path, err));
    if (existing == MC_EXISTING_APPEND && lstat(path, &(struct stat){0}) == 0)
        return set->kind == MC_FILE_NPY ? mc_npy_stack_reopen(&file->stack, path, err)
                                        : mc_recording_reopen(&file->recording, path, err);
    MC_TRY(refuse_forgotten(set, path, err));
    return mc_path_make_folders(path, err);
}

static mc_status add_to(mc_file_set *set, made_file *file, mc_existing_file existing,
                        mc_msg *frames, mc_error *err) {
    char new_path[PATH_MAX];
    bool overwrite = existing == MC_EXISTING_OVERWRITE;
    if (!path_of(file))
        MC_TRY(prepare(set, file, existing, new_path, err));
    bool is_new = !path_of(file);
    const char *path = is_new ? new_path : path_of(file);
    list_open(set, file);
    if (set->kind == MC_FILE_NPY)
        return add_row(file, path, overwrite, frames, err);
    if (is_new)
        MC_TRY(mc_recording_create(&file->recording, path, overwrite, err));
    return mc_recording_add(&file->recording, mc_recording_now_ns(), frames, err);
}

static made_file *remember(mc_file_set *set, const char *name) {
    made_file *file = calloc(1, sizeof *file + strlen(name) + 1);
    if (!file)
        return NULL;
    memcpy(file->name, name, strlen(name) + 1);
    HASH_ADD_STR(set->all, name, file);
    if (file->hh.tbl)
        return file;
    free(file);
    return NULL;
}

mc_status mc_file_set_add(mc_file_set *set, const char *name, mc_existing_file existing,
                          mc_msg *frames, mc_error *err) {
    made_file *file;
    HASH_FIND_STR(set->all, name, file);
    /* A file that has been moved away or deleted is started anew. */
    if (file && lstat(path_of(file), &(struct stat){0}) != 0 && errno == ENOENT) {
        forget(set, file);
        file = NULL;
    }
    if (!file)
        file = remember(set, name);
    if (!file)
        return mc_fail_memory(err);
    mc_status status = add_to(set, file, existing, frames, err);
    if (!path_of(file)) {
        forget(set, file);
    } else if (HASH_COUNT(set->all) > MOST_REMEMBERED) {
        forget(set, set->all);
        set->has_forgotten = true;
    }
    return status;
}
