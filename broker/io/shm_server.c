#include "broker/io/shm_server.h"

#include "broker/io/descriptors/accept_guard.h"

#include <czmq.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/socket.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>
#include <utlist.h>

/* A peer's last tickets may still be in libzmq's queue when it closes its channel. */
enum { LINGER_MS = 5000 };

typedef struct mc_peer_channel {
    mc_shm_channel channel; /* its token is 0 until its first packet */
    mc_side side;
    mc_bytes address;   /* empty until it has joined, and behind a proxy */
    int64_t drop_at_ms; /* 0 until its peer has closed it */
    struct mc_peer_channel *prev, *next;
    UT_hash_handle hh, by_address;
} peer;

static bool watch(const mc_shm_server *server, int operation, int fd, uint32_t events,
                  peer *whose) {
    return epoll_ctl(server->epoll_fd, operation, fd, &(struct epoll_event){events, {whose}}) == 0;
}

void mc_shm_server_open(mc_shm_server *server) {
    uint64_t token = 0;
    if (getrandom(&token, sizeof token, 0) != sizeof token)
        return;
    server->token = token >> 1 | 1; /* a positive integer in any language */
    server->listener = mc_shm_channel_listen(server->token);
    server->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    /* By its edge, or a connection that cannot be accepted would keep the thread awake. */
    if (!watch(server, EPOLL_CTL_ADD, server->listener, EPOLLIN | EPOLLET, NULL))
        mc_shm_server_close(server);
}

// NOLINTBEGIN(clang-analyzer-unix.Malloc,clang-analyzer-core.NullDereference): misreads uthash
static void unname(mc_shm_server *server, peer *it) {
    if (it->address.size)
        HASH_DELETE(by_address, server->by_address[it->side], it);
    mc_bytes_unref(&it->address);
}

static void drop(mc_shm_server *server, peer *it) {
    unname(server, it);
    if (it->hh.tbl)
        HASH_DEL(server->by_id, it);
    DL_DELETE(server->all, it);
    watch(server, EPOLL_CTL_DEL, it->channel.fd, 0, NULL); /* a forked child may hold it open */
    close(it->channel.fd);
    free(it);
}

void mc_shm_server_close(mc_shm_server *server) {
    while (server->all)
        drop(server, server->all);
    if (server->token) {
        close(server->listener);
        close(server->epoll_fd);
    }
    *server = (mc_shm_server){0};
}

static void on_readable(mc_shm_server *server, peer *it) {
    mc_shm_channel_id *id = &it->channel.id;
    if (it->hh.tbl && mc_shm_channel_has_loans(&it->channel)) {
        unname(server, it);
        it->drop_at_ms = zclock_mono() + LINGER_MS;
        watch(server, EPOLL_CTL_DEL, it->channel.fd, 0, NULL);
        return;
    }
    if (!it->hh.tbl && recv(it->channel.fd, id, sizeof *id, 0) == sizeof *id &&
        id->token == server->token &&
        watch(server, EPOLL_CTL_MOD, it->channel.fd, EPOLLRDHUP, it)) {
        HASH_ADD(hh, server->by_id, channel.id, sizeof *id, it);
        if (it->hh.tbl)
            return;
    }
    drop(server, it);
}

static void accept_all(mc_shm_server *server) {
    for (int fd; (fd = mc_shm_channel_accept(server->listener)) >= 0;) {
        /* What the peer has lent already can still be read, and it sends the rest in frames. */
        if (!mc_accept_guard_has_room())
            shutdown(fd, SHUT_RD);
        peer *it = calloc(1, sizeof *it);
        if (it && watch(server, EPOLL_CTL_ADD, fd, EPOLLIN, it)) {
            it->channel.fd = fd;
            DL_APPEND(server->all, it);
        } else {
            close(fd);
            free(it);
        }
    }
}

void mc_shm_server_serve(mc_shm_server *server) {
    if (!server->token)
        return;
    accept_all(server);
    for (struct epoll_event event; epoll_wait(server->epoll_fd, &event, 1, 0) == 1;)
        if (event.data.ptr)
            on_readable(server, event.data.ptr);
        else
            accept_all(server);
    for (peer *it = server->all, *next; it; it = next) {
        next = it->next;
        if (it->drop_at_ms && it->drop_at_ms <= zclock_mono())
            drop(server, it);
    }
}

static peer *find_by_address(const mc_shm_server *server, mc_side side, mc_bytes address) {
    peer *it;
    HASH_FIND(by_address, server->by_address[side], address.data, address.size, it);
    return it;
}

static void name(mc_shm_server *server, peer *it, mc_side side, mc_bytes address) {
    peer *holder = find_by_address(server, side, address);
    if (holder == it || it->drop_at_ms)
        return;
    if (holder)
        unname(server, holder);
    unname(server, it);
    it->side = side;
    it->channel.unread_limit = side == MC_CLIENT_SIDE ? server->unread_limit : 0;
    HASH_ADD_KEYPTR(by_address, server->by_address[side], address.data, address.size, it);
    if (it->by_address.tbl)
        it->address = mc_bytes_ref(address);
}
// NOLINTEND(clang-analyzer-unix.Malloc,clang-analyzer-core.NullDereference)

/* A peer connects before it sends a ticket, but the ticket may be read first. */
static peer *find_by_ticket(mc_shm_server *server, mc_bytes ticket) {
    peer *it;
    HASH_FIND(hh, server->by_id, ticket.data, sizeof(mc_shm_channel_id), it);
    if (it)
        return it;
    mc_shm_server_serve(server);
    HASH_FIND(hh, server->by_id, ticket.data, sizeof(mc_shm_channel_id), it);
    return it;
}

static bool is_own_ticket(const mc_shm_server *server, mc_bytes frame) {
    return server->token && mc_is_ticket(frame, server->token);
}

static bool is_join(const mc_shm_server *server, mc_bytes frame) {
    mc_ticket ticket;
    if (!is_own_ticket(server, frame))
        return false;
    memcpy(&ticket, frame.data, sizeof ticket);
    return ticket.serial == 0;
}

/* Replies are lent by address, and a proxy's address is that of all its clients. So a channel gets
 * an address only from a join that no proxy has put a frame in front of. */
bool mc_shm_server_redeem(mc_shm_server *server, mc_side side, mc_msg *msg) {
    mc_bytes *frames = mc_msg_frames(msg);
    if (msg->count > 1 && is_join(server, frames[msg->count - 1])) {
        peer *it = msg->count == 2 ? find_by_ticket(server, frames[1]) : NULL;
        if (it)
            name(server, it, side, frames[0]);
        mc_msg_clear(msg);
        return false;
    }
    for (uint32_t i = 2; i < msg->count; i++) {
        peer *it = is_own_ticket(server, frames[i]) ? find_by_ticket(server, frames[i]) : NULL;
        if (it)
            mc_shm_channel_redeem(&it->channel, &frames[i]);
    }
    return true;
}

void mc_shm_server_lend(mc_shm_server *server, mc_side side, mc_bytes address, mc_msg *msg) {
    peer *it = msg->count > 1 ? find_by_address(server, side, address) : NULL;
    if (it)
        server->copy_budget = mc_shm_channel_lend(&it->channel, msg, server->copy_budget);
}
