/* An output that is a socket.
 *
 * A PUB socket drops without a word, both when a subscriber is behind and when there is none. So
 * this is an XPUB that refuses the first, and whose subscriptions show the second. REQ and REP are
 * no plain ones either: see requester.h and replier.h.
 *
 * With `when_full: latest` an offer only replaces the one message that waits here. That is sent
 * once libzmq and the kernel have passed on the one before, so that no queue on this host can age
 * it. */
#include "broker/pipeline/ends/output.h"

#include "broker/core/core.h"
#include "broker/core/meter.h"
#include "broker/pipeline/ends/peers.h"
#include "broker/pipeline/ends/subscriptions.h"
#include "codec/base/log.h"
#include "transport/frames.h"
#include "transport/replier.h"

enum {
    FRAME_OVERHEAD = 256,
    STALL_MS = 1000,
    LAST_BATCH_MS = 100,
    LONGEST_RETRY_MS = 50,
    TURN_ANSWERS = 256
};

typedef struct {
    mc_pipeline_output base;
    mc_pipeline_socket socket;
    mc_meter *unsent, *unsent_messages; /* what libzmq holds: its bytes, and its count */
    int commands_fd;                    /* readable when libzmq needs a call on the socket */
    bool waits_for_peer;                /* libzmq would queue messages for a peer that is absent */
    int64_t full_since_ms, full_at_ms;  /* the first and last of the offers refused in a row */

    int64_t paced_until_us; /* by max_hz */
    mc_msg latest;

    mc_subscription *subscriptions; /* PUB */
    mc_replier replier;             /* REP */
    mc_msg unanswered;              /* REQ: kept, to be sent again if its peer leaves */
} socket_output;

static mc_socket_pattern pattern_of(const socket_output *output) {
    return output->base.config->socket.pattern;
}

static void *zmq_socket_of(const socket_output *output) {
    return zsock_resolve(output->socket.zsock);
}

/* ---- Sending ---- */

static bool is_wanted(const socket_output *output, mc_msg *msg) {
    return pattern_of(output) != MC_PATTERN_PUB_SUB ||
           mc_subscriptions_match(output->subscriptions, *mc_msg_frames(msg));
}

bool mc_socket_output_lacks_subscribers(const mc_pipeline_output *base) {
    const socket_output *output = (const socket_output *)base;
    return pattern_of(output) == MC_PATTERN_PUB_SUB && !output->subscriptions;
}

static bool send_request(socket_output *output, mc_msg *msg) {
    int64_t now_ms = output->socket.now_ms;
    return mc_requester_due_ms(&output->socket.requester, now_ms) <= now_ms &&
           mc_requester_send(&output->socket.requester, msg, now_ms);
}

/* It may take the frames. */
static bool send_frames(socket_output *output, mc_msg *msg) {
    switch (pattern_of(output)) {
    case MC_PATTERN_PUSH_PULL:
    case MC_PATTERN_PUB_SUB:
        return mc_frames_send(zmq_socket_of(output), NULL, 0, msg);
    case MC_PATTERN_REP:
        return mc_replier_send(&output->replier, msg);
    case MC_PATTERN_REQ:
        if (output->unanswered.count || !send_request(output, msg))
            return false;
        output->unanswered = mc_msg_take(msg);
        return true;
    }
    abort();
}

static bool transmit(socket_output *output, mc_msg *msg) {
    size_t held = mc_meter_bytes(output->unsent);
    size_t bytes = mc_msg_bytes(msg) + (size_t)msg->count * FRAME_OVERHEAD;
    double max_hz = output->base.config->max_hz;
    mc_msg copy = {0};
    mc_error err;
    bool sent = (!output->waits_for_peer || mc_peers_any(&output->socket)) &&
                (held == 0 || held + bytes <= output->base.port.budget_bytes) &&
                mc_msg_share(msg, &copy, &err) == MC_OK &&
                mc_meter_charge(output->unsent, bytes, &copy, &err) == MC_OK &&
                mc_meter_charge(output->unsent_messages, 1, &copy, &err) == MC_OK &&
                send_frames(output, &copy);
    mc_msg_clear(&copy);
    if (sent)
        output->socket.message_ms = output->socket.now_ms;
    if (sent && max_hz > 0)
        output->paced_until_us = zclock_usecs() + (int64_t)(1e6 / max_hz);
    return sent;
}

static bool is_paced(const socket_output *output) {
    return output->paced_until_us && zclock_usecs() < output->paced_until_us;
}

/* The message that is replaced has counted as sent. So this one counts as lost in its place. */
static mc_offer replace_latest(socket_output *output, mc_msg *msg, mc_error *err) {
    mc_msg copy = {0};
    if (mc_msg_share(msg, &copy, err)) {
        mc_msg_clear(&copy);
        return MC_OFFER_LOST;
    }
    bool replaces = output->latest.count > 0;
    mc_msg_clear(&output->latest);
    output->latest = copy;
    return replaces ? MC_OFFER_LOST : MC_OFFER_SENT;
}

static mc_offer offer(mc_output_port *port, mc_msg *msg, mc_error *err) {
    socket_output *output = (socket_output *)port;
    if (!is_wanted(output, msg))
        return MC_OFFER_LOST;
    if (output->base.config->when_full == MC_WHEN_FULL_LATEST)
        return replace_latest(output, msg, err);
    if (is_paced(output))
        return MC_OFFER_FULL;
    if (transmit(output, msg)) {
        output->full_since_ms = 0;
        return MC_OFFER_SENT;
    }
    output->full_at_ms = output->socket.now_ms;
    if (!output->full_since_ms)
        output->full_since_ms = output->full_at_ms;
    return MC_OFFER_FULL;
}

/* Nothing announces that the queues have emptied, so it looks again, less often the longer they
 * stay full. */
static int64_t send_latest(socket_output *output, int64_t now_ms) {
    if (output->latest.count == 0 || is_paced(output))
        return MC_NEVER;
    bool queues_are_empty =
        mc_meter_bytes(output->unsent) == 0 && mc_peers_unsent_bytes(&output->socket) == 0;
    if (is_wanted(output, &output->latest) &&
        !(queues_are_empty && transmit(output, &output->latest)))
        return now_ms + mc_sooner(1 + (now_ms - output->socket.message_ms) / 8, LONGEST_RETRY_MS);
    mc_msg_clear(&output->latest);
    return MC_NEVER;
}

/* The peer may have had it already, but that cannot be known. */
static int64_t send_unanswered_again(socket_output *output, int64_t now_ms) {
    int64_t due_ms = mc_requester_due_ms(&output->socket.requester, now_ms);
    if (due_ms > now_ms)
        return due_ms;
    if (!output->unanswered.count || !mc_peers_any(&output->socket))
        return MC_NEVER;
    if (!send_request(output, &output->unanswered))
        return now_ms + LONGEST_RETRY_MS;
    mc_pipeline_socket_log(&output->socket, mc_log_warning,
                           "on %s: the peer left without answering, so a message is sent again",
                           output->base.name);
    return MC_NEVER;
}

static size_t held_bytes(const mc_output_port *port) {
    socket_output *output = (socket_output *)port;
    return mc_meter_bytes(output->unsent) + mc_msg_bytes(&output->latest);
}

/* Those in the kernel count too: once the socket is closed, a heartbeat of the consumer's would
 * reset the connection. */
static size_t undelivered_bytes(const mc_output_port *port) {
    return held_bytes(port) + mc_peers_kernel_bytes(&((const socket_output *)port)->socket);
}

/* ---- Turns ---- */

static void read_answers(socket_output *output) {
    mc_msg answer = {0};
    mc_requester *requester = &output->socket.requester;
    for (int i = 0;
         i < TURN_ANSWERS && mc_requester_receive(requester, &answer, output->socket.now_ms); i++) {
        mc_msg_clear(&answer);
        mc_msg_clear(&output->unanswered);
    }
}

static void read_socket(socket_output *output) {
    /* Only calls on the socket let go of a consumer that has gone. Until then its queue would hold
     * the budget, and swallow the next message. */
    zsock_events(output->socket.zsock);
    switch (pattern_of(output)) {
    case MC_PATTERN_PUSH_PULL:
        break;
    case MC_PATTERN_PUB_SUB:
        mc_subscriptions_read(&output->subscriptions, zmq_socket_of(output));
        break;
    case MC_PATTERN_REP:
        mc_replier_has_request(&output->replier);
        break;
    case MC_PATTERN_REQ:
        read_answers(output);
    }
}

/* Whether a consumer that hung up now would take messages with it. */
static bool has_messages_on_their_way(const socket_output *output) {
    if (pattern_of(output) == MC_PATTERN_REQ)
        return false;
    return mc_meter_bytes(output->unsent) > 0 ||
           (output->full_since_ms && pattern_of(output) != MC_PATTERN_REP);
}

static int64_t begin_turn(mc_pipeline_output *base, int64_t now_ms) {
    socket_output *output = (socket_output *)base;
    mc_pipeline_socket *socket = &output->socket;
    if (now_ms - output->full_at_ms > STALL_MS)
        output->full_since_ms = 0;
    socket->is_behind = has_messages_on_their_way(output);
    bool was_stalled = output->full_since_ms && now_ms - output->full_since_ms >= STALL_MS;
    socket->is_stalled = was_stalled;
    int64_t next_ms = mc_peers_advance(socket, base->has_events, now_ms);
    if (was_stalled && !socket->is_stalled)
        output->full_since_ms = now_ms;
    if (base->has_events)
        read_socket(output);
    return next_ms;
}

/* A socket's descriptor costs a poll less than the socket does. It shows only what is new. */
static void set_sources(socket_output *output) {
    zmq_pollitem_t *sources = output->base.sources;
    sources[0] = (zmq_pollitem_t){.fd = output->socket.monitor_fd, .events = ZMQ_POLLIN};
    sources[1] = (zmq_pollitem_t){.fd = output->commands_fd, .events = ZMQ_POLLIN};
    sources[2] = (zmq_pollitem_t){.socket = zmq_socket_of(output), .events = ZMQ_POLLIN};
    bool reads = pattern_of(output) != MC_PATTERN_PUSH_PULL && output->replier.envelope.count == 0;
    output->base.source_count = reads ? 3 : 2;
}

static int64_t end_turn(mc_pipeline_output *base, int64_t now_ms) {
    socket_output *output = (socket_output *)base;
    int64_t next_ms = send_latest(output, now_ms);
    if (pattern_of(output) == MC_PATTERN_REQ)
        next_ms = mc_sooner(next_ms, send_unanswered_again(output, now_ms));
    if (output->paced_until_us >= now_ms * 1000)
        next_ms = mc_sooner(next_ms, output->paced_until_us / 1000 + 1);
    set_sources(output);
    return next_ms;
}

/* ---- Its life ---- */

static void add_status(const mc_pipeline_output *base, mc_arena *arena, mc_value *rows) {
    mc_peers_add_status(&((const socket_output *)base)->socket, arena, rows);
}

/* libzmq's own linger would discard the rest uncounted. */
static void linger(socket_output *output, int64_t until_ms) {
    if (output->latest.count && mc_meter_bytes(output->unsent) == 0)
        transmit(output, &output->latest);
    size_t unanswered = output->unanswered.count ? 1 : 0;
    while (mc_meter_bytes(output->unsent_messages) > unanswered && zclock_mono() < until_ms)
        zclock_sleep(1);
    size_t left = mc_meter_bytes(output->unsent_messages);
    if (left)
        mc_pipeline_socket_log(&output->socket, mc_log_warning,
                               "%zu messages that count as sent to %s are cut off, as no consumer "
                               "took them in time",
                               left, output->base.name);
    zsock_set_linger(output->socket.zsock, left > unanswered ? 0 : LAST_BATCH_MS);
}

static void destroy(mc_pipeline_output *base, int64_t until_ms) {
    socket_output *output = (socket_output *)base;
    if (output->socket.message_ms)
        linger(output, until_ms);
    mc_msg_clear(&output->latest);
    mc_msg_clear(&output->unanswered);
    mc_replier_clear(&output->replier);
    mc_subscriptions_clear(&output->subscriptions);
    mc_meter_destroy(&output->unsent);
    mc_meter_destroy(&output->unsent_messages);
    mc_pipeline_socket_close(&output->socket);
    free(output);
}

/* libzmq keeps a queue for each endpoint that it connects to, even while no peer is there. For a
 * PUSH with one endpoint that is of use, as a consumer that restarts gets what its predecessor left
 * in it, and a REQ needs it. Any other output would fill it with messages that nobody gets. */
static void handle_absent_peers(socket_output *output) {
    const mc_socket_config *config = &output->base.config->socket;
    bool keeps_queue = config->pattern == MC_PATTERN_PUSH_PULL || config->pattern == MC_PATTERN_REQ;
    output->waits_for_peer = keeps_queue && !config->binds && config->endpoint_count == 1;
    zsock_set_immediate(output->socket.zsock, !output->waits_for_peer);
}

static mc_status open_socket(socket_output *output, const mc_config *in_force, mc_error *err) {
    mc_pipeline_output *base = &output->base;
    output->unsent = mc_meter_new(NULL);
    output->unsent_messages = mc_meter_new(NULL);
    if (!output->unsent || !output->unsent_messages)
        return mc_fail_memory(err);
    MC_TRY(mc_pipeline_socket_open(&output->socket, &base->config->socket, base->pipeline,
                                   base->role, err));
    base->name = output->socket.endpoints->name;
    output->commands_fd = zsock_fd(output->socket.zsock);
    handle_absent_peers(output);
    if (pattern_of(output) == MC_PATTERN_PUB_SUB)
        zmq_setsockopt(zmq_socket_of(output), ZMQ_XPUB_NODROP, &(int){1}, sizeof(int));
    if (pattern_of(output) == MC_PATTERN_REP)
        output->replier = mc_replier_over(zmq_socket_of(output));
    return mc_pipeline_socket_attach(&output->socket, in_force, err);
}

mc_status mc_socket_output_new(const mc_pipeline_output *base, const mc_config *in_force,
                               mc_pipeline_output **out, mc_error *err) {
    static const mc_output_ops ops = {.takes_bare = mc_output_takes_bare,
                                      .write = mc_output_write,
                                      .write_failure = mc_output_write_failure,
                                      .offer = offer,
                                      .held_bytes = held_bytes,
                                      .undelivered_bytes = undelivered_bytes};
    static const mc_output_kind kind = {.begin_turn = begin_turn,
                                        .end_turn = end_turn,
                                        .add_status = add_status,
                                        .destroy = destroy};
    socket_output *output = calloc(1, sizeof *output);
    if (!output)
        return mc_fail_memory(err);
    output->base = *base;
    output->base.port.ops = &ops;
    output->base.kind = &kind;
    output->base.has_events = true;
    if (open_socket(output, in_force, err)) {
        destroy(&output->base, 0);
        return err->code;
    }
    *out = &output->base;
    return MC_OK;
}
