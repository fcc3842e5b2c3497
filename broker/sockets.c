#include "broker/sockets.h"

#include <sys/un.h>

enum { LINGER_MS = 5000, BACKLOG = 4096 };

/* NULL unless the endpoint is a file. */
static const char *ipc_path(const char *endpoint) {
    return strncmp(endpoint, "ipc://", 6) == 0 && endpoint[6] != '@' ? endpoint + 6 : NULL;
}

/* libzmq unlinks whatever is there, be it a live socket or somebody's data. */
static mc_status check_ipc_path(const char *path, mc_error *err) {
    struct stat info;
    if (lstat(path, &info) != 0)
        return MC_OK;
    if (!S_ISSOCK(info.st_mode))
        return mc_fail(err, MC_FAILED, "a file that is not a socket is in the way");
    struct sockaddr_un address = {AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool stale = connect(fd, (struct sockaddr *)&address, sizeof address) && errno == ECONNREFUSED;
    close(fd);
    return stale ? MC_OK : mc_fail(err, MC_FAILED, "another program is listening there");
}

/* Not zsock_bind, which picks its own port for `*`, racing with other programs. */
mc_status mc_socket_bind(zsock_t *socket, const char *endpoint, char resolved[256], mc_error *err) {
    mc_status status = ipc_path(endpoint) ? check_ipc_path(ipc_path(endpoint), err) : MC_OK;
    zsock_set_ipv6(socket, strchr(endpoint, '[') != NULL);
    if (status == MC_OK && zmq_bind(zsock_resolve(socket), endpoint) != 0)
        status = mc_fail(err, MC_FAILED, "%s", zmq_strerror(errno));
    if (status)
        mc_error_prefix(err, "cannot listen on %s", endpoint);
    else if (resolved)
        zmq_getsockopt(zsock_resolve(socket), ZMQ_LAST_ENDPOINT, resolved, &(size_t){256});
    return status;
}

/* The core bounds what is sent, in bytes, so libzmq's count of messages is turned off. */
static mc_status new_router(zsock_t **out, mc_error *err) {
    if (!(*out = zsock_new(ZMQ_ROUTER)))
        return mc_fail(err, MC_FAILED, "cannot make a socket: %s", zmq_strerror(errno));
    zsock_set_router_mandatory(*out, 1);
    zsock_set_sndhwm(*out, 0);
    zsock_set_backlog(*out, BACKLOG);
    return MC_OK;
}

static mc_status open_clients(mc_sockets *sockets, mc_error *err) {
    const mc_config *config = sockets->config;
    MC_TRY(new_router(&sockets->clients, err));
    zsock_set_linger(sockets->clients, LINGER_MS);
    zsock_set_rcvhwm(sockets->clients, (int)config->limits.read_ahead);
    /* Past this libzmq drops the connection unanswered, so it lies well above the stated limit. */
    int64_t frame_limit = config->limits.message_bytes + (1 << 30);
    zmq_setsockopt(zsock_resolve(sockets->clients), ZMQ_MAXMSGSIZE, &frame_limit,
                   sizeof frame_limit);
    for (; sockets->listening < config->listen_count; sockets->listening++)
        MC_TRY(mc_socket_bind(sockets->clients, config->listen[sockets->listening],
                              sockets->listening ? NULL : sockets->endpoint, err));
    snprintf(sockets->inner_endpoint, sizeof sockets->inner_endpoint, "inproc://meshcast-%p",
             (void *)sockets);
    return mc_socket_bind(sockets->clients, sockets->inner_endpoint, NULL, err);
}

static mc_status open_workers(mc_sockets *sockets, mc_error *err) {
    MC_TRY(new_router(&sockets->workers, err));
    zsock_set_rcvhwm(sockets->workers, 0); /* credits bound it */
    if (sockets->config->workers_listen)
        MC_TRY(mc_socket_bind(sockets->workers, sockets->config->workers_listen,
                              sockets->workers_endpoint, err));
    char dir[] = "/tmp/meshcast-XXXXXX"; /* mode 0700; $TMPDIR may be too long for a socket */
    if (!mkdtemp(dir))
        return mc_fail(err, MC_FAILED, "cannot make a folder in /tmp for the workers' socket: %m");
    memcpy(sockets->private_dir, dir, sizeof dir);
    snprintf(sockets->process_endpoint, sizeof sockets->process_endpoint, "ipc://%s/workers", dir);
    snprintf(sockets->thread_endpoint, sizeof sockets->thread_endpoint, "inproc://%s", dir);
    MC_TRY(mc_socket_bind(sockets->workers, sockets->process_endpoint, NULL, err));
    return mc_socket_bind(sockets->workers, sockets->thread_endpoint, NULL, err);
}

mc_status mc_sockets_open(mc_sockets *sockets, const mc_config *config, mc_error *err) {
    sockets->config = config;
    MC_TRY(open_clients(sockets, err));
    return open_workers(sockets, err);
}

void mc_socket_remove_file(const char *endpoint) {
    if (ipc_path(endpoint))
        unlink(ipc_path(endpoint));
}

void mc_sockets_close(mc_sockets *sockets) {
    for (size_t i = 0; i < sockets->listening; i++)
        mc_socket_remove_file(sockets->config->listen[i]);
    mc_socket_remove_file(sockets->workers_endpoint);
    mc_socket_remove_file(sockets->process_endpoint);
    if (*sockets->private_dir)
        rmdir(sockets->private_dir);
    zsock_destroy(&sockets->clients);
    zsock_destroy(&sockets->workers);
}
