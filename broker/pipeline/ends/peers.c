#include "broker/pipeline/ends/peers.h"

#include "broker/core/core.h"
#include "codec/base/log.h"
#include "transport/socket_monitor.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <utlist.h>

enum {
    EVENTS =
        MC_CONNECTION_EVENTS | ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_CONNECTED | ZMQ_EVENT_CONNECT_RETRIED,
    RECONNECT_MS = 1000,
    /* libzmq reports no handshake with a peer older than its version 4. */
    HANDSHAKE_MS = 3000,
    /* One peer's problem is shown for this long on an endpoint that has others. */
    PROBLEM_MS = 10000,
    /* The time between an endpoint's lines in the log doubles from the first to the second. */
    SHORTEST_QUIET_MS = 250,
    LONGEST_QUIET_MS = 60000
};

static const char absent[] = "nothing listens there, or its host cannot be reached";
static const char silent[] = "the peer has not answered the handshake";
static const char hung_up[] = "the peer hung up";
static const char left_behind[] =
    "a consumer hung up while it was behind, and what was on its way to it is lost";
static const char taken[] = "a reload let go of an endpoint, and cannot bind it again";
static const char no_consumer[] = "no consumer is connected";
static const char slow_consumer[] = "a consumer is behind, and takes nothing";

typedef struct mc_connection {
    struct mc_connection *prev, *next; /* the newest is first */
    mc_pipeline_endpoint *endpoint;
    int fd;
    int64_t since_ms;
    bool has_shaken_hands;
} connection;

bool mc_peers_open(mc_pipeline_socket *socket) {
    socket->monitor = zsock_new(ZMQ_PAIR);
    if (!socket->monitor)
        return false;
    socket->monitor_fd = zsock_fd(socket->monitor);
    return mc_monitor_attach(zsock_resolve(socket->zsock), EVENTS, zsock_resolve(socket->monitor));
}

bool mc_peers_connect(mc_pipeline_socket *socket, mc_pipeline_endpoint *endpoint) {
    zsock_set_ipv6(socket->zsock, strchr(endpoint->name, '[') != NULL);
    return zmq_connect(zsock_resolve(socket->zsock), endpoint->name) == 0;
}

static size_t endpoints_with_peers(const mc_pipeline_socket *socket) {
    return socket->attached && socket->config->binds ? 1 : socket->attached;
}

static bool is_peer(const mc_pipeline_socket *socket, const connection *link) {
    return link->has_shaken_hands || socket->now_ms - link->since_ms >= HANDSHAKE_MS;
}

/* With NULL, on every endpoint. */
static int64_t count_peers(const mc_pipeline_socket *socket, const mc_pipeline_endpoint *endpoint) {
    int64_t count = 0;
    for (const connection *link = socket->connections; link; link = link->next)
        count += (!endpoint || link->endpoint == endpoint) && is_peer(socket, link);
    return count;
}

bool mc_peers_any(const mc_pipeline_socket *socket) {
    return count_peers(socket, NULL) > 0 ||
           strncmp(socket->endpoints->name, "inproc://", strlen("inproc://")) == 0;
}

static void remove_connection(mc_pipeline_socket *socket, connection *link) {
    DL_DELETE(socket->connections, link);
    free(link);
}

/* ---- Problems and the log ---- */

static const char *problem_of(const mc_pipeline_socket *socket,
                              const mc_pipeline_endpoint *endpoint) {
    if (endpoint->problem || !socket->is_stalled)
        return endpoint->problem;
    return mc_peers_any(socket) ? slow_consumer : no_consumer;
}

static void log_line(const mc_pipeline_socket *socket, mc_pipeline_endpoint *endpoint) {
    const char *problem = endpoint->unlogged;
    bool is_about_peer = socket->config->binds || problem == hung_up || problem == left_behind ||
                         problem == slow_consumer;
    if (problem)
        mc_pipeline_socket_log(socket, mc_log_warning, "%s %s: %s",
                               is_about_peer ? "on" : "cannot connect to", endpoint->name, problem);
    else
        mc_pipeline_socket_log(socket, mc_log, "%s works again", endpoint->name);
    endpoint->logged = problem;
    endpoint->unlogged = NULL;
}

/* A problem that comes while the endpoint keeps quiet is logged afterwards, even if it has passed.
 */
static int64_t report(const mc_pipeline_socket *socket, mc_pipeline_endpoint *endpoint) {
    const char *problem = problem_of(socket, endpoint);
    if (problem && problem != endpoint->noted)
        mc_error_set(&endpoint->last_error, MC_UNAVAILABLE, "%s", problem);
    endpoint->noted = problem;
    if (problem && problem != endpoint->logged && endpoint->unlogged != left_behind)
        endpoint->unlogged = problem;
    if (!endpoint->unlogged && problem == endpoint->logged)
        return MC_NEVER;
    if (socket->now_ms >= endpoint->log_at_ms) {
        bool was_calm = socket->now_ms - endpoint->log_at_ms > endpoint->quiet_ms;
        log_line(socket, endpoint);
        endpoint->quiet_ms =
            was_calm ? SHORTEST_QUIET_MS : mc_sooner(2 * endpoint->quiet_ms, LONGEST_QUIET_MS);
        endpoint->log_at_ms = socket->now_ms + endpoint->quiet_ms;
    }
    return endpoint->log_at_ms;
}

static void set_problem(const mc_pipeline_socket *socket, mc_pipeline_endpoint *endpoint,
                        const char *problem) {
    endpoint->problem = problem;
    endpoint->problem_ms = socket->now_ms;
    if (problem == left_behind)
        endpoint->unlogged = problem;
    report(socket, endpoint);
}

void mc_peers_note_error(mc_pipeline_socket *socket, const mc_error *error) {
    for (size_t i = 0; i < endpoints_with_peers(socket); i++)
        socket->endpoints[i].last_error = *error;
}

/* ---- Events ---- */

/* NULL if the event tells no more than that the connection closed. */
static const char *handshake_failure(const mc_pipeline_socket *socket,
                                     const mc_monitor_event *event) {
    bool binds = socket->config->binds;
    if (event->kind == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH)
        return binds ? "refused a peer whose key is not listed"
                     : "the broker's key is not admitted";
    if (event->kind == ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL &&
        event->value == ZMQ_PROTOCOL_ERROR_ZMTP_CRYPTOGRAPHIC && binds)
        return "refused a peer that has a wrong broker key";
    return NULL;
}

/* Either side may be the first to hang up, so libzmq seldom knows which of these it was. */
static const char *likely_refusal(const mc_socket_config *config) {
    if (!config->binds && mc_keys_given(&config->keys))
        return "server_key is wrong, or the peer uses no keys, or its socket is of the wrong type";
    if (config->binds && config->access.key_count)
        return "a handshake failed: the peer has no key, or its socket is of the wrong type";
    return "a handshake failed: the peer's socket is of the wrong type, or it uses keys";
}

/* After its first connection libzmq calls an endpoint by the address that it looked up. It first
 * does so in the event that follows the hang-up. */
static mc_pipeline_endpoint *endpoint_of(mc_pipeline_socket *socket, const char *address) {
    const char *port = strrchr(address, ':');
    if (endpoints_with_peers(socket) == 1)
        return socket->endpoints;
    for (size_t i = 0; i < socket->attached; i++)
        if (streq(address, socket->endpoints[i].name) || streq(address, socket->endpoints[i].alias))
            return &socket->endpoints[i];
    for (size_t i = 0; port && i < socket->attached; i++) {
        mc_pipeline_endpoint *endpoint = &socket->endpoints[i];
        if (endpoint->reconnect_at_ms && atoi(port + 1) == atoi(strrchr(endpoint->name, ':') + 1)) {
            snprintf(endpoint->alias, sizeof endpoint->alias, "%s", address);
            return endpoint;
        }
    }
    return NULL;
}

static void note_connection(mc_pipeline_socket *socket, mc_pipeline_endpoint *endpoint, int fd) {
    connection *link = malloc(sizeof *link);
    if (!link)
        return;
    *link = (connection){.endpoint = endpoint, .fd = fd, .since_ms = socket->now_ms};
    DL_PREPEND(socket->connections, link);
}

/* The event does not name its connection. A peer that never answers stays behind the newest. */
static void note_handshake(mc_pipeline_socket *socket, mc_pipeline_endpoint *endpoint) {
    connection *link = socket->connections;
    while (link && (link->endpoint != endpoint || link->has_shaken_hands))
        link = link->next;
    if (link)
        link->has_shaken_hands = true;
    endpoint->had_peer = true;
    socket->is_stalled = false; /* a new consumer has room */
    set_problem(socket, endpoint, NULL);
}

static void note_hang_up(mc_pipeline_socket *socket, mc_pipeline_endpoint *endpoint, int fd) {
    bool binds = socket->config->binds;
    const char *failure = socket->failure;
    socket->failure = NULL;
    connection *link;
    DL_SEARCH_SCALAR(socket->connections, link, fd, fd);
    if (!link)
        return;
    /* If libzmq is going to try again, it says so at once. */
    endpoint->reconnect_at_ms = binds ? 0 : socket->now_ms + RECONNECT_MS;
    if (is_peer(socket, link))
        mc_requester_note_hang_up(&socket->requester, socket->now_ms);
    if (link->has_shaken_hands) {
        endpoint->hang_ups++;
        if (socket->is_behind || !binds)
            set_problem(socket, endpoint, socket->is_behind ? left_behind : hung_up);
    } else {
        endpoint->refused++;
        set_problem(socket, endpoint, failure ? failure : likely_refusal(socket->config));
    }
    remove_connection(socket, link);
}

static void note_retry(mc_pipeline_socket *socket, mc_pipeline_endpoint *endpoint) {
    bool follows_hang_up = endpoint->reconnect_at_ms != 0;
    endpoint->reconnect_at_ms = 0;
    if (!follows_hang_up)
        set_problem(socket, endpoint, absent);
}

static void read_events(mc_pipeline_socket *socket) {
    for (;;) {
        mc_monitor_event event = mc_monitor_next_event(zsock_resolve(socket->monitor));
        if (!event.kind)
            return;
        mc_pipeline_endpoint *endpoint = endpoint_of(socket, event.address);
        if (!endpoint)
            continue;
        if (event.kind == ZMQ_EVENT_ACCEPTED || event.kind == ZMQ_EVENT_CONNECTED)
            note_connection(socket, endpoint, (int)event.value);
        else if (event.kind == ZMQ_EVENT_HANDSHAKE_SUCCEEDED)
            note_handshake(socket, endpoint);
        else if (event.kind == ZMQ_EVENT_DISCONNECTED)
            note_hang_up(socket, endpoint, (int)event.value);
        else if (event.kind == ZMQ_EVENT_CONNECT_RETRIED)
            note_retry(socket, endpoint);
        else if (!socket->failure)
            socket->failure = handshake_failure(socket, &event);
    }
}

/* ---- The clock ---- */

/* libzmq never tries again after a refusal. Disconnecting would drop what an earlier peer on this
 * endpoint has sent, so that is read first. */
static void connect_again(mc_pipeline_socket *socket, mc_pipeline_endpoint *endpoint) {
    endpoint->reconnect_at_ms = socket->now_ms + RECONNECT_MS;
    bool receives = socket->config->is_input || socket->config->pattern == MC_PATTERN_REQ;
    if (endpoint->had_peer && receives && zsock_events(socket->zsock) & ZMQ_POLLIN)
        return;
    zmq_disconnect(zsock_resolve(socket->zsock), endpoint->name);
    endpoint->had_peer = false;
    if (mc_peers_connect(socket, endpoint))
        endpoint->reconnect_at_ms = 0;
}

/* A request that was sent as the peer left is still queued. The next peer would get it as well as
 * its repetition, and from then on each answer would pass for that of the next request. */
static void drop_queued_request(mc_pipeline_socket *socket) {
    if (socket->config->pattern == MC_PATTERN_REQ && !socket->config->binds &&
        socket->endpoints->had_peer && !socket->connections &&
        !(zsock_events(socket->zsock) & ZMQ_POLLIN))
        connect_again(socket, socket->endpoints);
}

static void age_problem(const mc_pipeline_socket *socket, mc_pipeline_endpoint *endpoint) {
    if (socket->config->binds) {
        if (endpoint->problem && socket->now_ms - endpoint->problem_ms > PROBLEM_MS &&
            mc_peers_any(socket))
            endpoint->problem = NULL;
        return;
    }
    for (const connection *link = socket->connections; link; link = link->next)
        if (link->endpoint == endpoint && !link->has_shaken_hands && is_peer(socket, link))
            endpoint->problem = silent;
}

/* It is a problem only if another program has taken the endpoint in that moment. */
static int64_t bind_rest(mc_pipeline_socket *socket) {
    if (mc_pipeline_socket_bind_rest(socket)) {
        if (socket->attached && socket->endpoints->problem == taken)
            set_problem(socket, socket->endpoints, NULL);
        return MC_NEVER;
    }
    if (!socket->unbound_since_ms)
        socket->unbound_since_ms = socket->now_ms;
    if (socket->now_ms - socket->unbound_since_ms < HANDSHAKE_MS)
        return socket->now_ms + 1;
    set_problem(socket, socket->endpoints, taken);
    return socket->now_ms + RECONNECT_MS;
}

int64_t mc_peers_advance(mc_pipeline_socket *socket, bool has_events, int64_t now_ms) {
    socket->now_ms = now_ms;
    int64_t next_ms = bind_rest(socket);
    if (has_events) {
        read_events(socket);
        drop_queued_request(socket);
    }
    for (size_t i = 0; i < endpoints_with_peers(socket); i++) {
        mc_pipeline_endpoint *endpoint = &socket->endpoints[i];
        if (endpoint->reconnect_at_ms && endpoint->reconnect_at_ms <= now_ms)
            connect_again(socket, endpoint);
        if (endpoint->reconnect_at_ms)
            next_ms = mc_sooner(next_ms, endpoint->reconnect_at_ms);
        age_problem(socket, endpoint);
        next_ms = mc_sooner(next_ms, report(socket, endpoint));
    }
    return next_ms;
}

size_t mc_peers_kernel_bytes(const mc_pipeline_socket *socket) {
    size_t total = 0;
    for (const connection *link = socket->connections; link; link = link->next) {
        int bytes;
        if (ioctl(link->fd, socket->config->is_input ? SIOCINQ : SIOCOUTQ, &bytes) == 0)
            total += (size_t)bytes;
    }
    return total;
}

/* TCP's count of undelivered bytes includes those whose acknowledgement is only delayed. */
size_t mc_peers_unsent_bytes(const mc_pipeline_socket *socket) {
    size_t total = 0;
    for (const connection *link = socket->connections; link; link = link->next) {
        int bytes;
        if (ioctl(link->fd, SIOCOUTQNSD, &bytes) == 0 || ioctl(link->fd, SIOCOUTQ, &bytes) == 0)
            total += (size_t)bytes;
    }
    return total;
}

mc_value mc_socket_row_value(const mc_socket_row *row, mc_arena *arena) {
    mc_value age = row->message_ms ? mc_int(zclock_mono() - row->message_ms) : mc_nil();
    return mc_value_copy(
        arena,
        MC_MAP_OF(mc_entry("role", mc_str(row->role)),
                  mc_entry("endpoint", mc_str_clean(arena, row->endpoint)),
                  mc_entry("peers", row->peers), mc_entry("hang_ups", row->hang_ups),
                  mc_entry("refused", row->refused),
                  mc_entry("problem", mc_str_clean(arena, row->problem)), mc_entry("age_ms", age),
                  mc_entry("last_error",
                           mc_str_clean(arena, *row->last_error ? row->last_error : NULL))));
}

void mc_peers_add_status(const mc_pipeline_socket *socket, mc_arena *arena, mc_value *rows) {
    for (size_t i = 0; i < endpoints_with_peers(socket); i++) {
        const mc_pipeline_endpoint *endpoint = &socket->endpoints[i];
        mc_socket_row row = {.role = socket->role,
                             .endpoint = endpoint->name,
                             .peers = mc_int(count_peers(socket, endpoint)),
                             .hang_ups = mc_int(endpoint->hang_ups),
                             .refused = mc_int(endpoint->refused),
                             .problem = problem_of(socket, endpoint),
                             .message_ms = socket->message_ms,
                             .last_error = endpoint->last_error.text};
        mc_list_add(rows, mc_socket_row_value(&row, arena));
    }
}

void mc_peers_close(mc_pipeline_socket *socket) {
    for (size_t i = 0; i < endpoints_with_peers(socket); i++)
        if (socket->endpoints[i].unlogged)
            log_line(socket, &socket->endpoints[i]);
    while (socket->connections)
        remove_connection(socket, socket->connections);
    if (socket->monitor)
        zmq_socket_monitor(zsock_resolve(socket->zsock), NULL, 0);
    zsock_destroy(&socket->monitor);
}
