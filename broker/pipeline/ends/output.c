/* The frames that a message becomes, on a socket or in a recording. */
#include "broker/pipeline/ends/output.h"

#include "codec/protocol/worker_link.h"

/* Starts a message with the topic that this output gives one that came with `topic`. */
static mc_status start_message(const mc_pipeline_output *output, mc_msg *topic, mc_msg *out,
                               mc_error *err) {
    const char *own = output->config->topic;
    mc_bytes frame;
    if (!own)
        return mc_msg_share(topic, out, err);
    if (!*own)
        return MC_OK;
    return mc_bytes_copy(own, strlen(own), &frame) ? mc_msg_add(out, frame, err)
                                                   : mc_fail_memory(err);
}

bool mc_output_takes_bare(const mc_output_port *port) {
    return ((const mc_pipeline_output *)port)->config->socket.format->carries_meta_alone;
}

mc_status mc_output_write(mc_output_port *port, mc_arena *arena, mc_stream_message *message,
                          mc_msg *out, mc_error *err) {
    const mc_pipeline_output *output = (mc_pipeline_output *)port;
    MC_TRY(start_message(output, &message->topic, out, err));
    return mc_format_write(&output->config->socket, arena, message->x, message->meta, out, err);
}

/* The map has no frames of its own, so the input's map still names the right ones, counting from
 * itself. */
mc_status mc_output_write_failure(mc_output_port *port, mc_stream_message *message,
                                  const mc_error *failure, const char *detail, mc_msg *out,
                                  mc_error *err) {
    mc_pair pairs[3];
    mc_value map = MC_MAP_OF(
        mc_entry("error", mc_error_with_detail(pairs, failure->code, failure->text, detail)),
        mc_entry("meta", message->meta.kind ? message->meta : mc_map_over(NULL, 0)));
    MC_TRY(start_message((mc_pipeline_output *)port, &message->topic, out, err));
    MC_TRY(mc_encode(map, MC_FRAMES_NEVER, out, err));
    return mc_msg_share(&message->frames, out, err);
}
