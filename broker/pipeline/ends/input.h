/* Where a pipeline's messages come from: its socket, its format, and the count of missed ones. */
#ifndef MC_BROKER_PIPELINE_ENDS_INPUT_H
#define MC_BROKER_PIPELINE_ENDS_INPUT_H

#include "broker/pipeline/ends/socket.h"
#include "broker/pipeline/formats/format.h"
#include "broker/pipeline/formats/topics.h"
#include "broker/pipeline/ports.h"

typedef struct {
    mc_input_port port;
    const mc_input_config *config;
    const mc_config *opened_with, *reads_by; /* references, for what the next two borrow */
    mc_pipeline_socket socket;
    mc_format_reader reader;
    mc_topic_table sequences; /* each topic's last sequence number */
} mc_pipeline_input;

/* `input` starts zeroed. Close it after a failure too. */
mc_status mc_pipeline_input_open(mc_pipeline_input *input, const mc_pipeline_config *pipeline,
                                 const mc_config *in_force, mc_error *err);
void mc_pipeline_input_close(mc_pipeline_input *input);

/* For a config with the same socket. It takes `reader`, unless that is NULL. */
void mc_pipeline_input_reconfigure(mc_pipeline_input *input, const mc_pipeline_config *pipeline,
                                   mc_format_reader *reader);

/* After each turn of the pipeline: a REQ asks for a message if there is room. Gives the time by
 * which to call again. */
int64_t mc_pipeline_input_end_turn(mc_pipeline_input *input, int64_t now_ms);

/* As mc_frames_receive, before the format sees them. Call it only when there is room for a message,
 * as a REP answers at once. */
bool mc_pipeline_input_receive(mc_pipeline_input *input, mc_msg *frames);

/* Logs how much has arrived at an input that is about to close. */
void mc_pipeline_input_abandon(mc_pipeline_input *input);

#endif
