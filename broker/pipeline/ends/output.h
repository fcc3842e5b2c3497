/* Where a pipeline's results, or its errors, go: a socket (socket_output.c) or files
 * (file_output.c). Nothing here blocks. */
#ifndef MC_BROKER_PIPELINE_ENDS_OUTPUT_H
#define MC_BROKER_PIPELINE_ENDS_OUTPUT_H

#include "broker/pipeline/ports.h"

#include <czmq.h>

enum { MC_OUTPUT_SOURCES = 3 };

typedef struct mc_pipeline_output mc_pipeline_output;

typedef struct {
    /* Before and after each turn of the pipeline. Both give the time by which to call again. */
    int64_t (*begin_turn)(mc_pipeline_output *output, int64_t now_ms);
    int64_t (*end_turn)(mc_pipeline_output *output, int64_t now_ms);

    /* Adds its rows to `sockets` in the status: at most one for each endpoint, or one for files. */
    void (*add_status)(const mc_pipeline_output *output, mc_arena *arena, mc_value *rows);

    /* Waits until `until_ms` at most for what it holds to leave, and logs what does not. */
    void (*destroy)(mc_pipeline_output *output, int64_t until_ms);
} mc_output_kind;

/* The first member of each kind's own struct. */
struct mc_pipeline_output {
    mc_output_port port;
    const mc_output_kind *kind;
    const mc_output_config *config; /* a reload may replace it by one with the same place */
    const mc_config *opened_with;   /* ends.c holds it, for whatever the output has borrowed */
    const char *pipeline, *role;    /* its name, and `to` or `errors` */
    const char *name;               /* the resolved endpoint, or the files' path */

    zmq_pollitem_t sources[MC_OUTPUT_SOURCES]; /* what to poll for until its next turn */
    size_t source_count;
    bool has_events; /* one of them was ready */
};

/* Each copies `base`, which has the config, the names and the port's budget. */
mc_status mc_socket_output_new(const mc_pipeline_output *base, const mc_config *in_force,
                               mc_pipeline_output **out, mc_error *err);
mc_status mc_file_output_new(const mc_pipeline_output *base, const char *data_dir,
                             mc_pipeline_output **out, mc_error *err);

/* Whether a socket output is a PUB that nobody has subscribed to. */
bool mc_socket_output_lacks_subscribers(const mc_pipeline_output *output);

/* The ops of a port that sends frames in its format. They append to `out`. */
bool mc_output_takes_bare(const mc_output_port *port);
mc_status mc_output_write(mc_output_port *port, mc_arena *arena, mc_stream_message *message,
                          mc_msg *out, mc_error *err);
mc_status mc_output_write_failure(mc_output_port *port, mc_stream_message *message,
                                  const mc_error *failure, const char *detail, mc_msg *out,
                                  mc_error *err);

#endif
