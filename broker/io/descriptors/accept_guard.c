#include "broker/io/descriptors/accept_guard.h"

#include "broker/io/descriptors/descriptor_needs.h"
#include "broker/io/descriptors/import_hook.h"
#include "broker/io/peer_tags.h"
#include "codec/base/log.h"
#include "transport/descriptors.h"

#include <czmq.h>
#include <net/if.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <utlist.h>

/* Beyond the workers' share: for loans of shared memory, files, and scrapes of the metrics. */
enum { SLACK = 16 };

/* A refusal is logged only if there was none for this long. */
enum { QUIET_MS = 60000 };

enum { ENDPOINT_BYTES = 256, RETRY_MS = 2 };

/* Of the numbers that `renumber` gives to clients. */
enum { ROUND = 1024, GAP = 256 };

/* Each kind leaves free what the kinds before it may need. */
typedef enum { LAUNCHED_WORKER, EXTERNAL_WORKER, CLIENT, PEER_KINDS } peer_kind;

struct mc_accept_guard {
    mc_descriptor_needs needs;
    int32_t reserve[PEER_KINDS];
    char endpoints[CLIENT][ENDPOINT_BYTES];
    struct mc_accept_guard *next;
};

static struct {
    pthread_mutex_t lock;
    mc_accept_guard *guards;
    int spare_fd; /* given up for a moment, to accept and refuse a peer when no other is free */
    int next_number, numbers_left; /* in this round */
    int64_t quiet_until_ms;
    atomic_llong refusals;
} process = {.lock = PTHREAD_MUTEX_INITIALIZER, .spare_fd = -1};

/* ---- With the lock held ---- */

static bool has_room_for(peer_kind kind) {
    int32_t reserve = 0;
    for (const mc_accept_guard *guard = process.guards; guard; guard = guard->next)
        reserve += guard->reserve[kind];
    return mc_descriptors_free(reserve) == reserve;
}

/* In the form of ZMQ_LAST_ENDPOINT. */
static void name_listener(int listener, char out[ENDPOINT_BYTES]) {
    union {
        struct sockaddr any;
        struct sockaddr_un local;
        char terminated[sizeof(struct sockaddr_un) + 1];
    } address = {.terminated = ""};
    socklen_t size = sizeof address.local;
    char host[INET6_ADDRSTRLEN + IF_NAMESIZE] = "", port[8] = "";
    getsockname(listener, &address.any, &size);
    const char *path = address.local.sun_path;
    if (address.any.sa_family == AF_UNIX) {
        snprintf(out, ENDPOINT_BYTES, "ipc://%s%s", *path ? "" : "@", *path ? path : path + 1);
        return;
    }
    getnameinfo(&address.any, size, host, sizeof host, port, sizeof port,
                NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(out, ENDPOINT_BYTES, strchr(host, ':') ? "tcp://[%s]:%s" : "tcp://%s:%s", host, port);
}

static peer_kind kind_at(const char *endpoint, peer_kind otherwise) {
    for (const mc_accept_guard *guard = process.guards; guard; guard = guard->next)
        for (peer_kind kind = LAUNCHED_WORKER; kind < CLIENT; kind++)
            if (streq(guard->endpoints[kind], endpoint))
                return kind;
    return otherwise;
}

static void refuse(int fd, const char *endpoint) {
    int64_t now_ms = zclock_mono();
    close(fd);
    process.refusals++;
    if (now_ms >= process.quiet_until_ms)
        mc_log_warning("refusing connections to %s, as the limit of %d file descriptors is nearly "
                       "reached: raise it (`ulimit -n`, or LimitNOFILE in a systemd unit)",
                       endpoint, mc_descriptors_limit());
    process.quiet_until_ms = now_ms + QUIET_MS;
}

static void open_spare(void) {
    if (process.spare_fd < 0)
        process.spare_fd = eventfd(0, EFD_CLOEXEC);
}

/* False if even that was not possible. */
static bool refuse_with_spare(int listener, const char *endpoint) {
    struct pollfd waiting = {.fd = listener, .events = POLLIN};
    if (process.spare_fd < 0 || poll(&waiting, 1, 0) != 1) /* the listener may be a blocking one */
        return false;
    close(process.spare_fd);
    process.spare_fd = -1;
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (fd >= 0)
        refuse(fd, endpoint);
    open_spare();
    return fd >= 0;
}

/* A round starts well above the lowest free number, which all else in the process takes. At the
 * limit the descriptor stays as it is. */
static int renumber(int fd) {
    int moved = process.numbers_left ? fcntl(fd, F_DUPFD_CLOEXEC, process.next_number) : -1;
    if (moved < 0) {
        int half_way = (mc_descriptors_limit() - fd) / 2;
        moved = fcntl(fd, F_DUPFD_CLOEXEC, fd + (half_way < GAP ? half_way : GAP));
        process.numbers_left = ROUND;
    }
    if (moved < 0)
        return fd;
    close(fd);
    process.next_number = moved + 1;
    process.numbers_left--;
    return moved;
}

/* In a process with threads, Linux waits 10 ms or more each time it enlarges the table of
 * descriptors. So room for a round is made before libzmq starts its threads. */
static void grow_descriptor_table(void) {
    int last = process.spare_fd + GAP + ROUND, limit = mc_descriptors_limit();
    int fd = fcntl(process.spare_fd, F_DUPFD_CLOEXEC, last < limit ? last : limit - 1);
    if (fd >= 0)
        close(fd);
}

/* ---- In place of accept4 ---- */

/* `usual` is the kind of peer at a listener that is not the workers'. A refused peer looks to the
 * caller like one that left before it was accepted. */
static int accept_guarded(int listener, struct sockaddr *address, socklen_t *size, int flags,
                          peer_kind usual) {
    char endpoint[ENDPOINT_BYTES];
    int fd = accept4(listener, address, size, flags);
    if (fd < 0 && errno != EMFILE && errno != ENFILE && errno != ENOBUFS && errno != ENOMEM)
        return fd;
    name_listener(listener, endpoint);
    pthread_mutex_lock(&process.lock);
    open_spare();
    peer_kind kind = kind_at(endpoint, usual);
    bool admitted = fd >= 0 && has_room_for(kind);
    bool still_waits = fd < 0 && !refuse_with_spare(listener, endpoint);
    if (fd >= 0 && !admitted)
        refuse(fd, endpoint);
    if (admitted && kind == CLIENT)
        fd = renumber(fd);
    pthread_mutex_unlock(&process.lock);
    if (admitted)
        return fd;
    if (still_waits) /* the caller will be back at once */
        zclock_sleep(RETRY_MS);
    errno = ECONNABORTED;
    return -1;
}

static int accept_for_zmq(int listener, struct sockaddr *address, socklen_t *size, int flags) {
    int fd = accept_guarded(listener, address, size, flags, CLIENT);
    if (fd >= 0)
        mc_peer_tags_note_accepted(fd);
    return fd;
}

/* A liveness probe must not fail because there are many clients. */
static int accept_for_http(int listener, struct sockaddr *address, socklen_t *size, int flags) {
    return accept_guarded(listener, address, size, flags, EXTERNAL_WORKER);
}

static void cover_zmq(void) {
    if (!mc_import_hook("libzmq", "accept4", accept_for_zmq))
        mc_log_warning("cannot refuse connections at the limit on file descriptors, as libzmq is "
                       "not a shared library that calls accept4");
}

void mc_accept_guard_cover_http(void) {
    pthread_mutex_lock(&process.lock);
    mc_import_hook("libmicrohttpd", "accept4", accept_for_http);
    pthread_mutex_unlock(&process.lock);
}

/* ---- Guards ---- */

/* The reserve lets all workers start again at once, but it takes no more than half of what the
 * clients could have had. `open` of the needed descriptors are open already. */
static void size_reserve(mc_accept_guard *guard, mc_descriptor_needs needs, int32_t open) {
    int32_t for_launched = needs.launched + SLACK, wanted = for_launched + needs.external + SLACK;
    int32_t in_use = needs.own + needs.launched;
    int32_t allowed = (mc_descriptors_free(in_use + 2 * wanted) + open - in_use) / 2;
    allowed = allowed < wanted ? allowed : wanted;
    guard->needs = needs;
    guard->reserve[CLIENT] = allowed > 0 ? allowed : 0;
    guard->reserve[EXTERNAL_WORKER] =
        (int32_t)((int64_t)guard->reserve[CLIENT] * for_launched / wanted);
}

mc_status mc_accept_guard_new(const mc_config *config, mc_accept_guard **out, mc_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    MC_TRY(mc_descriptors_check(config, err));
    MC_TRY(mc_descriptors_check_sockets(config, err));
    mc_accept_guard *guard = calloc(1, sizeof *guard);
    if (!guard)
        return mc_fail_memory(err);
    size_reserve(guard, mc_descriptors_needed(config), 0);
    pthread_mutex_lock(&process.lock);
    open_spare();
    grow_descriptor_table();
    LL_PREPEND(process.guards, guard);
    pthread_mutex_unlock(&process.lock);
    pthread_once(&once, cover_zmq);
    *out = guard;
    return MC_OK;
}

void mc_accept_guard_reload(mc_accept_guard *guard, const mc_config *config) {
    mc_descriptor_needs needs = mc_descriptors_needed(config);
    if (needs.launched == guard->needs.launched && needs.external == guard->needs.external)
        return;
    pthread_mutex_lock(&process.lock);
    size_reserve(guard, needs, needs.own + needs.launched);
    pthread_mutex_unlock(&process.lock);
}

void mc_accept_guard_destroy(mc_accept_guard **guard) {
    if (!*guard)
        return;
    pthread_mutex_lock(&process.lock);
    LL_DELETE(process.guards, *guard);
    pthread_mutex_unlock(&process.lock);
    free(*guard);
    *guard = NULL;
}

void mc_accept_guard_set_workers(mc_accept_guard *guard, const char *launched,
                                 const char *external) {
    pthread_mutex_lock(&process.lock);
    snprintf(guard->endpoints[LAUNCHED_WORKER], ENDPOINT_BYTES, "%s", launched);
    snprintf(guard->endpoints[EXTERNAL_WORKER], ENDPOINT_BYTES, "%s", external);
    pthread_mutex_unlock(&process.lock);
}

bool mc_accept_guard_has_room(void) {
    pthread_mutex_lock(&process.lock);
    bool has_room = has_room_for(CLIENT);
    pthread_mutex_unlock(&process.lock);
    return has_room;
}

int64_t mc_accept_guard_refusals(void) {
    return process.refusals;
}
