/* The files that one output has made. A few are open, and the others are opened again when a
 * message comes for them. All of it blocks. */
#ifndef MC_BROKER_PIPELINE_ENDS_FILES_FILE_SET_H
#define MC_BROKER_PIPELINE_ENDS_FILES_FILE_SET_H

#include "broker/config/pipeline.h"
#include "codec/msgpack/message.h"

typedef struct mc_file_set mc_file_set;

/* What is done with a file that the set has not made. A reload may change it. */
typedef enum { MC_EXISTING_KEEP, MC_EXISTING_OVERWRITE, MC_EXISTING_APPEND } mc_existing_file;

/* It copies `data_dir`. NULL when there is no memory. */
mc_file_set *mc_file_set_new(const char *data_dir, mc_file_kind kind);
void mc_file_set_destroy(mc_file_set **set);

/* Fails if the file could not be made, as it exists or would lie outside data_dir. */
mc_status mc_file_set_check(const mc_file_set *set, const char *name, mc_existing_file existing,
                            mc_error *err);

/* Adds a message to the file `name`, which is relative to data_dir. For a .npy it is in format
 * meshcast. After a failure the file is as it was. */
mc_status mc_file_set_add(mc_file_set *set, const char *name, mc_existing_file existing,
                          mc_msg *frames, mc_error *err);

#endif
