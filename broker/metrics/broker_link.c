#include "broker/metrics/broker_link.h"

#include "codec/protocol/request_keys.h"
#include "transport/frames.h"

enum {
    ANSWER_MS = 2000,
    /* Between two requests, so that a flood of scrapes costs routing little. */
    PACE_MS = 10
};

mc_status mc_broker_link_open(mc_broker_link *link, const char *endpoint, const char *name,
                              mc_error *err) {
    char identity[64];
    snprintf(identity, sizeof identity, "%s%s", MC_METRICS_CLIENT_ID, name);
    link->socket = zsock_new(ZMQ_DEALER);
    if (link->socket)
        zsock_set_identity(link->socket, identity);
    if (!link->socket || zmq_connect(zsock_resolve(link->socket), endpoint) != 0)
        return mc_fail(err, MC_FAILED, "cannot reach the broker: %s", zmq_strerror(errno));
    return MC_OK;
}

void mc_broker_link_close(mc_broker_link *link) {
    zsock_destroy(&link->socket);
}

static mc_status send_request(mc_broker_link *link, const char *op, mc_value args, mc_error *err) {
    link->id++;
    mc_value request = MC_MAP_OF(mc_entry("actor", mc_str("broker")), mc_entry("op", mc_str(op)),
                                 mc_entry("args", args), mc_entry("id", mc_int(link->id)),
                                 mc_entry("frames", mc_bool(true)));
    mc_msg msg = {0};
    mc_status status = mc_encode(request, MC_FRAMES_NEVER, &msg, err);
    if (status == MC_OK && !mc_frames_send(zsock_resolve(link->socket), NULL, 0, &msg))
        status = mc_fail(err, MC_UNAVAILABLE, "the broker takes no requests");
    mc_msg_clear(&msg);
    return status;
}

/* Skips the replies to requests that were given up. */
static mc_status await_reply(mc_broker_link *link, mc_arena *arena, mc_value *reply,
                             mc_error *err) {
    zmq_pollitem_t source = {.socket = zsock_resolve(link->socket), .events = ZMQ_POLLIN};
    int64_t end_ms = zclock_mono() + ANSWER_MS;
    for (int64_t left_ms = ANSWER_MS; left_ms > 0; left_ms = end_ms - zclock_mono()) {
        mc_msg msg = {0};
        if (zmq_poll(&source, 1, left_ms) <= 0 || !mc_frames_receive(source.socket, &msg))
            continue;
        mc_status status = msg.count ? mc_decode(arena, mc_msg_frames(&msg), msg.count, reply, err)
                                     : mc_fail_memory(err);
        mc_msg_clear(&msg);
        if (status || mc_value_equal(mc_map_get(*reply, "id"), mc_int(link->id)))
            return status;
    }
    return mc_fail(err, MC_TIMEOUT, "the broker has not answered for %d s", ANSWER_MS / 1000);
}

mc_status mc_broker_link_ask(mc_broker_link *link, const char *op, mc_value args, mc_arena *arena,
                             mc_value *result, mc_error *err) {
    mc_value reply;
    int64_t early_ms = link->ask_at_ms - zclock_mono();
    if (early_ms > 0)
        zclock_sleep((int)early_ms);
    MC_TRY(send_request(link, op, args, err));
    MC_TRY(await_reply(link, arena, &reply, err));
    link->ask_at_ms = zclock_mono() + PACE_MS;
    *result = mc_map_get(reply, "result");
    mc_value cause = mc_map_get(mc_map_get(reply, "error"), "message");
    return cause.kind ? mc_fail(err, MC_FAILED, "%s", cause.bytes) : MC_OK;
}
