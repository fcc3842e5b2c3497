/* The public client. It numbers its requests, and converts between the caller's mc_any and
 * mc_value; connection.c does the I/O, on the caller's thread. A reply that arrives while
 * mc_client_call waits for another is put aside for mc_client_receive. */
#include "meshcast/client.h"

#include "clients/c/connection.h"
#include "codec/protocol/worker_link.h"
#include "codec/value/public_value.h"
#include "transport/shm/shm_pool.h"

#include <stdlib.h>
#include <utlist.h>

/* The public reply comes first, so that a pointer to it is one to this. It lives in `arena`. */
typedef struct owned_reply {
    mc_reply reply;
    mc_arena *arena;
    mc_value map;
    struct owned_reply *prev, *next;
} owned_reply;

struct mc_client {
    mc_connection connection;
    int64_t last_id;
    int64_t awaited;    /* final replies still to come from the broker */
    owned_reply *early; /* what arrived while mc_client_call waited for another */
    char endpoint[];
};

mc_status mc_client_connect_with_keys(const char *endpoint, const char *key_path,
                                      const char *broker_key_path, mc_client **out, mc_error *err) {
    endpoint = endpoint ? endpoint : mc_connection_default();
    mc_client *client = calloc(1, sizeof *client + strlen(endpoint) + 1);
    *out = client;
    if (!client)
        return mc_fail_memory(err);
    memcpy(client->endpoint, endpoint, strlen(endpoint) + 1);
    mc_connect_options options = {
        .endpoint = client->endpoint, .key_path = key_path, .broker_key_path = broker_key_path};
    mc_status status = mc_connection_open(&client->connection, &options, -1, err);
    if (status)
        mc_client_destroy(out);
    return status;
}

mc_status mc_client_connect(const char *endpoint, mc_client **out, mc_error *err) {
    return mc_client_connect_with_keys(endpoint, NULL, NULL, out, err);
}

mc_status mc_client_limit_read_ahead(mc_client *client, int32_t replies, mc_error *err) {
    if (replies < 1)
        return mc_fail(err, MC_BAD_ARGUMENT, "the read-ahead must be at least 1 reply, not %d",
                       replies);
    if (client->last_id)
        return mc_fail(err, MC_BAD_REQUEST, "limit the read-ahead before the first request");
    return mc_connection_limit_read_ahead(&client->connection, replies, err);
}

void mc_reply_destroy(mc_reply **reply) {
    mc_arena *arena = *reply ? ((owned_reply *)*reply)->arena : NULL;
    mc_arena_destroy(&arena);
    *reply = NULL;
}

void mc_client_destroy(mc_client **client) {
    if (!*client)
        return;
    for (owned_reply *item = (*client)->early, *next; item; item = next) {
        next = item->next;
        mc_reply_destroy(&(mc_reply *){&item->reply});
    }
    mc_connection_close(&(*client)->connection);
    free(*client);
    *client = NULL;
}

/* ---- Requests ---- */

static mc_status check_keys(mc_value keys, bool waits, mc_error *err) {
    static const char *const own[] = {"actor", "op", "args", "id", "frames"};
    if (keys.kind)
        MC_TRY(mc_as_kind(keys, "keys", MC_MAP, err));
    for (size_t i = 0; i < MC_COUNT(own); i++)
        if (mc_map_get(keys, own[i]).kind)
            return mc_fail(err, MC_BAD_REQUEST, "the client itself sets the key '%s'", own[i]);
    if (waits && mc_value_is(mc_map_get(keys, "mode"), "stream"))
        return mc_fail(err, MC_BAD_REQUEST,
                       "mode stream has several replies: use mc_client_send and mc_client_receive");
    return MC_OK;
}

/* `given` is [args, keys, name]. */
static mc_status send_request(mc_client *client, mc_arena *arena, mc_any given, bool waits,
                              mc_error *err) {
    mc_value parts;
    MC_TRY(mc_any_import(arena, given, &parts, err));
    mc_value request = parts.items[1];
    const char *name = parts.items[2].kind ? parts.items[2].bytes : "", *dot = strchr(name, '.');
    if (!dot)
        return mc_fail(err, MC_BAD_REQUEST, "expected a name as ACTOR.OP, not '%.80s'", name);
    MC_TRY(check_keys(request, waits, err));
    const mc_pair own[] = {
        mc_entry("actor", mc_str(mc_arena_text(arena, name, (size_t)(dot - name)))),
        mc_entry("op", mc_str(dot + 1)), mc_entry("args", parts.items[0]),
        mc_entry("id", mc_int(client->last_id + 1)), mc_entry("frames", mc_bool(true))};
    for (size_t i = 0; i < MC_COUNT(own); i++)
        request = mc_map_with(arena, request, own[i].key.bytes, own[i].value);
    MC_TRY(mc_arena_check(arena, err));
    MC_TRY(waits ? mc_connection_send(&client->connection, request, err)
                 : mc_connection_send_pipelined(&client->connection, request, err));
    client->last_id++;
    client->awaited++;
    return MC_OK;
}

static mc_status submit(mc_client *client, const char *name, mc_any args, mc_any keys, bool waits,
                        mc_error *err) {
    mc_arena *arena = mc_arena_new();
    if (arena && client->connection.channel.id.token)
        mc_arena_set_allocator(arena, mc_shm_alloc);
    mc_status status =
        send_request(client, arena, MC_LIST_FROM(args, keys, mc_any_text(name)), waits, err);
    mc_arena_destroy(&arena);
    return status;
}

mc_status mc_client_send(mc_client *client, const char *name, mc_any args, mc_any keys, int64_t *id,
                         mc_error *err) {
    MC_TRY(submit(client, name, args, keys, false, err));
    if (id)
        *id = client->last_id;
    return MC_OK;
}

/* ---- Replies ---- */

static mc_status read_reply(mc_client *client, int64_t wait_ms, owned_reply *item, mc_error *err) {
    mc_reply *reply = &item->reply;
    MC_TRY(mc_connection_receive(&client->connection, wait_ms, item->arena, &item->map, err));
    mc_value id = mc_map_get(item->map, "id");
    reply->id = id.kind == MC_INT ? id.integer : 0;
    reply->more = mc_reply_has_more(item->map);
    reply->partial = mc_reply_is_partial(item->map);
    if (!reply->more)
        client->awaited--;
    mc_reply_status(item->map, &reply->error);
    reply->detail = mc_error_detail_of(mc_map_get(item->map, "error"));
    if (mc_map_get(item->map, "sizes").kind) {
        MC_TRY(mc_reply_shape(item->map, &reply->shape, err));
        reply->count = mc_slice_count(&reply->shape);
    }
    MC_TRY(mc_any_export(item->arena, item->map, false, &reply->whole, err));
    mc_any results = mc_any_get(reply->whole, "results");
    reply->result = results.size == 1 ? mc_any_at(results, 0) : mc_any_get(reply->whole, "result");
    return MC_OK;
}

static mc_status receive(mc_client *client, int64_t wait_ms, owned_reply **out, mc_error *err) {
    mc_arena *arena = mc_arena_new();
    *out = arena ? mc_arena_alloc(arena, 1, sizeof **out) : NULL;
    if (*out)
        (*out)->arena = arena;
    mc_status status = *out ? read_reply(client, wait_ms, *out, err) : mc_fail_memory(err);
    if (status)
        mc_arena_destroy(&arena);
    return status;
}

static mc_status hand_out(owned_reply *item, mc_reply **out, mc_error *err) {
    *out = &item->reply;
    if (item->reply.error.code)
        *err = item->reply.error;
    return item->reply.error.code;
}

mc_status mc_client_receive(mc_client *client, int64_t wait_ms, mc_reply **out, mc_error *err) {
    owned_reply *item = client->early;
    *out = NULL;
    if (item)
        DL_DELETE(client->early, item);
    else if (client->awaited <= 0)
        return mc_fail(err, MC_BAD_REQUEST, "no request is waiting for a reply");
    else
        MC_TRY(receive(client, wait_ms, &item, err));
    return hand_out(item, out, err);
}

mc_status mc_client_call(mc_client *client, const char *name, mc_any args, mc_any keys,
                         mc_reply **out, mc_error *err) {
    *out = NULL;
    MC_TRY(submit(client, name, args, keys, true, err));
    for (owned_reply *item;;) {
        MC_TRY(receive(client, -1, &item, err));
        if (item->reply.id == client->last_id)
            return hand_out(item, out, err);
        DL_APPEND(client->early, item);
    }
}

mc_status mc_reply_get(const mc_reply *reply, int32_t cast_rank, mc_any *out, mc_error *err) {
    mc_any results = mc_any_get(reply->whole, "results");
    *out = mc_any_nil();
    if (!results.kind && reply->error.code) {
        *err = reply->error;
        return err->code;
    }
    if (!results.kind)
        return mc_fail(err, MC_NOT_FOUND, "this reply has no result per worker; see its `result`");
    if (cast_rank < 0 || cast_rank >= reply->count)
        return mc_fail(err, MC_BAD_SELECTION, "cast rank %d is outside 0..%d", cast_rank,
                       reply->count - 1);
    mc_value error =
        mc_reply_item(((const owned_reply *)reply)->map, "errors", (uint32_t)cast_rank);
    if (error.kind)
        return mc_error_from_value(error, err);
    *out = mc_any_at(results, (size_t)cast_rank);
    return MC_OK;
}

mc_status mc_reply_get_at(const mc_reply *reply, const int32_t *coords, mc_any *out,
                          mc_error *err) {
    const mc_slice *shape = &reply->shape;
    int32_t cast_rank = 0;
    *out = mc_any_nil();
    for (int32_t d = 0; d < shape->ndim; d++) {
        if (coords[d] < 0 || coords[d] >= shape->sizes[d])
            return mc_fail(err, MC_BAD_SELECTION, "%s=%d is outside 0..%d", shape->labels[d],
                           coords[d], shape->sizes[d] - 1);
        cast_rank += coords[d] * shape->strides[d];
    }
    return mc_reply_get(reply, cast_rank, out, err);
}
