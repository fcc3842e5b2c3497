/* A reply that must wait for something other than workers' results, such as a write to the disk.
 *
 * Whoever defers a reply ends it, once. If the request's deadline passes first, or it is
 * cancelled, or the broker stops, the client is told so at that time. The work then goes on, and
 * its end sends nothing, unless its owner has asked to be told instead. */
#ifndef MC_BROKER_CORE_CLIENTS_DEFERRED_REPLY_H
#define MC_BROKER_CORE_CLIENTS_DEFERRED_REPLY_H

#include "broker/core/clients/requester.h"

/* It must end the reply, and may stop other requests. */
typedef void mc_abandon_function(void *context, const mc_error *why);

typedef struct mc_deferred_reply {
    struct mc_deferred_reply *prev,
        *next;              /* in the core's list, by deadline, until it is answered */
    mc_requester requester; /* its arena holds this struct */
    const char *awaited;
    int64_t deadline_ms;
    bool is_answered;
    mc_abandon_function *abandon;
    void *context;
} mc_deferred_reply;

/* `awaited` is a constant such as "the restart", for the timeout's message. The deadline is the
 * request's timeout from now. NULL when there is no memory. */
mc_deferred_reply *mc_deferred_reply_new(mc_core *core, const mc_requester *requester,
                                         const char *awaited);

void mc_deferred_reply_set_deadline(mc_core *core, mc_deferred_reply *reply, int64_t deadline_ms);

void mc_deferred_reply_on_abandon(mc_deferred_reply *reply, mc_abandon_function *abandon,
                                  void *context);

/* Each of these frees the reply, and allows NULL. The last is for a caller that sends its own. */
void mc_deferred_reply_succeed(mc_core *core, mc_deferred_reply **reply, mc_value result);
void mc_deferred_reply_fail(mc_core *core, mc_deferred_reply **reply, const mc_error *why);
void mc_deferred_reply_fail_with_detail(mc_core *core, mc_deferred_reply **reply,
                                        const mc_error *why, const char *detail);
void mc_deferred_reply_destroy(mc_core *core, mc_deferred_reply **reply);

/* For a result that may be large. If it passes a limit, the client gets the error instead. */
mc_status mc_deferred_reply_succeed_if_room(mc_core *core, mc_deferred_reply **reply,
                                            mc_value result, mc_error *err);

/* For `broker.cancel`: the client's with that id, or with NULL all of them. Gives their count. */
int64_t mc_deferred_replies_cancel_own(mc_core *core, const mc_client_entry *client,
                                       const mc_value *id);

/* Answers those whose deadline has passed, and gives the next deadline. */
int64_t mc_deferred_replies_tick(mc_core *core);

void mc_deferred_replies_cancel(mc_core *core, const char *message);

#endif
