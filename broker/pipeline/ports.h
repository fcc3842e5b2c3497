/* All that a pipeline's logic knows of the world: one input and some outputs.
 *
 * ends/ implements them with sockets and files, and the simulation with arrays. An implementation
 * puts the port first in a struct of its own. No function here may block. */
#ifndef MC_BROKER_PIPELINE_PORTS_H
#define MC_BROKER_PIPELINE_PORTS_H

#include "broker/pipeline/formats/format.h"

typedef struct mc_input_port mc_input_port;

typedef struct {
    /* Fills `out`, which starts zeroed and whose frames the caller clears. Success without a frame
     * means that nothing has arrived. A failure is that of one message, and the stream goes on. */
    mc_status (*next)(mc_input_port *port, mc_arena *arena, mc_stream_message *out, mc_error *err);

    /* In a drain: whether anything has arrived that `ready` does not show yet. */
    bool (*has_unread)(mc_input_port *port);
} mc_input_ops;

struct mc_input_port {
    const mc_input_ops *ops;

    /* The input sets `ready` when it may have a message, and the pipeline clears it when `next`
     * gives none. The counts are of messages as they came, before any re-cutting. */
    bool ready;
    int64_t received, received_bytes, missed;

    /* The pipeline sets these. */
    bool wanted;   /* it has room, and waits for `ready` */
    bool draining; /* it is to ask its producer for no more */
    bool closing;  /* `next` is to read no more, and to give what the format has kept */
};

typedef enum {
    MC_OFFER_SENT,
    MC_OFFER_FULL,  /* with `when_full: wait` it is offered again; otherwise it is dropped */
    MC_OFFER_LOST,  /* it is dropped, whatever `when_full` says */
    MC_OFFER_FAILED /* it still goes to the other outputs, and then counts as an error */
} mc_offer;

typedef struct mc_output_port mc_output_port;

typedef struct {
    /* Whether a message that has no `x` is to be written and offered. */
    bool (*takes_bare)(const mc_output_port *port);

    /* Both turn a message into what `offer` takes, which only the output reads. They have no other
     * effect, as a message that one output refuses goes to none. The second is for `errors`. */
    mc_status (*write)(mc_output_port *port, mc_arena *arena, mc_stream_message *message,
                       mc_msg *out, mc_error *err);
    mc_status (*write_failure)(mc_output_port *port, mc_stream_message *message,
                               const mc_error *failure, const char *detail, mc_msg *out,
                               mc_error *err);

    /* The caller keeps `written`. `err` is set with MC_OFFER_FAILED. */
    mc_offer (*offer)(mc_output_port *port, mc_msg *written, mc_error *err);

    /* Of the messages that count as sent: the memory that they hold in this process, and their
     * bytes that have not reached the consumer. A drain waits while the second changes. */
    size_t (*held_bytes)(const mc_output_port *port);
    size_t (*undelivered_bytes)(const mc_output_port *port);
} mc_output_ops;

struct mc_output_port {
    const mc_output_ops *ops;
    size_t budget_bytes; /* its share of buffer_bytes */

    /* The pipeline counts here each message that was finished and had not failed. */
    int64_t sent, dropped;
    int64_t filtered; /* not meant for this output */
};

typedef struct {
    mc_input_port *input;                         /* NULL without `from` */
    mc_output_port *to[MC_MOST_PIPELINE_OUTPUTS]; /* as in the config */
    mc_output_port *errors;                       /* or NULL */
} mc_ports;

#endif
