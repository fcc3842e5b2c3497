/* The sections of a config: each has its table of keys, and a reader that its parent's row names.
 * root.c holds the top level. */
#ifndef MC_BROKER_CONFIG_SECTIONS_SECTIONS_H
#define MC_BROKER_CONFIG_SECTIONS_SECTIONS_H

#include "broker/config/keys.h"

extern const mc_config_key mc_root_keys[], mc_security_keys[], mc_limits_keys[], mc_mesh_keys[],
    mc_program_keys[], mc_batch_keys[], mc_step_keys[], mc_pipeline_keys[], mc_pipeline_step_keys[],
    mc_socket_keys[], mc_input_keys[], mc_output_keys[], mc_file_keys[];

/* Their `section` is the mc_config. */
mc_config_reader mc_config_security, mc_config_limits, mc_config_programs, mc_config_meshes,
    mc_config_pipelines;

/* A mesh's `init`, `env` and `command`. Their `section` is the mc_mesh_config. */
mc_config_reader mc_config_init_steps, mc_config_env, mc_config_command;

/* Reads the call in any step, and gives it as {actor, op, args} in the forms that a message has. It
 * ignores other keys. */
mc_status mc_config_step_call(mc_loader *in, const mc_yaml *node, mc_value *out);

/* Programs may use the meshes' plugins, so their steps are checked once the meshes are read. */
mc_status mc_config_check_programs(mc_loader *in);

mc_status mc_config_input(mc_loader *in, const mc_yaml *node, mc_input_config *out);
mc_status mc_config_output(mc_loader *in, const mc_yaml *node, bool for_errors,
                           mc_output_config *out);

#endif
