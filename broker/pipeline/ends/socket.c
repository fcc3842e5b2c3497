#include "broker/pipeline/ends/socket.h"

#include "broker/io/sockets.h"
#include "broker/pipeline/ends/peers.h"
#include "transport/endpoint.h"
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

static bool binds(const mc_socket_config *socket, const char *endpoint) {
    for (size_t i = 0; socket->binds && i < socket->endpoint_count; i++)
        if (mc_endpoints_clash(socket->endpoints[i], endpoint))
            return true;
    return false;
}

static bool is_bound_in(const mc_config *config, const char *endpoint) {
    bool is_bound = false;
    for (size_t at = 0; at < config->pipeline_count; at++) {
        const mc_pipeline_config *pipeline = &config->pipelines[at];
        is_bound |= binds(&pipeline->from.socket, endpoint) ||
                    (pipeline->errors && binds(&pipeline->errors->socket, endpoint));
        for (size_t i = 0; i < pipeline->to_count; i++)
            is_bound |= binds(&pipeline->to[i].socket, endpoint);
    }
    return is_bound;
}

bool mc_pipeline_socket_bind_rest(mc_pipeline_socket *socket) {
    const mc_socket_config *config = socket->config;
    bool is_done = true;
    for (size_t i = 0; i < socket->attached; i++) {
        mc_pipeline_endpoint *endpoint = &socket->endpoints[i];
        if (endpoint->is_unbound)
            endpoint->is_unbound =
                mc_socket_bind(socket->zsock, config->endpoints[i], config->access.ipc_mode,
                               endpoint->name, &(mc_error){0}) != MC_OK;
        is_done &= !endpoint->is_unbound;
    }
    return is_done;
}

static mc_status attach_endpoint(mc_pipeline_socket *socket, const mc_config *in_force,
                                 const char *text, mc_pipeline_endpoint *endpoint, mc_error *err) {
    snprintf(endpoint->name, sizeof endpoint->name, "%s", text);
    endpoint->is_unbound = socket->config->binds && in_force && is_bound_in(in_force, text);
    if (endpoint->is_unbound)
        return MC_OK;
    if (socket->config->binds)
        return mc_socket_bind(socket->zsock, text, socket->config->access.ipc_mode, endpoint->name,
                              err);
    if (!mc_peers_connect(socket, endpoint))
        return mc_fail(err, MC_FAILED, "cannot connect to %s: %s", text, zmq_strerror(errno));
    return MC_OK;
}

mc_status mc_pipeline_socket_attach(mc_pipeline_socket *socket, const mc_config *in_force,
                                    mc_error *err) {
    const mc_socket_config *config = socket->config;
    mc_set_tcp_keepalive(zsock_resolve(socket->zsock), false);
    if (config->binds)
        MC_TRY(mc_zap_new_unwatched(socket->zsock, &config->access, &socket->zap, err));
    else if (mc_keys_given(&config->keys) &&
             !mc_keys_apply(&config->keys, zsock_resolve(socket->zsock)))
        return mc_fail(err, MC_FAILED, "cannot set up CURVE: %s", zmq_strerror(errno));
    for (; socket->attached < config->endpoint_count; socket->attached++)
        MC_TRY(attach_endpoint(socket, in_force, config->endpoints[socket->attached],
                               &socket->endpoints[socket->attached], err));
    return MC_OK;
}

void mc_pipeline_socket_close(mc_pipeline_socket *socket) {
    for (size_t i = 0; i < socket->attached && socket->config->binds; i++)
        if (!socket->endpoints[i].is_unbound)
            mc_socket_remove_file(socket->config->endpoints[i]);
    mc_zap_destroy(&socket->zap);
    mc_peers_close(socket);
    zsock_destroy(&socket->zsock);
    free(socket->endpoints);
}

void mc_pipeline_socket_log(const mc_pipeline_socket *socket, mc_logger *log, const char *format,
                            ...) {
    char text[800];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (socket->pipeline)
        log("pipeline %s: %s", socket->pipeline, text);
    else
        log("%s", text);
}
