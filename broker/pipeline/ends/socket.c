#include "broker/pipeline/ends/socket.h"

#include "broker/io/sockets.h"
#include "broker/pipeline/ends/peers.h"
#include "transport/socket_monitor.h"

static int zmq_type(const mc_socket_config *config) {
    switch (config->pattern) {
    case MC_PATTERN_PUSH_PULL:
        return config->is_input ? ZMQ_PULL : ZMQ_PUSH;
    case MC_PATTERN_PUB_SUB:
        return config->is_input ? ZMQ_SUB : ZMQ_XPUB; /* socket_output.c says why */
    case MC_PATTERN_REQ:
        return ZMQ_DEALER;
    case MC_PATTERN_REP:
        return config->is_input ? ZMQ_REP : ZMQ_ROUTER;
    }
    abort();
}

mc_status mc_pipeline_socket_open(mc_pipeline_socket *socket, const mc_socket_config *config,
                                  const char *pipeline, const char *role, mc_error *err) {
    *socket = (mc_pipeline_socket){.config = config,
                                   .pipeline = pipeline,
                                   .role = role,
                                   .zsock = zsock_new(zmq_type(config)),
                                   .endpoints =
                                       calloc(config->endpoint_count, sizeof *socket->endpoints)};
    if (!socket->endpoints)
        return mc_fail_memory(err);
    if (!socket->zsock || !mc_peers_open(socket))
        return mc_fail(err, MC_FAILED, "cannot make a socket: %s", zmq_strerror(errno));
    socket->requester.socket = zsock_resolve(socket->zsock);
    return MC_OK;
}

static mc_status attach_endpoint(mc_pipeline_socket *socket, const char *text,
                                 mc_pipeline_endpoint *endpoint, mc_error *err) {
    if (socket->config->binds)
        return mc_socket_bind(socket->zsock, text, socket->config->access.ipc_mode, endpoint->name,
                              err);
    snprintf(endpoint->name, sizeof endpoint->name, "%s", text);
    if (!mc_peers_connect(socket, endpoint))
        return mc_fail(err, MC_FAILED, "cannot connect to %s: %s", text, zmq_strerror(errno));
    return MC_OK;
}

mc_status mc_pipeline_socket_attach(mc_pipeline_socket *socket, mc_error *err) {
    const mc_socket_config *config = socket->config;
    mc_set_tcp_keepalive(zsock_resolve(socket->zsock), false);
    if (config->binds)
        MC_TRY(mc_zap_new_unwatched(socket->zsock, &config->access, &socket->zap, err));
    else if (mc_keys_given(&config->keys) &&
             !mc_keys_apply(&config->keys, zsock_resolve(socket->zsock)))
        return mc_fail(err, MC_FAILED, "cannot set up CURVE: %s", zmq_strerror(errno));
    for (; socket->attached < config->endpoint_count; socket->attached++)
        MC_TRY(attach_endpoint(socket, config->endpoints[socket->attached],
                               &socket->endpoints[socket->attached], err));
    return MC_OK;
}

void mc_pipeline_socket_close(mc_pipeline_socket *socket) {
    for (size_t i = 0; i < socket->attached && socket->config->binds; i++)
        mc_socket_remove_file(socket->config->endpoints[i]);
    mc_zap_destroy(&socket->zap);
    mc_peers_close(socket);
    zsock_destroy(&socket->zsock);
    free(socket->endpoints);
}
