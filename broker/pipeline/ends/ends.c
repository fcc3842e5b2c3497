#include "broker/pipeline/ends/ends.h"

#include "broker/config/diff.h"
#include "broker/core/core.h"
#include "broker/pipeline/ends/input.h"
#include "broker/pipeline/ends/output.h"
#include "broker/pipeline/ends/peers.h"

struct mc_ends {
    const mc_pipeline_config *config;
    mc_ports ports;
    bool has_events;          /* libzmq has news of the input's connections */
    mc_pipeline_input *input; /* zeroed without `from` */
    size_t output_count;
    mc_pipeline_output *outputs[MC_MOST_PIPELINE_OUTPUTS + 1]; /* `to`, and then any `errors` */

    /* Until it takes over, these still belong to its predecessor. */
    bool borrows_input;
    uint32_t borrowed_outputs; /* a bit for each */
    bool changes_format;
    mc_format_reader new_reader; /* for a borrowed input, if so */
};

/* The outputs share a quarter of buffer_bytes. `errors` takes two shares: one for its socket, and
 * one for the dead letters that wait. */
static size_t output_budget(const mc_pipeline_config *config) {
    size_t shares = (config->to_count ? config->to_count : 1) + (config->errors ? 2 : 0);
    return (size_t)config->buffer_bytes / 4 / shares;
}

static const mc_output_config *output_config(const mc_pipeline_config *config, size_t index) {
    return index < config->to_count ? &config->to[index] : config->errors;
}

static bool has_output(const mc_ends *ends, const mc_pipeline_output *output) {
    for (size_t i = 0; i < ends->output_count; i++)
        if (ends->outputs[i] == output)
            return true;
    return false;
}

static mc_pipeline_output *output_to_borrow(const mc_ends *ends, const mc_ends *predecessor,
                                            const mc_pipeline_output *wanted) {
    for (size_t i = 0; predecessor && i < predecessor->output_count; i++) {
        mc_pipeline_output *output = predecessor->outputs[i];
        if (streq(output->role, wanted->role) && !has_output(ends, output) &&
            mc_output_same_place(output->config, wanted->config))
            return output;
    }
    return NULL;
}

static mc_status add_output(mc_ends *ends, const mc_ends *predecessor, const mc_config *in_force,
                            const char *role, mc_output_port **port, mc_error *err) {
    const mc_pipeline_config *config = ends->config;
    mc_pipeline_output base = {.port.budget_bytes = output_budget(config),
                               .config = output_config(config, ends->output_count),
                               .opened_with = config->root,
                               .pipeline = config->name,
                               .role = role};
    mc_pipeline_output *added = output_to_borrow(ends, predecessor, &base);
    if (added) {
        ends->borrowed_outputs |= 1U << ends->output_count;
    } else {
        MC_TRY(base.config->file.path
                   ? mc_file_output_new(&base, config->root->data_dir, &added, err)
                   : mc_socket_output_new(&base, in_force, &added, err));
        mc_config_ref(added->opened_with);
    }
    ends->outputs[ends->output_count++] = added;
    *port = &added->port;
    return MC_OK;
}

static mc_status add_input(mc_ends *ends, const mc_ends *predecessor, const mc_config *in_force,
                           mc_error *err) {
    const mc_pipeline_config *config = ends->config;
    size_t message_bytes = (size_t)config->root->limits.message_bytes;
    ends->borrows_input = config->has_from && predecessor && predecessor->ports.input &&
                          mc_input_same_socket(predecessor->input->config, &config->from);
    ends->input = ends->borrows_input ? predecessor->input : calloc(1, sizeof *ends->input);
    if (!ends->input)
        return mc_fail_memory(err);
    if (!config->has_from)
        return MC_OK;
    ends->ports.input = &ends->input->port;
    if (!ends->borrows_input)
        return mc_pipeline_input_open(ends->input, config, in_force, err);
    ends->changes_format = !mc_input_same_format(ends->input->config, &config->from);
    if (!ends->changes_format)
        return MC_OK;
    return mc_format_reader_open(&ends->new_reader, &config->from.socket, message_bytes, err);
}

static mc_status open_all(mc_ends *ends, const mc_ends *predecessor, const mc_config *in_force,
                          mc_error *err) {
    for (size_t i = 0; i < ends->config->to_count; i++)
        MC_TRY(add_output(ends, predecessor, in_force, "to", &ends->ports.to[i], err));
    if (ends->config->errors)
        MC_TRY(add_output(ends, predecessor, in_force, "errors", &ends->ports.errors, err));
    return add_input(ends, predecessor, in_force, err);
}

mc_status mc_ends_new(const mc_pipeline_config *config, const mc_ends *predecessor,
                      const mc_config *in_force, mc_ends **out, mc_error *err) {
    mc_ends *ends = calloc(1, sizeof *ends);
    *out = ends;
    if (!ends)
        return mc_fail_memory(err);
    ends->config = config;
    mc_config_ref(config->root);
    ends->has_events = true;
    if (open_all(ends, predecessor, in_force, err) == MC_OK)
        return MC_OK;
    mc_ends_destroy(out, 0);
    return err->code;
}

static void close_input(mc_pipeline_input *input) {
    if (input->port.closing)
        mc_pipeline_input_abandon(input);
    mc_pipeline_input_close(input);
    free(input);
}

void mc_ends_destroy(mc_ends **ends_at, int64_t linger_ms) {
    mc_ends *ends = *ends_at;
    if (!ends)
        return;
    if (ends->input && !ends->borrows_input)
        close_input(ends->input);
    mc_format_reader_close(&ends->new_reader);
    int64_t linger_until_ms = zclock_mono() + linger_ms;
    for (size_t i = 0; i < ends->output_count; i++) {
        if (ends->borrowed_outputs >> i & 1)
            continue;
        const mc_config *opened_with = ends->outputs[i]->opened_with;
        ends->outputs[i]->kind->destroy(ends->outputs[i], linger_until_ms);
        mc_config_unref(&opened_with);
    }
    mc_config_unref(&(const mc_config *){ends->config->root});
    free(ends);
    *ends_at = NULL;
}

void mc_ends_set_limits(mc_ends *ends, const mc_limits *limits) {
    ends->input->reader.message_bytes = (size_t)limits->message_bytes;
}

bool mc_ends_change_format(const mc_ends *ends) {
    return ends->changes_format;
}

/* What it has borrowed becomes its own, and the predecessor's loan. */
void mc_ends_take_over(mc_ends *ends, mc_ends **predecessor_at) {
    mc_ends *predecessor = *predecessor_at;
    for (size_t i = 0; i < predecessor->output_count; i++)
        if (has_output(ends, predecessor->outputs[i]))
            predecessor->borrowed_outputs |= 1U << i;
    for (size_t i = 0; i < ends->output_count; i++) {
        ends->outputs[i]->config = output_config(ends->config, i);
        ends->outputs[i]->port.budget_bytes = output_budget(ends->config);
    }
    if (ends->borrows_input)
        mc_pipeline_input_reconfigure(ends->input, ends->config,
                                      ends->changes_format ? &ends->new_reader : NULL);
    predecessor->borrows_input = ends->borrows_input;
    ends->borrows_input = false;
    ends->borrowed_outputs = 0;
    mc_ends_destroy(predecessor_at, 0);
}

const mc_ports *mc_ends_ports(const mc_ends *ends) {
    return &ends->ports;
}

size_t mc_ends_sources(mc_ends *ends, zmq_pollitem_t *sources) {
    const mc_pipeline_socket *socket = &ends->input->socket;
    size_t count = 0;
    if (ends->ports.input)
        sources[count++] = (zmq_pollitem_t){.fd = socket->monitor_fd, .events = ZMQ_POLLIN};
    if (ends->input->port.wanted)
        sources[count++] =
            (zmq_pollitem_t){.socket = zsock_resolve(socket->zsock), .events = ZMQ_POLLIN};
    for (size_t i = 0; i < ends->output_count; i++)
        for (size_t at = 0; at < ends->outputs[i]->source_count; at++)
            sources[count++] = ends->outputs[i]->sources[at];
    assert(count <= MC_ENDS_SOURCES);
    return count;
}

void mc_ends_ready(mc_ends *ends, const zmq_pollitem_t *source) {
    if (ends->ports.input && source->socket == zsock_resolve(ends->input->socket.zsock))
        ends->input->port.ready = true;
    ends->has_events |= !source->socket && source->fd == ends->input->socket.monitor_fd;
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
        next_ms = mc_peers_advance(&ends->input->socket, ends->has_events, now_ms);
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
        next_ms = mc_pipeline_input_end_turn(ends->input, now_ms);
    for (size_t i = 0; i < ends->output_count; i++)
        next_ms = mc_sooner(next_ms, ends->outputs[i]->kind->end_turn(ends->outputs[i], now_ms));
    return next_ms;
}

static mc_value output_status(const mc_pipeline_output *output, mc_arena *arena) {
    mc_value status = mc_map(arena, 4);
    mc_map_add(&status, "endpoint", mc_str_clean(arena, output->name));
    mc_map_add(&status, "sent", mc_int(output->port.sent));
    mc_map_add(&status, "dropped", mc_int(output->port.dropped));
    if (output->port.filtered)
        mc_map_add(&status, "filtered", mc_int(output->port.filtered));
    return status;
}

static mc_value socket_rows(const mc_ends *ends, mc_arena *arena) {
    size_t most = ends->input->socket.attached;
    for (size_t i = 0; i < ends->output_count; i++)
        most += ends->outputs[i]->config->socket.endpoint_count + 1;
    mc_value rows = mc_list(arena, most);
    mc_peers_add_status(&ends->input->socket, arena, &rows);
    for (size_t i = 0; i < ends->output_count; i++)
        ends->outputs[i]->kind->add_status(ends->outputs[i], arena, &rows);
    return rows;
}

mc_value mc_ends_status(const mc_ends *ends, mc_arena *arena, mc_value status) {
    size_t to_count = ends->config->to_count;
    const char *from = ends->ports.input ? ends->input->socket.endpoints->name : NULL;
    mc_value to = mc_list(arena, to_count);
    for (size_t i = 0; i < to_count; i++)
        mc_list_add(&to, output_status(ends->outputs[i], arena));
    mc_value errors = ends->ports.errors ? output_status(ends->outputs[to_count], arena) : mc_nil();
    status = mc_map_with(arena, status, "from", mc_str_clean(arena, from));
    status = mc_map_with(arena, status, "to", to);
    status = mc_map_with(arena, status, "errors_to", errors);
    return mc_map_with(arena, status, "sockets", socket_rows(ends, arena));
}
