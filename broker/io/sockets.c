#include "broker/io/sockets.h"

#include "broker/io/descriptors/descriptor_needs.h"
#include "broker/io/hang_up_guard.h"
#include "transport/endpoint.h"
#include "transport/socket_monitor.h"

#include <stdatomic.h>

enum { LINGER_MS = 5000, BACKLOG = 4096 };

/* Past this libzmq drops the connection unanswered, so it lies well above the stated limit. */
static int64_t frame_limit_of(const mc_config *config) {
    return config->limits.message_bytes + (1 << 30);
}

static mc_status bind_plainly(zsock_t *socket, const char *endpoint, mc_error *err) {
    zsock_set_ipv6(socket, strchr(endpoint, '[') != NULL);
    if (zmq_bind(zsock_resolve(socket), endpoint) == 0)
        return MC_OK;
    mc_status code = errno == EADDRINUSE ? MC_UNAVAILABLE : MC_FAILED;
    return mc_fail(err, code, "%s", zmq_strerror(errno));
}

static mc_status bind_file(zsock_t *socket, const char *endpoint, unsigned mode, mc_error *err) {
    int fd;
    MC_TRY(mc_ipc_listen(mc_endpoint_file(endpoint), mode, &fd, err));
    zsock_set_use_fd(socket, fd);
    mc_status status = bind_plainly(socket, endpoint, err);
    zsock_set_use_fd(socket, -1);
    if (status) {
        mc_socket_remove_file(endpoint);
        close(fd);
    }
    return status;
}

/* Not zsock_bind, which picks its own port for `*`, racing with other programs. */
mc_status mc_socket_bind(zsock_t *socket, const char *endpoint, unsigned ipc_mode,
                         char resolved[256], mc_error *err) {
    mc_status status = mc_endpoint_file(endpoint) ? bind_file(socket, endpoint, ipc_mode, err)
                                                  : bind_plainly(socket, endpoint, err);
    if (status)
        mc_error_prefix(err, "cannot listen on %s", endpoint);
    else if (resolved)
        zmq_getsockopt(zsock_resolve(socket), ZMQ_LAST_ENDPOINT, resolved, &(size_t){256});
    return status;
}

/* libzmq frees a name in the background, so none is used twice. */
static mc_status bind_inproc(zsock_t *socket, char endpoint[64], mc_error *err) {
    static atomic_ullong serial;
    snprintf(endpoint, 64, "inproc://meshcast-inner-%llu", serial++);
    return mc_socket_bind(socket, endpoint, 0, NULL, err);
}

/* The core bounds what is sent, in bytes, so libzmq's count of messages is turned off. */
static mc_status new_router(zsock_t **out, mc_error *err) {
    *out = zsock_new(ZMQ_ROUTER);
    if (!*out)
        return mc_fail(err, MC_FAILED, "cannot make a socket: %s", zmq_strerror(errno));
    zsock_set_router_mandatory(*out, 1);
    zsock_set_sndhwm(*out, 0);
    zsock_set_backlog(*out, BACKLOG);
    return MC_OK;
}

static mc_status open_clients(mc_sockets *sockets, mc_error *err) {
    const mc_config *config = sockets->config;
    MC_TRY(new_router(&sockets->clients, err));
    zsock_set_router_handover(sockets->clients,
                              1); /* or a second peer with a known id is ignored */
    zsock_set_linger(sockets->clients, LINGER_MS);
    zsock_set_rcvhwm(sockets->clients, (int)config->limits.read_ahead);
    int64_t frame_limit = frame_limit_of(config);
    zmq_setsockopt(zsock_resolve(sockets->clients), ZMQ_MAXMSGSIZE, &frame_limit,
                   sizeof frame_limit);
    mc_set_tcp_keepalive(zsock_resolve(sockets->clients), false);
    MC_TRY(mc_zap_new(sockets->clients, &config->clients, &sockets->clients_zap, err));
    for (; sockets->listening < config->listen_count; sockets->listening++)
        MC_TRY(mc_socket_bind(sockets->clients, config->listen[sockets->listening],
                              config->clients.ipc_mode,
                              sockets->listening ? NULL : sockets->endpoint, err));
    return bind_inproc(sockets->clients, sockets->inner_endpoint, err);
}

/* A `command` may run a worker of version 0.1, which needs keys for a folder outside /tmp. */
static mc_status bind_private_file(mc_sockets *sockets, const mc_config *config, mc_error *err) {
    bool has_processes = false, has_command = false;
    for (size_t i = 0; i < config->mesh_count; i++) {
        has_processes |= config->meshes[i].launch == MC_LAUNCH_PROCESS;
        has_command |= config->meshes[i].command != NULL;
    }
    if (!has_processes || *sockets->process_endpoint)
        return MC_OK;
    MC_TRY(mc_ipc_folder_make(&sockets->private_folder, has_command, err));
    snprintf(sockets->process_endpoint, sizeof sockets->process_endpoint,
             "ipc://%s/" MC_PRIVATE_SOCKET, sockets->private_folder.path);
    if (mc_zap_exempt_next_binds(sockets->workers_zap, err) == MC_OK &&
        mc_socket_bind(sockets->workers, sockets->process_endpoint, 0600, NULL, err) == MC_OK)
        return MC_OK;
    *sockets->process_endpoint = '\0';
    mc_ipc_folder_remove(&sockets->private_folder);
    return err->code;
}

/* A listener keeps the options that its socket had when it was bound. So the private endpoints,
 * which are bound before CURVE is turned on, need no keys. */
static mc_status open_workers(mc_sockets *sockets, mc_error *err) {
    const mc_config *config = sockets->config;
    MC_TRY(new_router(&sockets->workers, err));
    zsock_set_rcvhwm(sockets->workers, 0); /* credits bound it */
    mc_ipc_folders_sweep();
    MC_TRY(bind_private_file(sockets, config, err));
    MC_TRY(bind_inproc(sockets->workers, sockets->thread_endpoint, err));
    if (!config->workers_listen)
        return MC_OK;
    mc_set_tcp_keepalive(zsock_resolve(sockets->workers), true);
    MC_TRY(mc_zap_new(sockets->workers, &config->workers, &sockets->workers_zap, err));
    return mc_socket_bind(sockets->workers, config->workers_listen, config->workers.ipc_mode,
                          sockets->workers_endpoint, err);
}

mc_status mc_sockets_open(mc_sockets *sockets, const mc_config *config, mc_error *err) {
    sockets->config = config;
    MC_TRY(mc_accept_guard_new(config, &sockets->guard, err));
    mc_hang_up_guard_install();
    MC_TRY(mc_io_probe_open(&sockets->probe, err));
    MC_TRY(open_clients(sockets, err));
    MC_TRY(open_workers(sockets, err));
    mc_accept_guard_set_workers(sockets->guard, sockets->process_endpoint,
                                sockets->workers_endpoint);
    return MC_OK;
}

mc_status mc_sockets_prepare_reload(mc_sockets *sockets, const mc_config *current,
                                    const mc_config *next, mc_error *err) {
    if (next->limits.message_bytes > frame_limit_of(sockets->config))
        return mc_fail(
            err, MC_UNSUPPORTED,
            "limits.message_bytes cannot rise above %lld while the broker runs, which is "
            "1GiB more than it started with",
            (long long)frame_limit_of(sockets->config));
    MC_TRY(mc_descriptors_check_reload(current, next, err));
    MC_TRY(bind_private_file(sockets, next, err));
    mc_accept_guard_set_workers(sockets->guard, sockets->process_endpoint,
                                sockets->workers_endpoint);
    return MC_OK;
}

void mc_sockets_reload(mc_sockets *sockets, const mc_config *current, const mc_config *next) {
    mc_zap_change_keys(&current->clients, &next->clients);
    mc_zap_change_keys(&current->workers, &next->workers);
    mc_accept_guard_reload(sockets->guard, next);
}

void mc_socket_remove_file(const char *endpoint) {
    const char *path = mc_endpoint_file(endpoint);
    if (path)
        mc_ipc_remove(path);
}

void mc_sockets_close(mc_sockets *sockets) {
    for (size_t i = 0; i < sockets->listening; i++)
        mc_socket_remove_file(sockets->config->listen[i]);
    mc_socket_remove_file(sockets->workers_endpoint);
    mc_socket_remove_file(sockets->process_endpoint);
    mc_ipc_folder_remove(&sockets->private_folder);
    mc_zap_destroy(&sockets->clients_zap);
    mc_zap_destroy(&sockets->workers_zap);
    mc_io_probe_close(&sockets->probe);
    zsock_destroy(&sockets->clients);
    zsock_destroy(&sockets->workers);
    mc_accept_guard_destroy(&sockets->guard);
}
