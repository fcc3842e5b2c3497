#include "broker/core/clients/id_index.h"
#include "broker/core/state.h"

enum {
    /* A client that has stopped reading is told so this often. After that, a refusal would only be
     * one more reply to hold. */
    MOST_WARNINGS = 1000,
    FRAME_OVERHEAD = 256, /* what a queued frame costs besides its bytes */
    METER_STEP_BYTES = 16 << 10
};

bool mc_clients_init(mc_clients *clients) {
    *clients = (mc_clients){.unread = mc_meter_new(NULL)};
    return clients->unread != NULL;
}

static void forget(mc_clients *clients, mc_client_entry *client) {
    assert(!client->requests && client->pending_bytes == 0 && !client->deferred_replies);
    HASH_DEL(clients->by_address, client); // NOLINT(clang-analyzer-unix.Malloc): misreads uthash
    mc_bytes_unref(&client->address);
    mc_meter_destroy(&client->unread);
    free(client);
}

void mc_clients_clear(mc_clients *clients) {
    mc_client_entry *client, *next;
    HASH_ITER(hh, clients->by_address, client, next) {
        forget(clients, client);
    }
    mc_meter_destroy(&clients->unread);
}

/* A ROUTER does not say when a peer leaves, so idle clients are forgotten as the table doubles. */
static void forget_idle(mc_core *core) {
    mc_clients *clients = &core->clients;
    mc_client_entry *client, *next;
    HASH_ITER(hh, clients->by_address, client, next) {
        if (!client->requests && !client->deferred_replies && mc_client_unread_bytes(client) == 0 &&
            client->awaited_copy <= core->actions.released)
            forget(clients, client);
    }
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): as above
    clients->sweep_at_count = 2 * (size_t)HASH_COUNT(clients->by_address) + 64;
}

static mc_client_entry *add(mc_clients *clients, mc_bytes address) {
    mc_client_entry *client = malloc(sizeof *client);
    if (!client)
        return NULL;
    *client = (mc_client_entry){.kind = MC_CLIENT_SOCKET, .unread = mc_meter_new(clients->unread)};
    if (client->unread)
        HASH_ADD_KEYPTR(hh, clients->by_address, address.data, address.size, client);
    if (!client->hh.tbl) {
        mc_meter_destroy(&client->unread);
        free(client);
        return NULL;
    }
    client->address = mc_bytes_ref(address);
    return client;
}

mc_client_entry *mc_client_find(mc_core *core, mc_bytes address) {
    mc_clients *clients = &core->clients;
    mc_client_entry *client;
    HASH_FIND(hh, clients->by_address, address.data, address.size, client);
    if (client)
        return client;
    if (HASH_COUNT(clients->by_address) >= clients->sweep_at_count)
        forget_idle(core);
    return add(clients, address);
}

void mc_client_add_request(mc_client_entry *client, mc_request *request) {
    DL_APPEND(client->requests, request);
    client->pending_bytes += request->bytes;
}

void mc_client_remove_request(mc_client_entry *client, mc_request *request) {
    assert(client->pending_bytes >= request->bytes);
    if (request->id_entry)
        mc_id_index_remove(client, request);
    DL_DELETE(client->requests, request);
    client->pending_bytes -= request->bytes;
}

mc_client_standing mc_client_review(const mc_core *core, mc_client_entry *client) {
    if (mc_client_unread_bytes(client) <= (size_t)core->config->limits.queue_bytes / 4) {
        client->warnings = 0;
        return MC_CLIENT_READING;
    }
    if (client->warnings == MOST_WARNINGS)
        return MC_CLIENT_IGNORED;
    client->warnings++;
    return MC_CLIENT_BEHIND;
}

/* Replies leave in order, so one charge can stand for a run of small ones before it. */
static mc_status charge(const mc_core *core, mc_client_entry *client, mc_msg *reply,
                        mc_error *err) {
    client->unmetered_bytes += mc_msg_bytes(reply) + (size_t)reply->count * FRAME_OVERHEAD;
    if (client->unmetered_bytes < METER_STEP_BYTES &&
        client->unmetered_bytes < (size_t)core->config->limits.queue_bytes / 64)
        return MC_OK;
    MC_TRY(mc_meter_charge(client->unread, client->unmetered_bytes, reply, err));
    client->unmetered_bytes = 0;
    return MC_OK;
}

mc_status mc_client_queue_reply(mc_core *core, mc_client_entry *client, mc_msg *reply, int64_t id,
                                int64_t copy, mc_error *err) {
    if (client->unread && charge(core, client, reply, err)) {
        mc_msg_clear(reply);
        return err->code;
    }
    if (copy)
        client->awaited_copy = copy;
    mc_action action = {.kind = client->kind == MC_CLIENT_PIPELINE ? MC_TO_PIPELINE : MC_TO_CLIENT,
                        .pipeline = client->pipeline,
                        .address = mc_bytes_ref(client->address),
                        .msg = mc_msg_take(reply),
                        .id = id};
    return mc_emit_after_copy(core, &action, client->awaited_copy) ? MC_OK : mc_fail_memory(err);
}

void mc_core_client_unreachable(mc_core *core, mc_bytes address) {
    mc_client_entry *client;
    HASH_FIND(hh, core->clients.by_address, address.data, address.size, client);
    if (client)
        client->undelivered_replies++;
    core->counters.undelivered_replies++;
}

void mc_client_note_no_room(mc_core *core, mc_client_entry *client) {
    if (client)
        client->refused_for_room++;
    core->clients.refused_for_room++;
}

mc_backlog mc_core_backlog(const mc_core *core, mc_bytes address) {
    const mc_client_entry *client;
    HASH_FIND(hh, core->clients.by_address, address.data, address.size, client);
    if (!client)
        return (mc_backlog){.others_refused = core->clients.refused_for_room};
    return (mc_backlog){.unread_bytes = mc_meter_bytes(client->unread),
                        .read_bytes = mc_meter_released(client->unread),
                        .others_refused =
                            core->clients.refused_for_room - client->refused_for_room};
}

void mc_core_client_dropped(mc_core *core) {
    core->counters.dropped_clients++;
}
