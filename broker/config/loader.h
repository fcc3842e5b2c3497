/* The state of reading one config, and the readers of values that several keys share. A key that is
 * absent, or has no value, gives a NULL node. */
#ifndef MC_BROKER_CONFIG_LOADER_H
#define MC_BROKER_CONFIG_LOADER_H

#include "broker/config/pipeline.h"
#include "codec/value/yaml.h"

#define MC_MOST_ENDPOINTS 256

typedef struct {
    mc_config *config;
    mc_arena *arena;
    const char *name, *folder; /* of the file */
    mc_config_checks checks;
    const char *bound[MC_MOST_ENDPOINTS];
    size_t bound_count;
    const mc_yaml *root;
    const mc_yaml *programs; /* read before the meshes, and checked after them */
    int line;                /* of what is being read, and so of a fault */
    mc_error *err;
} mc_loader;

#define mc_config_fault(in, ...) mc_fail((in)->err, MC_BAD_ARGUMENT, __VA_ARGS__)

/* Logs a warning that names the file and the line. */
void mc_config_warn(const mc_loader *in, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* The node's value, having made its line the one that a fault names. */
mc_value mc_config_at(mc_loader *in, const mc_yaml *node);

/* Any scalar as it was written, so that `topic: 10` needs no quotes. */
mc_status mc_config_text(mc_loader *in, const mc_yaml *node, const char *name, const char **out);

/* These take the forms of typed.h. A name that ends in _ms makes the integer a duration. */
mc_status mc_config_bool(mc_loader *in, const mc_yaml *node, const char *name, bool *out);
mc_status mc_config_int(mc_loader *in, const mc_yaml *node, const char *name, int64_t min,
                        int64_t max, int64_t *out);

typedef mc_status mc_text_reader(mc_loader *in, const char *text, const void *context,
                                 const char **out);

/* Reads one text, or a list of at least one, through `read`. */
mc_status mc_config_texts(mc_loader *in, const mc_yaml *node, mc_text_reader *read,
                          const void *context, const char ***out, size_t *count);

/* A `filter` or a `when`. */
mc_status mc_config_condition(mc_loader *in, const mc_yaml *node, const mc_expression **out);

/* Through the wire and back, which turns the maps that describe tensors into tensors. */
mc_status mc_config_as_sent(mc_loader *in, mc_value value, mc_value *out);

/* Checks the node's key. */
mc_status mc_config_check_name(mc_loader *in, const mc_yaml *node, const char *noun);

/* Reserves a result of mc_config_endpoint to bind, which no other may clash with. `remedy` is that
 * of mc_endpoint_to_bind. */
mc_status mc_config_bind(mc_loader *in, const char *text, const char *remedy, const char **out);

/* The absolute path of a file of CURVE keys. */
mc_status mc_config_key_file(mc_loader *in, const mc_yaml *node, const char *name,
                             const char **out);

#endif
