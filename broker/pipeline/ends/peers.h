/* What becomes of the connections of a pipeline's socket.
 *
 * A ZeroMQ socket says nothing of a peer that is absent, has left or is refused. Its monitor's
 * events give each endpoint a problem, which is logged and shown in `status` until it has passed.
 */
#ifndef MC_BROKER_PIPELINE_ENDS_PEERS_H
#define MC_BROKER_PIPELINE_ENDS_PEERS_H

#include "broker/pipeline/ends/socket.h"

/* Both set errno when they fail. */
bool mc_peers_open(mc_pipeline_socket *socket);
bool mc_peers_connect(mc_pipeline_socket *socket, mc_pipeline_endpoint *endpoint);

void mc_peers_close(mc_pipeline_socket *socket);

/* Logs, and connects again where libzmq has given up. `has_events` must be true at first, and after
 * `monitor_fd` was readable. Gives the time by which to call again. */
int64_t mc_peers_advance(mc_pipeline_socket *socket, bool has_events, int64_t now_ms);

/* Whether a message that is sent now has a connection to go to. On inproc, which reports no
 * connections, it is always true. */
bool mc_peers_any(const mc_pipeline_socket *socket);

/* The bytes that the kernel holds: unread for an input, and undelivered for an output. */
size_t mc_peers_kernel_bytes(const mc_pipeline_socket *socket);

/* Of an output's, those that have not even left for the consumer. */
size_t mc_peers_unsent_bytes(const mc_pipeline_socket *socket);

/* Makes a fault that is no connection's, such as a bad message, the socket's last error. */
void mc_peers_note_error(mc_pipeline_socket *socket, const mc_error *error);

/* A row of `sockets` in a pipeline's status. An output to files has one too. */
typedef struct {
    const char *role, *endpoint;
    mc_value peers, hang_ups, refused; /* nil for files */
    const char *problem;               /* or NULL */
    int64_t message_ms;                /* 0 before the first */
    const char *last_error;            /* or "" */
} mc_socket_row;

mc_value mc_socket_row_value(const mc_socket_row *row, mc_arena *arena);

/* Adds its rows to the list `sockets` of a pipeline's status: at most one for each endpoint. */
void mc_peers_add_status(const mc_pipeline_socket *socket, mc_arena *arena, mc_value *rows);

#endif
