/* The broker's two ROUTER sockets, and the endpoints that they are bound to. */
#ifndef MC_BROKER_IO_SOCKETS_H
#define MC_BROKER_IO_SOCKETS_H

#include "broker/io/descriptors/accept_guard.h"
#include "broker/io/io_probe.h"
#include "broker/io/ipc.h"
#include "broker/io/zap.h"

typedef struct {
    const mc_config *config; /* the one that they were opened with */
    mc_accept_guard *guard;
    zsock_t *clients, *workers;
    mc_io_probe probe;
    mc_zap *clients_zap, *workers_zap;
    size_t listening;                          /* how many of config->listen are bound */
    char endpoint[256], workers_endpoint[256]; /* resolved; the second may be empty */
    mc_ipc_folder private_folder;
    char process_endpoint[256]; /* empty if the broker launches no process */
    char thread_endpoint[64];
    char inner_endpoint[64]; /* for clients inside this process */
} mc_sockets;

/* `sockets` starts zeroed. Close it after a failure too. */
mc_status mc_sockets_open(mc_sockets *sockets, const mc_config *config, mc_error *err);

/* The first checks that they can serve the next config, and binds the private endpoint if only that
 * one launches processes. The second switches to its keys. */
mc_status mc_sockets_prepare_reload(mc_sockets *sockets, const mc_config *current,
                                    const mc_config *next, mc_error *err);
void mc_sockets_reload(mc_sockets *sockets, const mc_config *current, const mc_config *next);

/* Removes the ipc files. Replies still being sent get a few more seconds, in the background. */
void mc_sockets_close(mc_sockets *sockets);

/* Binds any socket, never taking over an ipc path that is in use. `resolved` may be NULL. */
mc_status mc_socket_bind(zsock_t *socket, const char *endpoint, unsigned ipc_mode,
                         char resolved[256], mc_error *err);

/* Removes the file that binding the endpoint made, unless another has taken its place. Call it
 * before closing the socket. */
void mc_socket_remove_file(const char *endpoint);

#endif
