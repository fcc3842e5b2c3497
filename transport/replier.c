#include "transport/replier.h"

#include "transport/frames.h"

#include <errno.h>

mc_replier mc_replier_over(void *socket) {
    zmq_setsockopt(socket, ZMQ_ROUTER_MANDATORY, &(int){1}, sizeof(int));
    zmq_setsockopt(socket, ZMQ_ROUTER_HANDOVER, &(int){1}, sizeof(int));
    return (mc_replier){.socket = socket};
}

void mc_replier_clear(mc_replier *replier) {
    mc_msg_clear(&replier->envelope);
}

/* The peer's address, and what comes up to an empty frame. A DEALER may send no such frame. */
static uint32_t envelope_size(mc_msg *request) {
    for (uint32_t i = 1; i + 1 < request->count; i++)
        if (mc_msg_frames(request)[i].size == 0)
            return i + 1;
    return 1;
}

bool mc_replier_has_request(mc_replier *replier) {
    mc_msg *request = &replier->envelope;
    if (request->count == 0 && mc_frames_receive(replier->socket, request))
        for (uint32_t size = envelope_size(request); request->count > size;)
            mc_bytes_unref(&mc_msg_frames(request)[--request->count]);
    return request->count > 0;
}

bool mc_replier_send(mc_replier *replier, mc_msg *answer) {
    while (mc_replier_has_request(replier)) {
        mc_msg whole = {0};
        mc_error err;
        if (mc_msg_share(&replier->envelope, &whole, &err) || mc_msg_share(answer, &whole, &err)) {
            mc_msg_clear(&whole);
            return false;
        }
        bool sent = mc_frames_send(replier->socket, NULL, 0, &whole);
        if (!sent && errno == EAGAIN)
            return false;
        mc_msg_clear(&replier->envelope);
        if (sent)
            return true;
    }
    return false;
}
