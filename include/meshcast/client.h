/* Calling a broker. One thread at a time may use a client. A signal never ends a wait early. */
#ifndef MESHCAST_CLIENT_H
#define MESHCAST_CLIENT_H

#include "meshcast/any.h"
#include "meshcast/error.h"
#include "meshcast/slice.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mc_client mc_client;

/* It owns all that it points to, and may outlive its client. It only ever gains fields at its end.
 */
typedef struct {
    int64_t id;
    bool more;          /* one worker's reply in `stream` mode; the final one follows */
    mc_error error;     /* the first cause; its code is MC_OK if all went well */
    mc_slice shape;     /* the labels and sizes of the selection, in a final reply */
    int32_t count;      /* of its workers; 0 if none was asked */
    mc_any result;      /* with `join`, `first` or `stream`, from `broker`, or of a lone worker */
    mc_any whole;       /* the reply's map: `ranks`, `meta`, and in a stream `cast_rank` */
    bool partial;       /* with `more`: a value that a handler has emitted ahead of its result */
    const char *detail; /* more on `error`, in several lines, such as a traceback; or NULL */
} mc_reply;

/* Waits up to two seconds for the broker. NULL means $MESHCAST_CONNECT, or else the default. An
 * inproc:// endpoint reaches a broker that this process embeds. */
mc_status mc_client_connect(const char *endpoint, mc_client **out, mc_error *err);

/* The same under CURVE, with the client's NAME.key_secret and the broker's NAME.key. NULL means
 * $MESHCAST_KEY and $MESHCAST_BROKER_KEY, as mc_client_connect does, and "" means no key. An
 * inproc:// endpoint ignores them. Being turned away is MC_DENIED. */
mc_status mc_client_connect_with_keys(const char *endpoint, const char *key_path,
                                      const char *broker_key_path, mc_client **out, mc_error *err);

/* A client takes in replies as fast as they come, read or not. With this it takes in at most
 * `replies` unread ones, so that reading partial results slowly slows their handler. Call it before
 * the first request. It has no effect on an inproc:// endpoint, where that is always so. */
mc_status mc_client_limit_read_ahead(mc_client *client, int32_t replies, mc_error *err);

/* Drops the replies that were not received. */
void mc_client_destroy(mc_client **client);

/* Sends a request to `name`, "ACTOR.OP", and blocks for its reply. `keys` has the request's other
 * keys, such as `select` and `timeout_ms`. Either map may be nil.
 *
 * It fails with the reply's error, and then still gives the reply, which has the other workers'
 * results. `*out` is NULL if none came. Losing the broker is MC_UNAVAILABLE, for this call and all
 * later ones. */
mc_status mc_client_call(mc_client *client, const char *name, mc_any args, mc_any keys,
                         mc_reply **out, mc_error *err);

/* Sends a request without waiting. `id` may be NULL; ids count up from 1. */
mc_status mc_client_send(mc_client *client, const char *name, mc_any args, mc_any keys, int64_t *id,
                         mc_error *err);

/* The next reply to what mc_client_send sent, failing as mc_client_call does. After `wait_ms`
 * (-1: no limit) it gives MC_TIMEOUT and no reply, and may be called again. */
mc_status mc_client_receive(mc_client *client, int64_t wait_ms, mc_reply **out, mc_error *err);

/* One worker's result, or that worker's own error. `coords` has shape.ndim indices. */
mc_status mc_reply_get(const mc_reply *reply, int32_t cast_rank, mc_any *out, mc_error *err);
mc_status mc_reply_get_at(const mc_reply *reply, const int32_t *coords, mc_any *out, mc_error *err);

void mc_reply_destroy(mc_reply **reply);

/* Gives an array with a dtype and shape uninitialised `data`, which is sent without a copy: to a
 * broker of this host and user, as shared memory. Fill it first, and do not write to it once it has
 * been sent. Free it at any time and take another; the memory is pooled. */
mc_status mc_array_alloc(mc_array *array, mc_error *err);
void mc_array_free(mc_array *array);

#ifdef __cplusplus
}
#endif
#endif
