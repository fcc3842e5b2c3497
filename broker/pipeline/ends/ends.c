#include "broker/pipeline/ends/ends.h"

#include "broker/core/core.h"
#include "broker/pipeline/ends/input.h"
#include "broker/pipeline/ends/output.h"
#include "broker/pipeline/ends/peers.h"

enum { LINGER_MS = 1000 };

struct mc_ends {
    const mc_pipeline_config *config;
    mc_ports ports;
    bool has_events; /* libzmq has news of a connection */
    mc_pipeline_input input;
    size_t output_count;
    mc_pipeline_output outputs[]; /* `to`, and then `errors` if it has that */
};

/* The outputs share a quarter of buffer_bytes. `errors` takes two shares: one for its socket, and
 * one for the dead letters that wait. */
static mc_status open_all(mc_ends *ends, const mc_limits *limits, mc_error *err) {
    const mc_pipeline_config *config = ends->config;
    size_t shares = (config->to_count ? config->to_count : 1) + (config->errors ? 2 : 0);
    size_t share = (size_t)config->buffer_bytes / 4 / shares;
    for (size_t i = 0; i < config->to_count; i++) {
        ends->ports.to[i] = &ends->outputs[i].port;
        MC_TRY(mc_pipeline_output_open(&ends->outputs[i], &config->to[i], config->name, "to", share,
                                       err));
    }
    if (config->errors) {
        mc_pipeline_output *errors = &ends->outputs[config->to_count];
        ends->ports.errors = &errors->port;
        MC_TRY(mc_pipeline_output_open(errors, config->errors, config->name, "errors", share, err));
    }
    if (!config->has_from)
        return MC_OK;
    ends->ports.input = &ends->input.port;
    return mc_pipeline_input_open(&ends->input, &config->from, config->name,
                                  (size_t)limits->message_bytes, err);
}

mc_status mc_ends_new(const mc_config *config, const mc_pipeline_config *pipeline, mc_ends **out,
                      mc_error *err) {
    size_t output_count = pipeline->to_count + (pipeline->errors ? 1 : 0);
    mc_ends *ends = calloc(1, sizeof *ends + output_count * sizeof *ends->outputs);
    *out = ends;
    if (!ends)
        return mc_fail_memory(err);
    ends->config = pipeline;
    ends->output_count = output_count;
    ends->has_events = true;
    if (open_all(ends, &config->limits, err) == MC_OK)
        return MC_OK;
    mc_ends_destroy(out);
    return err->code;
}

void mc_ends_destroy(mc_ends **ends_at) {
    mc_ends *ends = *ends_at;
    if (!ends)
        return;
    if (ends->input.port.closing)
        mc_pipeline_input_abandon(&ends->input);
    mc_pipeline_input_close(&ends->input);
    int64_t linger_until_ms = zclock_mono() + LINGER_MS;
    for (size_t i = 0; i < ends->output_count; i++)
        mc_pipeline_output_close(&ends->outputs[i], linger_until_ms);
    free(ends);
    *ends_at = NULL;
}

const mc_ports *mc_ends_ports(const mc_ends *ends) {
    return &ends->ports;
}

static zmq_pollitem_t poll_for_input(const mc_pipeline_socket *socket) {
    return (zmq_pollitem_t){.socket = zsock_resolve(socket->zsock), .events = ZMQ_POLLIN};
}

/* A socket's descriptor costs a poll less than the socket does. It shows only what is new. */
static zmq_pollitem_t poll_for_events(int fd) {
    return (zmq_pollitem_t){.fd = fd, .events = ZMQ_POLLIN};
}

size_t mc_ends_sources(mc_ends *ends, zmq_pollitem_t *sources) {
    size_t count = 0;
    if (ends->ports.input)
        sources[count++] = poll_for_events(ends->input.socket.monitor_fd);
    if (ends->input.port.wanted)
        sources[count++] = poll_for_input(&ends->input.socket);
    for (size_t i = 0; i < ends->output_count; i++) {
        mc_pipeline_output *output = &ends->outputs[i];
        sources[count++] = poll_for_events(output->socket.monitor_fd);
        sources[count++] = poll_for_events(output->commands_fd);
        if (output->config->socket.pattern == MC_PATTERN_PUB_SUB)
            sources[count++] = poll_for_input(&output->socket);
    }
    assert(count <= MC_ENDS_SOURCES);
    return count;
}

void mc_ends_ready(mc_ends *ends, const zmq_pollitem_t *source) {
    if (!source->socket) {
        ends->has_events = true;
        return;
    }
    if (ends->ports.input && source->socket == zsock_resolve(ends->input.socket.zsock))
        ends->input.port.ready = true;
    for (size_t i = 0; i < ends->output_count; i++)
        if (source->socket == zsock_resolve(ends->outputs[i].socket.zsock))
            mc_pipeline_output_read_subscriptions(&ends->outputs[i]);
}

int64_t mc_ends_advance(mc_ends *ends, int64_t now_ms) {
    bool has_events = ends->has_events;
    int64_t next_ms = MC_NEVER;
    ends->has_events = false;
    if (ends->ports.input)
        next_ms = mc_peers_advance(&ends->input.socket, has_events, now_ms);
    for (size_t i = 0; i < ends->output_count; i++)
        next_ms =
            mc_sooner(next_ms, mc_pipeline_output_advance(&ends->outputs[i], has_events, now_ms));
    return next_ms;
}

static mc_value output_status(const mc_pipeline_output *output, mc_arena *arena) {
    return mc_value_copy(arena,
                         MC_MAP_OF(mc_entry("endpoint", mc_str(output->socket.endpoints->name)),
                                   mc_entry("sent", mc_int(output->port.sent)),
                                   mc_entry("dropped", mc_int(output->port.dropped))));
}

static mc_value socket_rows(const mc_ends *ends, mc_arena *arena) {
    size_t most = ends->input.socket.attached;
    for (size_t i = 0; i < ends->output_count; i++)
        most += ends->outputs[i].socket.attached;
    mc_value rows = mc_list(arena, most);
    mc_peers_add_status(&ends->input.socket, arena, &rows);
    for (size_t i = 0; i < ends->output_count; i++)
        mc_peers_add_status(&ends->outputs[i].socket, arena, &rows);
    return rows;
}

mc_value mc_ends_status(const mc_ends *ends, mc_arena *arena, mc_value status) {
    size_t to_count = ends->config->to_count;
    const char *from = ends->ports.input ? ends->input.socket.endpoints->name : NULL;
    mc_value to = mc_list(arena, to_count);
    for (size_t i = 0; i < to_count; i++)
        mc_list_add(&to, output_status(&ends->outputs[i], arena));
    mc_value errors =
        ends->ports.errors ? output_status(&ends->outputs[to_count], arena) : mc_nil();
    status = mc_map_with(arena, status, "from", mc_str(from));
    status = mc_map_with(arena, status, "to", to);
    status = mc_map_with(arena, status, "errors_to", errors);
    return mc_map_with(arena, status, "sockets", socket_rows(ends, arena));
}
