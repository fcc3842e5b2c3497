/* How a pipeline ends when its broker stops.
 *
 * A ZeroMQ stream has no end, so a drain takes input until it falls quiet. A producer that is still
 * running must not keep the broker up, and gets DRAIN_INPUT_MS. But behind a slow consumer there
 * may be a backlog from a producer that has finished. So that time starts only once the pipeline
 * has taken as much as can have been on its way, or no longer waits for a consumer. */
#include "broker/pipeline/internal.h"
#include "codec/base/log.h"

enum {
    QUIET_MS = 100,
    DRAIN_INPUT_MS = 2000,
    PRODUCER_QUEUE = 1000,   /* ZeroMQ's default high-water mark */
    KERNEL_BYTES = 16 << 20, /* more than Linux's default limits for the two ends of a connection */
    PATIENCE_MS =
        500 /* for a reader that the pipeline never waits for: of `errors`, or with `drop` */
};

static bool may_be_backlog(mc_pipeline *pipeline) {
    const mc_input_port *input = pipeline->ports.input;
    if (input->received - pipeline->received_at_drain <=
        PRODUCER_QUEUE + pipeline->config->from.read_ahead)
        pipeline->queued_until_bytes = input->received_bytes;
    return input->received_bytes - pipeline->queued_until_bytes < KERNEL_BYTES;
}

void mc_pipeline_advance_input_drain(mc_pipeline *pipeline) {
    mc_input_port *input = pipeline->ports.input;
    int64_t now_ms = pipeline->now_ms;
    bool is_still_stalled =
        pipeline->first == pipeline->first_at_drain && !mc_pipeline_has_room(pipeline);
    if ((may_be_backlog(pipeline) && pipeline->waits_for_consumer) || is_still_stalled)
        pipeline->drain_ms = now_ms;
    bool is_quiet = now_ms - pipeline->input_at_ms >= QUIET_MS && !input->ops->has_unread(input);
    if (!is_quiet && now_ms - pipeline->drain_ms < DRAIN_INPUT_MS)
        return;
    if (!is_quiet)
        mc_log_warning("pipeline %s: its input is still sending, and the rest is not taken",
                       pipeline->config->name);
    mc_pipeline_close_input(pipeline);
}

/* A slow reader may need long for one message, so bytes count as movement. */
bool mc_pipeline_is_delivering(mc_pipeline *pipeline, size_t index) {
    const mc_pipeline_config *config = pipeline->config;
    bool is_errors = index == config->to_count;
    const mc_output_port *output = is_errors ? pipeline->ports.errors : pipeline->ports.to[index];
    mc_output_flow *flow = &pipeline->flows[index];
    size_t bytes = output ? output->ops->undelivered_bytes(output) : 0;
    if (bytes != flow->bytes) {
        flow->changed_ms = pipeline->now_ms;
        pipeline->moved_ms = pipeline->now_ms;
    }
    flow->bytes = bytes;
    bool waits = !is_errors && config->to[index].when_full == MC_WHEN_FULL_WAIT;
    return bytes && (waits || pipeline->now_ms - flow->changed_ms <= PATIENCE_MS);
}

static void end_drain(mc_pipeline *pipeline) {
    pipeline->state = MC_PIPELINE_DRAINED;
    mc_pipeline_dismiss_clients(pipeline);
}

void mc_pipeline_advance_drain(mc_pipeline *pipeline) {
    assert(pipeline->state == MC_PIPELINE_DRAINING);
    bool delivering = false;
    for (size_t i = 0; i <= pipeline->config->to_count; i++)
        delivering |= mc_pipeline_is_delivering(pipeline, i);
    const mc_input_port *input = pipeline->ports.input;
    if (input && !input->closing)
        mc_pipeline_advance_input_drain(pipeline);
    int64_t still_ms = pipeline->now_ms - pipeline->moved_ms;
    bool finished = (!input || (input->closing && !input->ready)) &&
                    pipeline->first == pipeline->next && !delivering &&
                    (!pipeline->dead_letters || still_ms > PATIENCE_MS);
    if (finished || still_ms > pipeline->timeout_ms)
        end_drain(pipeline);
    pipeline->blocked = true;
}

void mc_pipeline_begin_input_drain(mc_pipeline *pipeline, int64_t now_ms) {
    pipeline->drain_ms = now_ms;
    pipeline->input_at_ms = now_ms;
    pipeline->moved_ms = now_ms;
    pipeline->first_at_drain = pipeline->first;
    pipeline->received_at_drain = pipeline->ports.input ? pipeline->ports.input->received : 0;
    if (pipeline->is_paused)
        mc_pipeline_close_input(pipeline);
}

void mc_pipeline_drain(mc_pipeline *pipeline, bool at_once, int64_t now_ms) {
    if (pipeline->state == MC_PIPELINE_RUNNING) {
        pipeline->state = MC_PIPELINE_DRAINING;
        mc_pipeline_begin_input_drain(pipeline, now_ms);
    }
    mc_error err;
    /* Before the workers are up it has taken nothing. */
    if (at_once || mc_core_started(pipeline->core, &err) != MC_OK)
        end_drain(pipeline);
}

bool mc_pipeline_is_drained(const mc_pipeline *pipeline) {
    return pipeline->state == MC_PIPELINE_DRAINED;
}
