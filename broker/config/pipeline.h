/* A pipeline as its config describes it. docs/config-keys.md has the keys. */
#ifndef MC_BROKER_CONFIG_PIPELINE_H
#define MC_BROKER_CONFIG_PIPELINE_H

#include "broker/config/config.h"
#include "codec/expression/expression.h"

#define MC_MOST_PIPELINE_STEPS 64
#define MC_MOST_PIPELINE_OUTPUTS 16
#define MC_MOST_OPEN_FILES 16 /* of one output; a .npy and its .jsonl count as one */

typedef enum {
    MC_PATTERN_PUSH_PULL,
    MC_PATTERN_PUB_SUB,
    MC_PATTERN_REQ, /* these two name the pipeline's own socket */
    MC_PATTERN_REP
} mc_socket_pattern;
typedef enum { MC_WHEN_FULL_WAIT, MC_WHEN_FULL_DROP, MC_WHEN_FULL_LATEST } mc_when_full;
typedef enum { MC_FILE_NPY, MC_FILE_RECORDING } mc_file_kind;
typedef enum { MC_ON_RESTART_STOP, MC_ON_RESTART_CONTINUE } mc_on_restart;

typedef struct {
    const struct mc_yaml *source; /* its map in the file */
    bool is_input;
    mc_socket_pattern pattern;
    bool binds;
    const char **endpoints;
    size_t endpoint_count;
    const struct mc_stream_format *format;
    void *format_options; /* the format's own struct, or NULL if it has no keys for this end */
    mc_access access;     /* if it binds */
    mc_keys keys;         /* if it connects */
} mc_socket_config;

typedef struct {
    mc_socket_config socket;
    const char **topics; /* to subscribe to */
    size_t topic_count;
    const char *sequence; /* the field of `meta` that counts messages, or NULL */
    int64_t read_ahead;
    const char *request, *reply; /* what a REQ and a REP send */
    int64_t timeout_ms;          /* a REQ's */
} mc_input_config;

typedef struct {
    const char *path; /* a path template in data_dir, or NULL for a socket */
    mc_file_kind kind;
    bool overwrite, append; /* at most one */
} mc_file_config;

typedef struct {
    mc_socket_config socket; /* of a file, only `source`, the format and its options */
    mc_file_config file;
    mc_when_full when_full;
    double max_hz;             /* or 0 */
    const char *topic;         /* NULL passes the input's on, and "" sends none */
    const mc_expression *when; /* or NULL */
} mc_output_config;

/* What a step says besides its request. */
typedef struct {
    const char *into;
    bool unpack, drop_nil;
    const mc_expression *filter; /* or NULL. A step that has one makes no request */
    mc_value as_run; /* the steps of a `worker.run` that do the same, or nil if none would */
} mc_step_rule;

typedef struct mc_pipeline_config {
    const mc_config *root;
    const struct mc_yaml *source;
    const char *name;
    bool has_from;
    mc_input_config from;
    mc_value steps;           /* a list of requests, each of which gives one `result` */
    mc_step_rule *step_rules; /* one for each */

    mc_output_config *to;
    size_t to_count;
    mc_output_config *errors; /* or NULL */
    int64_t buffer_bytes;
    mc_on_restart on_restart;
    bool preview;
} mc_pipeline_config;

/* The values of `socket`, by mc_socket_pattern, and then NULL. */
const char *const *mc_socket_kinds(bool is_input);

#endif
