/* Who sent a request, and what it says. */
#ifndef MC_BROKER_CORE_CLIENTS_REQUESTER_H
#define MC_BROKER_CORE_CLIENTS_REQUESTER_H

#include "broker/core/clients/client.h"
#include "codec/protocol/request_keys.h"

typedef struct {
    mc_client_entry *client;  /* NULL where the broker itself asks */
    const mc_bytes *envelope; /* frames that each reply must start with */
    uint32_t envelope_count;
    mc_request_keys keys;
    bool needs_state; /* a pipeline's step that must not run on a restarted worker */
    size_t bytes;     /* on the wire */
    mc_arena *arena;  /* holds the keys' values */
} mc_requester;

/* Copies into `arena` what an admitted request's replies repeat, so that its message can be freed.
 * The rest becomes nil or NULL, the actor and op too, which the call's header has. */
mc_status mc_requester_copy(const mc_requester *from, mc_arena *arena, mc_requester *to,
                            mc_error *err);

#endif
