/* A file that grows by whole records. What is added counts once it is committed, and a record that
 * could not be finished is cut off again. All of it blocks. */
#ifndef MC_CODEC_FILES_GROWING_GROWING_FILE_H
#define MC_CODEC_FILES_GROWING_GROWING_FILE_H

#include "codec/base/arena.h"

#include <stdio.h>
#include <sys/types.h>

/* Zeroed, it has not been created. */
typedef struct {
    char *path;
    int fd;       /* -1 while it is suspended */
    int64_t size; /* of its whole records */
    int64_t end;  /* of what has been added since */
    ino_t inode;
} mc_growing_file;

/* Fails if something has that name, or with `overwrite` replaces it. A symbolic link at the name is
 * never followed. `file` starts zeroed, and stays so after a failure. */
mc_status mc_growing_file_create(mc_growing_file *file, const char *path, bool overwrite,
                                 mc_error *err);

/* Opens a file that is there, with all its bytes as records, and gives a stream of them that the
 * caller closes. `file` starts zeroed, and stays so after a failure. */
mc_status mc_growing_file_open(mc_growing_file *file, const char *path, FILE **contents,
                               mc_error *err);

/* Cuts off what a kill has left after the whole records of a file that has just been opened. */
mc_status mc_growing_file_cut(mc_growing_file *file, int64_t size, mc_error *err);

/* What mc_growing_file_create would say of something that has that name. */
mc_status mc_growing_file_check_absent(const char *path, mc_error *err);

/* Each leaves it zeroed. The second deletes the file too. */
void mc_growing_file_close(mc_growing_file *file);
void mc_growing_file_remove(mc_growing_file *file);

/* Gives up the descriptor until the next record. */
void mc_growing_file_suspend(mc_growing_file *file);

/* A suspended file is opened again. It fails if another program has changed the file's size. */
mc_status mc_growing_file_add(mc_growing_file *file, const void *data, size_t size, mc_error *err);

/* Commits what has been added if `status` is MC_OK, and otherwise cuts it off. Gives `status`. */
mc_status mc_growing_file_end_record(mc_growing_file *file, mc_status status);

#endif
