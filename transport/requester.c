#include "transport/requester.h"

#include "transport/frames.h"

enum {
    /* libzmq reports a hang-up before it has handed over the peer's last answer, and would still
     * route a request to that peer. */
    SETTLE_MS = 100,
    /* A peer that was only slow answers every request, so they are repeated less and less often. */
    MOST_TIMEOUTS = 16
};

void mc_requester_note_hang_up(mc_requester *requester, int64_t now_ms) {
    requester->settled_ms = now_ms + SETTLE_MS;
}

static bool has_answer(const mc_requester *requester) {
    int events = 0;
    zmq_getsockopt(requester->socket, ZMQ_EVENTS, &events, &(size_t){sizeof events});
    return events & ZMQ_POLLIN;
}

int64_t mc_requester_due_ms(mc_requester *requester, int64_t now_ms) {
    if (requester->settled_ms > now_ms)
        return requester->settled_ms;
    if (requester->settled_ms) {
        if (has_answer(requester))
            return INT64_MAX;
        requester->settled_ms = 0;
        requester->unanswered = 0;
    }
    if (requester->unanswered == 0)
        return now_ms;
    if (requester->timeout_ms == 0 || (requester->ask_again_ms <= now_ms && has_answer(requester)))
        return INT64_MAX;
    return requester->ask_again_ms;
}

bool mc_requester_send(mc_requester *requester, mc_msg *request, int64_t now_ms) {
    mc_msg whole = {.count = 1, .few = {{.data = (uint8_t *)""}}};
    bool sent = mc_msg_share(request, &whole, &(mc_error){0}) == MC_OK &&
                mc_frames_send(requester->socket, NULL, 0, &whole);
    mc_msg_clear(&whole);
    if (!sent)
        return false;
    /* A peer that has answered some, and then no more, has lost the others. */
    if (requester->was_answered)
        requester->unanswered = 0;
    if (requester->unanswered == 0)
        requester->patience_ms = requester->timeout_ms;
    else if (requester->patience_ms < MOST_TIMEOUTS * requester->timeout_ms)
        requester->patience_ms *= 2;
    requester->unanswered++;
    requester->was_answered = false;
    requester->ask_again_ms = now_ms + requester->patience_ms;
    return true;
}

bool mc_requester_receive(mc_requester *requester, mc_msg *answer, int64_t now_ms) {
    if (!mc_frames_receive(requester->socket, answer))
        return false;
    mc_bytes *frames = mc_msg_frames(answer);
    if (answer->count > 1 && frames[0].size == 0) {
        answer->count--;
        memmove(frames, frames + 1, answer->count * sizeof *frames);
    }
    if (requester->unanswered)
        requester->unanswered--;
    requester->was_answered = true;
    requester->ask_again_ms = now_ms + requester->timeout_ms;
    return true;
}
