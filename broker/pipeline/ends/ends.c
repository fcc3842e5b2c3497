#include "broker/pipeline/ends/ends.h"

#include "broker/core/core.h"
#include "broker/pipeline/ends/input.h"
#include "broker/pipeline/ends/output.h"
#include "broker/pipeline/ends/peers.h"

enum { LINGER_MS = 1000 };

struct mc_ends {
    const mc_pipeline_config *config;
    mc_ports ports;
    bool has_events; /* libzmq has news of the input's connections */
    mc_pipeline_input input;
    size_t output_count;
    mc_pipeline_output *outputs[MC_MOST_PIPELINE_OUTPUTS + 1]; /* `to`, and then any `errors` */
};

/* The outputs share a quarter of buffer_bytes. `errors` takes two shares: one for its socket, and
 * one for the dead letters that wait. */
static mc_status add_output(mc_ends *ends, const mc_output_config *output, const char *role,
                            mc_output_port **port, mc_error *err) {
    const mc_pipeline_config *config = ends->config;
    size_t shares = (config->to_count ? config->to_count : 1) + (config->errors ? 2 : 0);
    mc_pipeline_output base = {.port.budget_bytes = (size_t)config->buffer_bytes / 4 / shares,
                               .config = output,
                               .pipeline = config->name,
                               .role = role};
    mc_pipeline_output **added = &ends->outputs[ends->output_count];
    MC_TRY(output->file.path ? mc_file_output_new(&base, config->root->data_dir, added, err)
                             : mc_socket_output_new(&base, added, err));
    ends->output_count++;
    *port = &(*added)->port;
    return MC_OK;
}

static mc_status open_all(mc_ends *ends, const mc_limits *limits, mc_error *err) {
    const mc_pipeline_config *config = ends->config;
    for (size_t i = 0; i < config->to_count; i++)
        MC_TRY(add_output(ends, &config->to[i], "to", &ends->ports.to[i], err));
    if (config->errors)
        MC_TRY(add_output(ends, config->errors, "errors", &ends->ports.errors, err));
    if (!config->has_from)
        return MC_OK;
    ends->ports.input = &ends->input.port;
    return mc_pipeline_input_open(&ends->input, &config->from, config->name,
                                  (size_t)limits->message_bytes, err);
}

mc_status mc_ends_new(const mc_config *config, const mc_pipeline_config *pipeline, mc_ends **out,
                      mc_error *err) {
    mc_ends *ends = calloc(1, sizeof *ends);
    *out = ends;
    if (!ends)
        return mc_fail_memory(err);
    ends->config = pipeline;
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
        ends->outputs[i]->kind->destroy(ends->outputs[i], linger_until_ms);
    free(ends);
    *ends_at = NULL;
}

const mc_ports *mc_ends_ports(const mc_ends *ends) {
    return &ends->ports;
}

size_t mc_ends_sources(mc_ends *ends, zmq_pollitem_t *sources) {
    const mc_pipeline_socket *socket = &ends->input.socket;
    size_t count = 0;
    if (ends->ports.input)
        sources[count++] = (zmq_pollitem_t){.fd = socket->monitor_fd, .events = ZMQ_POLLIN};
    if (ends->input.port.wanted)
        sources[count++] =
            (zmq_pollitem_t){.socket = zsock_resolve(socket->zsock), .events = ZMQ_POLLIN};
    for (size_t i = 0; i < ends->output_count; i++)
        for (size_t at = 0; at < ends->outputs[i]->source_count; at++)
            sources[count++] = ends->outputs[i]->sources[at];
    assert(count <= MC_ENDS_SOURCES);
    return count;
}

void mc_ends_ready(mc_ends *ends, const zmq_pollitem_t *source) {
    if (ends->ports.input && source->socket == zsock_resolve(ends->input.socket.zsock))
        ends->input.port.ready = true;
    ends->has_events |= !source->socket && source->fd == ends->input.socket.monitor_fd;
    for (size_t i = 0; i < ends->output_count; i++) {
        mc_pipeline_output *output = ends->outputs[i];
        for (size_t at = 0; at < output->source_count; at++)
            output->has_events |= source->socket == output->sources[at].socket &&
                                  source->fd == output->sources[at].fd;
    }
}

int64_t mc_ends_advance(mc_ends *ends, int64_t now_ms) {
    int64_t next_ms = MC_NEVER;
    if (ends->ports.input)
        next_ms = mc_peers_advance(&ends->input.socket, ends->has_events, now_ms);
    ends->has_events = false;
    for (size_t i = 0; i < ends->output_count; i++) {
        mc_pipeline_output *output = ends->outputs[i];
        next_ms = mc_sooner(next_ms, output->kind->begin_turn(output, now_ms));
        output->has_events = false;
    }
    return next_ms;
}

int64_t mc_ends_end_turn(mc_ends *ends, int64_t now_ms) {
    int64_t next_ms = MC_NEVER;
    if (ends->ports.input)
        next_ms = mc_pipeline_input_end_turn(&ends->input, now_ms);
    for (size_t i = 0; i < ends->output_count; i++)
        next_ms = mc_sooner(next_ms, ends->outputs[i]->kind->end_turn(ends->outputs[i], now_ms));
    return next_ms;
}

static mc_value output_status(const mc_pipeline_output *output, mc_arena *arena) {
    mc_value status = mc_map(arena, 4);
    mc_map_add(&status, "endpoint", mc_str_copy(arena, output->name));
    mc_map_add(&status, "sent", mc_int(output->port.sent));
    mc_map_add(&status, "dropped", mc_int(output->port.dropped));
    if (output->port.filtered)
        mc_map_add(&status, "filtered", mc_int(output->port.filtered));
    return status;
}

static mc_value socket_rows(const mc_ends *ends, mc_arena *arena) {
    size_t most = ends->input.socket.attached;
    for (size_t i = 0; i < ends->output_count; i++)
        most += ends->outputs[i]->config->socket.endpoint_count + 1;
    mc_value rows = mc_list(arena, most);
    mc_peers_add_status(&ends->input.socket, arena, &rows);
    for (size_t i = 0; i < ends->output_count; i++)
        ends->outputs[i]->kind->add_status(ends->outputs[i], arena, &rows);
    return rows;
}

mc_value mc_ends_status(const mc_ends *ends, mc_arena *arena, mc_value status) {
    size_t to_count = ends->config->to_count;
    const char *from = ends->ports.input ? ends->input.socket.endpoints->name : NULL;
    mc_value to = mc_list(arena, to_count);
    for (size_t i = 0; i < to_count; i++)
        mc_list_add(&to, output_status(ends->outputs[i], arena));
    mc_value errors = ends->ports.errors ? output_status(ends->outputs[to_count], arena) : mc_nil();
    status = mc_map_with(arena, status, "from", mc_str(from));
    status = mc_map_with(arena, status, "to", to);
    status = mc_map_with(arena, status, "errors_to", errors);
    return mc_map_with(arena, status, "sockets", socket_rows(ends, arena));
}
