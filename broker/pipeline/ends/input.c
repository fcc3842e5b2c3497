#include "broker/pipeline/ends/input.h"

#include "broker/core/core.h"
#include "broker/pipeline/ends/peers.h"
#include "codec/base/log.h"
#include "transport/frames.h"

/* A flood of tiny messages may take long to fill a block. The socket stays readable. */
enum { MOST_RECEIVES = 1024 };

enum { FRAME_HEADER_BYTES = 2 }; /* the least that a message takes on the wire */

enum { ASK_RETRY_MS = 50, LAST_REPLY_MS = 100 };

typedef struct {
    mc_topic_entry entry;
    bool started;
    int64_t last_number;
} topic_sequence;

static void for_topics(zsock_t *socket, const mc_input_config *config,
                       void (*set)(void *socket, const char *topic)) {
    if (config->socket.pattern != MC_PATTERN_PUB_SUB)
        return;
    if (config->topic_count == 0)
        set(socket, "");
    for (size_t i = 0; i < config->topic_count; i++)
        set(socket, config->topics[i]);
}

static bool has_same_topics(const mc_input_config *a, const mc_input_config *b) {
    bool is_same = a->topic_count == b->topic_count;
    for (size_t i = 0; is_same && i < a->topic_count; i++)
        is_same = streq(a->topics[i], b->topics[i]);
    return is_same;
}

/* libzmq counts subscriptions, so a topic that stays is never given up. */
void mc_pipeline_input_reconfigure(mc_pipeline_input *input, const mc_pipeline_config *pipeline,
                                   mc_format_reader *reader) {
    const mc_input_config *old = input->config, *config = &pipeline->from;
    if (!has_same_topics(old, config)) {
        for_topics(input->socket.zsock, config, zsock_set_subscribe);
        for_topics(input->socket.zsock, old, zsock_set_unsubscribe);
    }
    if (!old->sequence || !config->sequence || !streq(old->sequence, config->sequence))
        mc_topic_table_clear(&input->sequences);
    input->config = config;
    if (!reader)
        return;
    mc_format_reader_close(&input->reader);
    input->reader = *reader;
    *reader = (mc_format_reader){0};
    mc_config_unref(&input->reads_by);
    input->reads_by = mc_config_ref(pipeline->root);
}

void mc_pipeline_input_close(mc_pipeline_input *input) {
    mc_topic_table_clear(&input->sequences);
    mc_format_reader_close(&input->reader);
    mc_pipeline_socket_close(&input->socket);
    mc_config_unref(&input->opened_with);
    mc_config_unref(&input->reads_by);
}

/* It reads no further than libzmq has: another consumer may get what the producers still hold. */
void mc_pipeline_input_abandon(mc_pipeline_input *input) {
    size_t unread_bytes = mc_peers_kernel_bytes(&input->socket);
    int64_t count = 0;
    for (mc_msg msg = {0}; count < input->config->read_ahead &&
                           mc_frames_receive(zsock_resolve(input->socket.zsock), &msg);
         count++)
        mc_msg_clear(&msg);
    if (count || unread_bytes)
        mc_log_warning("pipeline %s: at least %lld messages and %zu more bytes had arrived, and "
                       "were not taken",
                       input->socket.pipeline, (long long)count, unread_bytes);
}

/* A number that does not rise is taken for a publisher that has started again. */
static mc_status count_missed(mc_pipeline_input *input, mc_stream_message *message, mc_error *err) {
    const char *field = input->config->sequence;
    mc_topic_entry *entry;
    int64_t number;
    if (mc_as_int(mc_map_get(message->meta, field), field, 0, INT64_MAX, &number, err))
        return mc_fail(err, MC_BAD_REQUEST, "sequence: in meta, %s", err->text);
    MC_TRY(mc_topic_table_find(&input->sequences, &message->topic, sizeof(topic_sequence), &entry,
                               err));
    topic_sequence *sequence = (topic_sequence *)entry;
    if (sequence->started && number > sequence->last_number)
        mc_count_missed(&input->port.missed, (uint64_t)(number - sequence->last_number - 1));
    sequence->started = true;
    sequence->last_number = number;
    return MC_OK;
}

int64_t mc_pipeline_input_end_turn(mc_pipeline_input *input, int64_t now_ms) {
    mc_requester *requester = &input->socket.requester;
    if (input->config->socket.pattern != MC_PATTERN_REQ || !input->port.wanted ||
        input->port.draining || !mc_peers_any(&input->socket))
        return MC_NEVER;
    int64_t due_ms = mc_requester_due_ms(requester, now_ms);
    if (due_ms > now_ms)
        return due_ms;
    const char *text = input->config->request;
    mc_msg request = {.count = 1};
    bool sent = mc_bytes_copy(text, strlen(text), request.few) &&
                mc_requester_send(requester, &request, now_ms);
    mc_msg_clear(&request);
    if (sent && requester->unanswered > 1)
        mc_peers_note_error(&input->socket,
                            &(mc_error){.text = "no answer within timeout_ms, so it asked again"});
    return sent ? mc_requester_due_ms(requester, now_ms) : now_ms + ASK_RETRY_MS;
}

bool mc_pipeline_input_receive(mc_pipeline_input *input, mc_msg *frames) {
    void *socket = zsock_resolve(input->socket.zsock);
    const char *reply = input->config->reply;
    switch (input->config->socket.pattern) {
    case MC_PATTERN_PUSH_PULL:
    case MC_PATTERN_PUB_SUB:
        return mc_frames_receive(socket, frames);
    case MC_PATTERN_REQ:
        return mc_requester_receive(&input->socket.requester, frames, input->socket.now_ms);
    case MC_PATTERN_REP:
        if (!mc_frames_receive(socket, frames))
            return false;
        TEMP_FAILURE_RETRY(zmq_send(socket, reply, strlen(reply), ZMQ_DONTWAIT));
        return true;
    }
    abort();
}

/* What the format has kept comes before what the socket holds. */
static mc_status next_message(mc_pipeline_input *input, mc_arena *arena, mc_stream_message *out,
                              mc_error *err) {
    for (int receives = 0;; receives++) {
        MC_TRY(mc_format_read_kept(&input->reader, input->port.closing, arena, out, err));
        if (out->frames.count || input->port.closing || receives == MOST_RECEIVES)
            return MC_OK;
        if (!mc_pipeline_input_receive(input, &out->frames))
            return MC_OK;
        input->socket.message_ms = input->socket.now_ms;
        input->port.received++;
        input->port.received_bytes += (int64_t)mc_msg_bytes(&out->frames) + FRAME_HEADER_BYTES;
        if (out->frames.count == 0) /* there was no memory for its frames */
            return mc_fail_memory(err);
        MC_TRY(mc_format_read(&input->reader, arena, out, err));
        if (out->frames.count)
            return MC_OK;
    }
}

static mc_status next(mc_input_port *port, mc_arena *arena, mc_stream_message *out, mc_error *err) {
    mc_pipeline_input *input = (mc_pipeline_input *)port;
    mc_status status = next_message(input, arena, out, err);
    mc_count_missed(&port->missed, (uint64_t)input->reader.missed);
    input->reader.missed = 0;
    bool is_numbered = input->config->sequence && !input->reader.format->own_sequence &&
                       out->frames.count && !out->is_meta_alone;
    if (is_numbered && status == MC_OK)
        status = count_missed(input, out, err);
    else if (is_numbered) /* a bad message was not missed, and its own fault is the one to report */
        count_missed(input, out, &(mc_error){0});
    if (status)
        mc_peers_note_error(&input->socket, err);
    return status;
}

/* On a busy host, a drain's quiet time can pass without libzmq's thread having had a turn. */
static bool has_unread(mc_input_port *port) {
    const mc_pipeline_socket *socket = &((mc_pipeline_input *)port)->socket;
    return mc_peers_kernel_bytes(socket) > 0 || zsock_events(socket->zsock) & ZMQ_POLLIN;
}

mc_status mc_pipeline_input_open(mc_pipeline_input *input, const mc_pipeline_config *pipeline,
                                 const mc_config *in_force, mc_error *err) {
    static const mc_input_ops ops = {.next = next, .has_unread = has_unread};
    const mc_input_config *config = &pipeline->from;
    size_t message_bytes = (size_t)pipeline->root->limits.message_bytes;
    input->port.ops = &ops;
    input->opened_with = mc_config_ref(pipeline->root);
    input->reads_by = mc_config_ref(pipeline->root);
    input->config = config;
    MC_TRY(mc_format_reader_open(&input->reader, &config->socket, message_bytes, err));
    MC_TRY(mc_pipeline_socket_open(&input->socket, &config->socket, pipeline->name, "from", err));
    zsock_set_rcvhwm(input->socket.zsock, (int)config->read_ahead);
    for_topics(input->socket.zsock, config, zsock_set_subscribe);
    if (config->socket.pattern == MC_PATTERN_REP)
        zsock_set_linger(input->socket.zsock, LAST_REPLY_MS);
    input->socket.requester.timeout_ms = config->timeout_ms;
    return mc_pipeline_socket_attach(&input->socket, in_force, err);
}
