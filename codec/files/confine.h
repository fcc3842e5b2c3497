/* Confines the paths that messages name to the configured folders. Links are followed first, so it
 * is where a path really leads that counts. */
#ifndef MC_CODEC_FILES_CONFINE_H
#define MC_CODEC_FILES_CONFINE_H

#include "codec/value/value.h"

#include <limits.h>

typedef struct {
    const char *data_dir; /* or NULL */
    mc_value read_dirs;   /* a list of absolute paths */
} mc_folders;

/* The real path of an existing file or folder in data_dir or read_dirs. A relative path is tried in
 * each of them in turn. Fails with MC_DENIED or MC_NOT_FOUND. */
mc_status mc_path_to_read(const mc_folders *folders, const char *path, char real[PATH_MAX],
                          mc_error *err);

/* Where to write a file in data_dir. It makes data_dir if that is missing, and nothing in it. */
mc_status mc_path_to_write(const char *data_dir, const char *path, char real[PATH_MAX],
                           mc_error *err);

/* Makes each folder of an absolute path that a slash follows; none if a name in it is too long. */
mc_status mc_path_make_folders(char *path, mc_error *err);

/* FOLDER/NAME, or NAME alone if it is absolute. */
mc_status mc_path_join(const char *folder, const char *name, char out[PATH_MAX], mc_error *err);

#endif
