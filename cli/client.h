/* One connection to a broker, which fails rather than waits for a broker that is not there. */
#ifndef MC_CLI_CLIENT_H
#define MC_CLI_CLIENT_H

#include "broker/endpoint.h"
#include "codec/message.h"
#include "meshcast/slice.h"

#define MC_CONNECT_HELP                                                                            \
    "  --connect ENDPOINT  the broker (default: $MESHCAST_CONNECT, or " MC_DEFAULT_ENDPOINT ")\n"

typedef struct {
    const char *endpoint;
    int interrupt_fd;
    void *context, *socket, *monitor;
    bool lost;
} mc_client;

/* The flag's endpoint, else $MESHCAST_CONNECT, else the default. Fails if it is malformed. */
mc_status mc_client_endpoint(const char *flag, const char **out, mc_error *err);

/* Waits up to two seconds for the broker. Waits end with MC_CANCELLED once `interrupt_fd` (or -1)
 * is readable. The caller closes the client after a failure too. */
mc_status mc_client_open(mc_client *client, const char *endpoint, int interrupt_fd, mc_error *err);
void mc_client_close(mc_client *client);

mc_status mc_client_send(mc_client *client, mc_value request, mc_error *err);

/* Blocks until the next reply, which lives in `arena`, or until the connection is lost. */
mc_status mc_client_receive(mc_client *client, mc_arena *arena, mc_value *reply, mc_error *err);

/* The result of an op of the `broker` actor. */
mc_status mc_client_ask(mc_client *client, const char *op, mc_arena *arena, mc_value *result,
                        mc_error *err);

/* The same on a connection of its own. */
mc_status mc_client_ask_once(const char *endpoint, const char *op, mc_arena *arena,
                             mc_value *result, mc_error *err);

/* MC_OK, or the reply's error as "CODE: MESSAGE". */
mc_status mc_reply_status(mc_value reply, mc_error *err);

/* Whether it is one worker's reply in stream mode, which others follow. */
bool mc_reply_has_more(mc_value reply);

/* Item `index` of the list under `key`; nil if there is none. */
mc_value mc_reply_item(mc_value reply, const char *key, uint32_t index);

/* The `labels` and `sizes` of a reply, or of a mesh in a status, as a dense slice. */
mc_status mc_reply_shape(mc_value reply, mc_slice *out, mc_error *err);

#endif
