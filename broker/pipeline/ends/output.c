/* A PUB socket drops without a word, both when a subscriber is behind and when there is none. So
 * this is an XPUB that refuses the first, and whose subscriptions show the second. */
#include "broker/pipeline/ends/output.h"

#include "broker/pipeline/ends/peers.h"
#include "codec/base/log.h"
#include "codec/protocol/worker_link.h"
#include "transport/frames.h"

#include <utlist.h>

enum { FRAME_OVERHEAD = 256, STALL_MS = 1000, LAST_BATCH_MS = 100 };

typedef struct mc_subscription {
    struct mc_subscription *next;
    size_t size;
    uint8_t prefix[];
} mc_subscription;

/* libzmq keeps a queue for each endpoint that it connects to, even while no peer is there. For a
 * PUSH with one endpoint that is of use, as a consumer that restarts gets what its predecessor left
 * in it. Any other output would fill it with messages that nobody gets. */
static void handle_absent_peers(mc_pipeline_output *output) {
    const mc_socket_config *config = &output->config->socket;
    if (config->binds || strncmp(config->endpoints[0], "inproc://", 9) == 0)
        output->waits_for_peer = false;
    else
        output->waits_for_peer =
            config->pattern == MC_PATTERN_PUSH_PULL && config->endpoint_count == 1;
    zsock_set_immediate(output->socket.zsock, !output->waits_for_peer);
}

/* libzmq's own linger would discard the rest uncounted. */
static void linger(mc_pipeline_output *output, int64_t until_ms) {
    while (mc_meter_bytes(output->unsent_messages) && zclock_mono() < until_ms)
        zclock_sleep(1);
    size_t left = mc_meter_bytes(output->unsent_messages);
    if (left)
        mc_log_warning(
            "pipeline %s: %zu messages that count as sent to %s are cut off, as no consumer "
            "took them in time",
            output->socket.pipeline, left, output->socket.endpoints->name);
    zsock_set_linger(output->socket.zsock, left ? 0 : LAST_BATCH_MS);
}

void mc_pipeline_output_close(mc_pipeline_output *output, int64_t until_ms) {
    if (output->port.sent)
        linger(output, until_ms);
    for (mc_subscription *next; output->subscriptions; output->subscriptions = next) {
        next = output->subscriptions->next;
        free(output->subscriptions);
    }
    mc_meter_destroy(&output->unsent);
    mc_meter_destroy(&output->unsent_messages);
    mc_pipeline_socket_close(&output->socket);
}

int64_t mc_pipeline_output_advance(mc_pipeline_output *output, bool has_events, int64_t now_ms) {
    mc_pipeline_socket *socket = &output->socket;
    if (now_ms - output->full_at_ms > STALL_MS)
        output->full_since_ms = 0;
    bool holds_any = mc_meter_bytes(output->unsent) > 0;
    socket->is_behind = holds_any || output->full_since_ms;
    bool was_stalled = output->full_since_ms && now_ms - output->full_since_ms >= STALL_MS;
    socket->is_stalled = was_stalled;
    int64_t next_ms = mc_peers_advance(socket, has_events, now_ms);
    if (was_stalled && !socket->is_stalled)
        output->full_since_ms = now_ms;
    /* Only calls on the socket let go of a consumer that has gone. Until then its queue would hold
     * the budget, and swallow the next message. */
    if (has_events)
        zsock_events(socket->zsock);
    return next_ms;
}

/* The socket passes on only the first subscription to a prefix, and the last cancellation. */
static void note_subscription(mc_pipeline_output *output, bool subscribes, mc_bytes prefix) {
    mc_subscription *entry = output->subscriptions;
    while (entry &&
           (entry->size != prefix.size || memcmp(entry->prefix, prefix.data, prefix.size) != 0))
        entry = entry->next;
    if (entry && !subscribes) {
        LL_DELETE(output->subscriptions, entry);
        free(entry);
    } else if (!entry && subscribes) {
        entry = malloc(sizeof *entry + prefix.size);
        if (!entry)
            return;
        entry->size = prefix.size;
        memcpy(entry->prefix, prefix.data, prefix.size);
        LL_PREPEND(output->subscriptions, entry);
    }
}

void mc_pipeline_output_read_subscriptions(mc_pipeline_output *output) {
    mc_msg msg = {0};
    for (int turn = 0; turn < 256 && mc_frames_receive(zsock_resolve(output->socket.zsock), &msg);
         turn++) {
        mc_bytes frame = *mc_msg_frames(&msg);
        if (msg.count == 1 && frame.size && *frame.data <= 1)
            note_subscription(output, *frame.data, mc_bytes_part(frame, 1, frame.size - 1));
        mc_msg_clear(&msg);
    }
}

static bool has_subscriber(const mc_pipeline_output *output, mc_bytes first) {
    for (const mc_subscription *entry = output->subscriptions; entry; entry = entry->next)
        if (entry->size == 0 ||
            (entry->size <= first.size && memcmp(entry->prefix, first.data, entry->size) == 0))
            return true;
    return false;
}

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

static bool takes_bare(const mc_output_port *port) {
    return ((const mc_pipeline_output *)port)->config->socket.format->carries_any_value;
}

static mc_status write_message(mc_output_port *port, mc_arena *arena, mc_stream_message *message,
                               mc_msg *out, mc_error *err) {
    const mc_pipeline_output *output = (mc_pipeline_output *)port;
    MC_TRY(start_message(output, &message->topic, out, err));
    return mc_format_write(&output->config->socket, arena, message->x, message->meta, out, err);
}

/* The map has no frames of its own, so the input's map still names the right ones, counting from
 * itself. */
static mc_status write_failure(mc_output_port *port, mc_stream_message *message,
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

static mc_offer offer(mc_output_port *port, mc_msg *msg, mc_error *err) {
    mc_pipeline_output *output = (mc_pipeline_output *)port;
    size_t held = mc_meter_bytes(output->unsent);
    size_t bytes = mc_msg_bytes(msg) + (size_t)msg->count * FRAME_OVERHEAD;
    mc_msg copy = {0};
    if (output->config->socket.pattern == MC_PATTERN_PUB_SUB &&
        !has_subscriber(output, *mc_msg_frames(msg)))
        return MC_OFFER_LOST;
    bool sent = (!output->waits_for_peer || mc_peers_any(&output->socket)) &&
                (held == 0 || held + bytes <= output->port.budget_bytes) &&
                mc_msg_share(msg, &copy, err) == MC_OK &&
                mc_meter_charge(output->unsent, bytes, &copy, err) == MC_OK &&
                mc_meter_charge(output->unsent_messages, 1, &copy, err) == MC_OK &&
                mc_frames_send(zsock_resolve(output->socket.zsock), NULL, 0, &copy);
    mc_msg_clear(&copy);
    if (!sent) {
        output->full_at_ms = output->socket.now_ms;
        if (!output->full_since_ms)
            output->full_since_ms = output->full_at_ms;
        return MC_OFFER_FULL;
    }
    output->full_since_ms = 0;
    return MC_OFFER_SENT;
}

static size_t held_bytes(const mc_output_port *port) {
    return mc_meter_bytes(((const mc_pipeline_output *)port)->unsent);
}

/* Those in the kernel count too: once the socket is closed, a heartbeat of the consumer's would
 * reset the connection. */
static size_t undelivered_bytes(const mc_output_port *port) {
    return held_bytes(port) + mc_peers_kernel_bytes(&((const mc_pipeline_output *)port)->socket);
}

static const mc_output_ops socket_ops = {.takes_bare = takes_bare,
                                         .write = write_message,
                                         .write_failure = write_failure,
                                         .offer = offer,
                                         .held_bytes = held_bytes,
                                         .undelivered_bytes = undelivered_bytes};

mc_status mc_pipeline_output_open(mc_pipeline_output *output, const mc_output_config *config,
                                  const char *pipeline, const char *role, size_t budget_bytes,
                                  mc_error *err) {
    output->port.ops = &socket_ops;
    output->config = config;
    output->port.budget_bytes = budget_bytes;
    output->unsent = mc_meter_new(NULL);
    output->unsent_messages = mc_meter_new(NULL);
    if (!output->unsent || !output->unsent_messages)
        return mc_fail_memory(err);
    MC_TRY(mc_pipeline_socket_open(&output->socket, &config->socket, pipeline, role, err));
    output->commands_fd = zsock_fd(output->socket.zsock);
    handle_absent_peers(output);
    if (config->socket.pattern == MC_PATTERN_PUB_SUB)
        zmq_setsockopt(zsock_resolve(output->socket.zsock), ZMQ_XPUB_NODROP, &(int){1},
                       sizeof(int));
    return mc_pipeline_socket_attach(&output->socket, err);
}
