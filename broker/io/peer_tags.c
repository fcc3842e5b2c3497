#include "broker/io/peer_tags.h"

#include "broker/io/descriptors/import_hook.h"

#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static _Thread_local mc_peer_tag accepted;
static _Thread_local bool names_accepted; /* the next getnameinfo does */

static ino_t inode_of(int fd) {
    struct stat info;
    return fstat(fd, &info) == 0 && S_ISSOCK(info.st_mode) ? info.st_ino : 0;
}

bool mc_peer_is_connected(mc_peer_tag peer) {
    return peer.inode && inode_of(peer.fd) == peer.inode;
}

void mc_peer_tags_note_accepted(int fd) {
    accepted = (mc_peer_tag){.fd = fd, .inode = inode_of(fd)};
}

static int get_peer_name(int fd, struct sockaddr *address, socklen_t *size) {
    bool is_accepted = fd == accepted.fd && mc_peer_is_connected(accepted);
    int result = getpeername(fd, address, size);
    names_accepted = is_accepted && result == 0;
    return result;
}

static int get_name_info(const struct sockaddr *address, socklen_t size, char *host,
                         socklen_t host_size, char *port, socklen_t port_size, int flags) {
    int result = getnameinfo(address, size, host, host_size, port, port_size, flags);
    if (result == 0 && names_accepted && host)
        snprintf(host + strlen(host), host_size - strlen(host), " #%d:%llu", accepted.fd,
                 (unsigned long long)accepted.inode);
    names_accepted = false;
    return result;
}

bool mc_peer_tags_install(void) {
    return mc_import_hook("libzmq", "getpeername", get_peer_name) &&
           mc_import_hook("libzmq", "getnameinfo", get_name_info);
}

/* For ipc, libzmq adds the peer's credentials after it. */
bool mc_peer_tag_take(char *address, mc_peer_tag *out) {
    char *tag = strstr(address, " #"), *end;
    if (!tag)
        return false;
    out->fd = (int)strtol(tag + 2, &end, 10);
    if (*end != ':')
        return false;
    out->inode = strtoull(end + 1, &end, 10);
    memmove(tag, end, strlen(end) + 1);
    return true;
}

/* Through a copy of the descriptor, which libzmq cannot close between the check and the act. */
bool mc_peer_hang_up(mc_peer_tag peer) {
    int copy = fcntl(peer.fd, F_DUPFD_CLOEXEC, 0);
    if (copy >= 0)
        peer.fd = copy;
    bool was_connected = mc_peer_is_connected(peer) && shutdown(peer.fd, SHUT_RDWR) == 0;
    if (copy >= 0)
        close(copy);
    return was_connected;
}
