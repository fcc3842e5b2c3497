/* What differs between two configs, for a reload.
 *
 * Sections are compared key by key, by their tables. A row with a field is compared by that field,
 * so that defaults count; any other by what the file says. A key that differs needs the owner of
 * its section made anew (the broker, a mesh's workers, a pipeline), unless its row `is_live`. So a
 * new key is safe without a word about reloads. The code is with the tables, in sections/diff.c. */
#ifndef MC_BROKER_CONFIG_DIFF_H
#define MC_BROKER_CONFIG_DIFF_H

#include "broker/config/pipeline.h"

/* NULL if the config has none of this name. */
const mc_mesh_config *mc_config_mesh(const mc_config *config, const char *name);
const mc_pipeline_config *mc_config_pipeline(const mc_config *config, const char *name);

/* Lists the changes as {path, change}, such as {meshes.main.shape, changed}; the others are `added`
 * and `removed`. Fails with MC_UNSUPPORTED, naming them all, if some need a new broker. */
mc_status mc_config_diff(const mc_config *from, const mc_config *to, mc_arena *arena,
                         mc_value *changes, mc_error *err);

/* Whether workers that were started for one mesh can serve the other, leaving aside its shape. */
bool mc_mesh_same_workers(const mc_mesh_config *a, const mc_mesh_config *b);

bool mc_mesh_same_shape(const mc_mesh_config *a, const mc_mesh_config *b);

bool mc_pipeline_same(const mc_pipeline_config *a, const mc_pipeline_config *b);

/* Whether two inputs, or two outputs, are alike in every key. */
bool mc_socket_same(const mc_socket_config *a, const mc_socket_config *b);

/* Whether a socket or file that was opened for one can serve the other. */
bool mc_input_same_socket(const mc_input_config *a, const mc_input_config *b);
bool mc_output_same_place(const mc_output_config *a, const mc_output_config *b);

/* Whether two inputs read messages alike: their format, and its options. */
bool mc_input_same_format(const mc_input_config *a, const mc_input_config *b);

#endif
