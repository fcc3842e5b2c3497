/* The peers that send requests, and what the broker holds for each. A pipeline counts as a client.
 */
#ifndef MC_BROKER_CORE_CLIENTS_CLIENT_H
#define MC_BROKER_CORE_CLIENTS_CLIENT_H

#include "broker/core/containers.h"
#include "broker/core/core.h"
#include "broker/core/meter.h"

struct mc_request;

typedef enum { MC_CLIENT_SOCKET, MC_CLIENT_PIPELINE } mc_client_kind;

typedef struct mc_client_entry {
    mc_client_kind kind;
    struct mc_pipeline *pipeline; /* or NULL */
    mc_bytes address;             /* on the socket */
    struct mc_request *requests;  /* those that have not ended */
    size_t pending_bytes;         /* what those cost at admission */
    mc_meter *unread;             /* NULL for a pipeline, which bounds what it holds itself */
    size_t unmetered_bytes;       /* of small replies since the last one that was charged */
    int64_t awaited_copy;         /* by its last reply; see actions.h */
    int32_t warnings;             /* refusals since it stopped reading */
    int64_t undelivered_replies;
    int64_t refused_for_room;
    struct mc_id_entry *by_id; /* id_index.c */
    size_t deferred_replies;   /* deferred_reply.c */
    UT_hash_handle hh;
} mc_client_entry;

typedef struct {
    mc_client_entry *by_address;
    struct mc_pipeline_client *pipelines; /* pipeline_client.c */
    size_t sweep_at_count;
    int64_t refused_for_room;
    mc_meter *unread;                   /* by all of them */
    struct mc_deferred_reply *deferred; /* deferred_reply.c: those not yet answered */
} mc_clients;

/* False when there is no memory. Clear it after that too. */
bool mc_clients_init(mc_clients *clients);
void mc_clients_clear(mc_clients *clients);

/* Adds it if it is new. NULL when there is no memory. */
mc_client_entry *mc_client_find(mc_core *core, mc_bytes address);

void mc_client_add_request(mc_client_entry *client, struct mc_request *request);
void mc_client_remove_request(mc_client_entry *client, struct mc_request *request);

/* Something of this client's, or with NULL of a batch, was refused, as the broker holds too much.
 */
void mc_client_note_no_room(mc_core *core, mc_client_entry *client);

static inline size_t mc_client_unread_bytes(const mc_client_entry *client) {
    return client && client->unread ? mc_meter_bytes(client->unread) : 0;
}

typedef enum {
    MC_CLIENT_READING,
    MC_CLIENT_BEHIND, /* it has left too many replies unread: refuse the request */
    MC_CLIENT_IGNORED /* and has been told so often enough: drop it */
} mc_client_standing;

/* Call it once for each request. */
mc_client_standing mc_client_review(const mc_core *core, mc_client_entry *client);

/* Takes the reply, which awaits `copy` (or 0). `id` is for a pipeline. */
mc_status mc_client_queue_reply(mc_core *core, mc_client_entry *client, mc_msg *reply, int64_t id,
                                int64_t copy, mc_error *err);

#endif
