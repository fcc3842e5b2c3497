/* The REP side of a stream: one message for each request.
 *
 * A real REP socket silently drops its answer to a peer that has gone. So the socket is a ROUTER
 * that refuses such an answer, which then goes to the next request. */
#ifndef MC_TRANSPORT_REPLIER_H
#define MC_TRANSPORT_REPLIER_H

#include "codec/msgpack/message.h"

typedef struct {
    void *socket;
    mc_msg envelope; /* of the request that is to be answered next, or empty */
} mc_replier;

/* `socket` is a ROUTER that has no connections yet. */
mc_replier mc_replier_over(void *socket);
void mc_replier_clear(mc_replier *replier);

/* Whether a request waits. It reads one from the socket if it has none. */
bool mc_replier_has_request(mc_replier *replier);

/* Sends the frames by reference, and leaves `answer` as it is. False if nobody has asked. */
bool mc_replier_send(mc_replier *replier, mc_msg *answer);

#endif
