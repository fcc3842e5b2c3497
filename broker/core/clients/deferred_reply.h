/* A reply that must wait for something other than workers' results, such as a write to the disk.
 *
 * Whoever defers a reply ends it, once. If the request's deadline passes first, or the broker
 * stops, the client is told so at that time; the work goes on, and its end then sends nothing. */
#ifndef MC_BROKER_CORE_CLIENTS_DEFERRED_REPLY_H
#define MC_BROKER_CORE_CLIENTS_DEFERRED_REPLY_H

#include "broker/core/clients/requester.h"

typedef struct mc_deferred_reply {
    struct mc_deferred_reply *prev, *next; /* in the core's list, until it is answered */
    mc_requester requester;                /* its arena holds this struct */
    const char *awaited;
    int64_t deadline_ms;
    bool is_answered;
} mc_deferred_reply;

/* `awaited` is a constant such as "the restart", for the timeout's message. The deadline is the
 * request's timeout from now. NULL when there is no memory. */
mc_deferred_reply *mc_deferred_reply_new(mc_core *core, const mc_requester *requester,
                                         const char *awaited);

/* Each of these frees the reply, and allows NULL. The last is for a caller that sends its own. */
void mc_deferred_reply_succeed(mc_core *core, mc_deferred_reply **reply, mc_value result);
void mc_deferred_reply_fail(mc_core *core, mc_deferred_reply **reply, const mc_error *why);
void mc_deferred_reply_destroy(mc_core *core, mc_deferred_reply **reply);

/* Answers those whose deadline has passed, and gives the next deadline. */
int64_t mc_deferred_replies_tick(mc_core *core);

void mc_deferred_replies_cancel(mc_core *core, const char *message);

#endif
