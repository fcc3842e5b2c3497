#include "cli/client.h"

#include "codec/select.h"
#include "codec/wire.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <zmq.h>

enum {
    CONNECT_MS = 2000,
    /* libzmq can report a disconnection before it hands over the last reply. The wait for that is
     * shorter than the one before reconnecting, so no request reaches a second broker. */
    LAST_REPLY_MS = 200,
    RECONNECT_MS = 300,
    /* A heartbeat waits behind a large frame, so this is generous. */
    SILENCE_MS = 30000
};

#define MONITOR "inproc://monitor"

mc_status mc_client_endpoint(const char *flag, const char **out, mc_error *err) {
    const char *variable = getenv("MESHCAST_CONNECT");
    *out = flag ? flag : variable && *variable ? variable : MC_DEFAULT_ENDPOINT;
    return mc_endpoint_check_connect(*out, err);
}

typedef enum { GOT_NOTHING, GOT_REPLY, GOT_EVENT, GOT_INTERRUPT } wake;

static wake wait_for(mc_client *client, long timeout_ms) {
    zmq_pollitem_t items[] = {{.socket = client->socket, .events = ZMQ_POLLIN},
                              {.socket = client->monitor, .events = ZMQ_POLLIN},
                              {.fd = client->interrupt_fd, .events = ZMQ_POLLIN}};
    while (zmq_poll(items, client->interrupt_fd < 0 ? 2 : 3, timeout_ms) < 0 && errno == EINTR)
        continue;
    return items[2].revents   ? GOT_INTERRUPT
           : items[0].revents ? GOT_REPLY
           : items[1].revents ? GOT_EVENT
                              : GOT_NOTHING;
}

static uint16_t take_event(mc_client *client) {
    uint16_t event = 0;
    zmq_recv(client->monitor, &event, sizeof event, 0);
    zmq_recv(client->monitor, NULL, 0, 0); /* the address */
    return event;
}

static bool set(void *socket, int option, int value) {
    return zmq_setsockopt(socket, option, &value, sizeof value) == 0;
}

static bool start_connecting(mc_client *client) {
    client->context = zmq_ctx_new();
    void *socket = client->socket = zmq_socket(client->context, ZMQ_DEALER);
    client->monitor = zmq_socket(client->context, ZMQ_PAIR);
    return socket && client->monitor && set(socket, ZMQ_LINGER, 0) &&
           set(client->monitor, ZMQ_LINGER, 0) && set(socket, ZMQ_RCVHWM, 0) &&
           set(socket, ZMQ_IPV6, strchr(client->endpoint, '[') != NULL) &&
           set(socket, ZMQ_RECONNECT_IVL, RECONNECT_MS) && set(socket, ZMQ_HEARTBEAT_IVL, 1000) &&
           set(socket, ZMQ_HEARTBEAT_TIMEOUT, SILENCE_MS) &&
           zmq_socket_monitor(socket, MONITOR,
                              ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_DISCONNECTED) == 0 &&
           zmq_connect(client->monitor, MONITOR) == 0 && zmq_connect(socket, client->endpoint) == 0;
}

mc_status mc_client_open(mc_client *client, const char *endpoint, int interrupt_fd, mc_error *err) {
    *client = (mc_client){.endpoint = endpoint, .interrupt_fd = interrupt_fd};
    if (!start_connecting(client))
        return mc_fail(err, MC_UNAVAILABLE, "cannot connect to %s: %s", endpoint,
                       zmq_strerror(errno));
    wake got = wait_for(client, CONNECT_MS);
    if (got == GOT_INTERRUPT)
        return mc_fail(err, MC_CANCELLED, "interrupted");
    if (got == GOT_NOTHING)
        return mc_fail(err, MC_UNAVAILABLE,
                       "no broker answers at %s; start one with `meshcast up`, or give --connect",
                       endpoint);
    if (got != GOT_EVENT || take_event(client) != ZMQ_EVENT_HANDSHAKE_SUCCEEDED)
        return mc_fail(err, MC_UNAVAILABLE, "what listens at %s is not a meshcast broker",
                       endpoint);
    return MC_OK;
}

void mc_client_close(mc_client *client) {
    if (client->socket) {
        zmq_socket_monitor(client->socket, NULL, 0);
        zmq_close(client->socket);
    }
    if (client->monitor)
        zmq_close(client->monitor);
    if (client->context)
        zmq_ctx_term(client->context);
    *client = (mc_client){0};
}

mc_status mc_client_send(mc_client *client, mc_value request, mc_error *err) {
    mc_msg msg = {0};
    mc_status status = mc_encode(request, MC_FRAMES_LARGE, &msg, err);
    if (status == MC_OK && !mc_wire_send(client->socket, NULL, 0, &msg))
        status = mc_fail(err, MC_UNAVAILABLE, "cannot send to %s: %s", client->endpoint,
                         zmq_strerror(errno));
    mc_msg_clear(&msg);
    return status;
}

mc_status mc_client_receive(mc_client *client, mc_arena *arena, mc_value *reply, mc_error *err) {
    mc_msg msg = {0};
    while (!mc_wire_receive(client->socket, &msg)) {
        wake got = wait_for(client, client->lost ? LAST_REPLY_MS : -1);
        if (got == GOT_INTERRUPT)
            return mc_fail(err, MC_CANCELLED, "interrupted");
        if (got == GOT_NOTHING)
            return mc_fail(err, MC_UNAVAILABLE,
                           "lost the broker at %s before its reply: it stopped, or the request "
                           "was far above its message_bytes. The request may have run",
                           client->endpoint);
        if (got == GOT_EVENT && take_event(client) == ZMQ_EVENT_DISCONNECTED)
            client->lost = true;
    }
    mc_status status = msg.count ? mc_decode(arena, mc_msg_frames(&msg), msg.count, reply, err)
                                 : mc_fail_memory(err);
    mc_msg_clear(&msg);
    if (status == MC_OK && mc_map_get(*reply, "ok").kind != MC_BOOLEAN)
        status = mc_fail(err, MC_FAILED, "it has no `ok`");
    if (status != MC_OK)
        mc_error_prefix(err, "cannot read the reply from %s", client->endpoint);
    return status;
}

mc_status mc_client_ask(mc_client *client, const char *op, mc_arena *arena, mc_value *result,
                        mc_error *err) {
    mc_value reply;
    MC_TRY(mc_client_send(
        client, MC_MAP_OF(mc_entry("actor", mc_str("broker")), mc_entry("op", mc_str(op))), err));
    MC_TRY(mc_client_receive(client, arena, &reply, err));
    *result = mc_map_get(reply, "result");
    MC_TRY(mc_reply_status(reply, err));
    return mc_as_kind(*result, "the broker's result", MC_MAP, err);
}

mc_status mc_client_ask_once(const char *endpoint, const char *op, mc_arena *arena,
                             mc_value *result, mc_error *err) {
    mc_client client;
    mc_status status = mc_client_open(&client, endpoint, -1, err);
    if (status == MC_OK)
        status = mc_client_ask(&client, op, arena, result, err);
    mc_client_close(&client);
    return status;
}

mc_status mc_reply_status(mc_value reply, mc_error *err) {
    if (mc_map_get(reply, "ok").boolean)
        return MC_OK;
    mc_value error = mc_map_get(reply, "error"), rank = mc_map_get(error, "rank");
    mc_value code = mc_map_get(error, "code"), message = mc_map_get(error, "message");
    const char *name = code.kind == MC_STR ? code.bytes : "failed";
    char where[40] = "";
    if (rank.kind == MC_INT)
        snprintf(where, sizeof where, " on rank %d", (int)rank.integer);
    return mc_fail(err, mc_status_from_name(name), "%s%s: %s", name, where,
                   message.kind == MC_STR ? message.bytes : "no cause was given");
}

bool mc_reply_has_more(mc_value reply) {
    return mc_value_equal(mc_map_get(reply, "more"), mc_bool(true));
}

mc_value mc_reply_item(mc_value reply, const char *key, uint32_t index) {
    mc_value list = mc_map_get(reply, key);
    return list.kind == MC_LIST && index < list.size ? list.items[index] : mc_nil();
}

mc_status mc_reply_shape(mc_value reply, mc_slice *out, mc_error *err) {
    int64_t sizes[MC_MESH_DIMS], count = 1;
    *out = (mc_slice){0};
    MC_TRY(mc_as_ints(mc_map_get(reply, "sizes"), "sizes", MC_MESH_DIMS, sizes, &out->ndim, err));
    for (int32_t d = out->ndim; d-- > 0; count *= sizes[d]) {
        const char *label;
        MC_TRY(mc_as_text(mc_reply_item(reply, "labels", d), "a label", &label, err));
        MC_TRY(mc_as_int(mc_int(sizes[d]), "a size", 1, MC_MAX_WORKERS / count, &sizes[d], err));
        snprintf(out->labels[d], sizeof out->labels[d], "%s", label);
        out->sizes[d] = (int32_t)sizes[d];
        out->strides[d] = (int32_t)count;
    }
    return MC_OK;
}
