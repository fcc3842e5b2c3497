/* One of a pipeline's sockets. socket.c opens it, and peers.c follows its connections. */
#ifndef MC_BROKER_PIPELINE_ENDS_SOCKET_H
#define MC_BROKER_PIPELINE_ENDS_SOCKET_H

#include "broker/config/pipeline.h"
#include "broker/io/zap.h"
#include "codec/base/log.h"
#include "transport/requester.h"

/* A socket that binds does not tell its endpoints' peers apart, and has them all on the first. */
typedef struct {
    char name[300];  /* as in the config, with the port filled in */
    char alias[256]; /* what libzmq calls it, once it has looked up a host's name */

    int64_t refused, hang_ups;
    const char *problem; /* a constant, or NULL */
    int64_t problem_ms;
    int64_t reconnect_at_ms; /* 0 while libzmq itself keeps trying */
    bool is_unbound;         /* as yet */
    bool had_peer;           /* since it was last given to libzmq */

    mc_error last_error; /* the newest problem or bad message, even if it has passed */

    const char *noted, *logged, *unlogged; /* problems */
    int64_t log_at_ms, quiet_ms;
} mc_pipeline_endpoint;

typedef struct {
    const mc_socket_config *config;
    const char *pipeline, *role; /* its name (NULL in a command), and `from`, `to` or `errors` */
    zsock_t *zsock, *monitor;
    int monitor_fd;
    mc_zap *zap;
    mc_pipeline_endpoint *endpoints;
    size_t attached; /* how many of them */

    struct mc_connection *connections;
    const char *failure;    /* of the handshake whose connection is about to close */
    mc_requester requester; /* for a REQ */
    int64_t now_ms, unbound_since_ms;
    int64_t message_ms; /* when a message last came or left, or 0 */
    bool is_behind;     /* an output has messages that its consumers have not taken */
    bool is_stalled;    /* and has had no room for a while */
} mc_pipeline_socket;

/* Makes the socket, which takes its options before it is attached. Close it after a failure too. */
mc_status mc_pipeline_socket_open(mc_pipeline_socket *socket, const mc_socket_config *config,
                                  const char *pipeline, const char *role, mc_error *err);
void mc_pipeline_socket_close(mc_pipeline_socket *socket);

/* The first binds or connects, but leaves the endpoints that a pipeline of `in_force` (or NULL)
 * binds. The second tries those, and is false while one is left: libzmq lets go of an endpoint in
 * the background. */
mc_status mc_pipeline_socket_attach(mc_pipeline_socket *socket, const mc_config *in_force,
                                    mc_error *err);
bool mc_pipeline_socket_bind_rest(mc_pipeline_socket *socket);

/* Logs a line that starts with the name of the socket's pipeline, if it has one. */
void mc_pipeline_socket_log(const mc_pipeline_socket *socket, mc_logger *log, const char *format,
                            ...) __attribute__((format(printf, 3, 4)));

#endif
