/* The topic prefixes that an XPUB socket's subscribers take. */
#ifndef MC_BROKER_PIPELINE_ENDS_SUBSCRIPTIONS_H
#define MC_BROKER_PIPELINE_ENDS_SUBSCRIPTIONS_H

#include "codec/base/buffer.h"

/* A list, which is NULL when empty. */
typedef struct mc_subscription mc_subscription;

/* Takes note of the changes that wait on the socket, or of a turn's worth of them. */
void mc_subscriptions_read(mc_subscription **list, void *socket);

/* Whether anybody takes a message that starts with this frame. */
bool mc_subscriptions_match(const mc_subscription *list, mc_bytes first);

void mc_subscriptions_clear(mc_subscription **list);

#endif
