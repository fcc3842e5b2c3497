/* The REQ side of a stream, which outlasts its peer's restart and its silence.
 *
 * A real REQ socket waits for ever for a peer that has restarted. Relaxed, it discards the late
 * answer to an earlier request, and that answer may be a message of the stream. So the socket is a
 * DEALER that sends REQ's envelope, every answer is taken, and this decides when to send. */
#ifndef MC_TRANSPORT_REQUESTER_H
#define MC_TRANSPORT_REQUESTER_H

#include "codec/msgpack/message.h"

typedef struct {
    void *socket;       /* a DEALER, without ZMQ_IMMEDIATE, which would drop unread answers */
    int64_t timeout_ms; /* the silence after which it asks again; 0 for never */

    int64_t unanswered;
    int64_t patience_ms, ask_again_ms;
    bool was_answered;  /* since it last sent */
    int64_t settled_ms; /* 0, or when a hang-up makes it forget what is unanswered */
} mc_requester;

/* A peer has left, perhaps with a request. */
void mc_requester_note_hang_up(mc_requester *requester, int64_t now_ms);

/* When a request may be sent: a time that has come, a later one, or INT64_MAX for after an answer.
 * Send only while a peer is connected, or libzmq keeps the request for the next. */
int64_t mc_requester_due_ms(mc_requester *requester, int64_t now_ms);

/* Sends the frames by reference, and leaves `request` as it is. False if the socket is full. */
bool mc_requester_send(mc_requester *requester, mc_msg *request, int64_t now_ms);

/* As mc_frames_receive, without the envelope. */
bool mc_requester_receive(mc_requester *requester, mc_msg *answer, int64_t now_ms);

#endif
