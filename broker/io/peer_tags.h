/* Tells the ZAP handler which connection it is asked about, so that it can close it later.
 *
 * libzmq has no call that closes a peer's connection, and tells the handler only the peer's host.
 * A consumer never sends, so its descriptor cannot be learnt from a message either. But libzmq
 * makes that host's text with getpeername and then getnameinfo. Both calls are redirected, and for
 * an accepted connection the text gains a tag: "127.0.0.1 #DESCRIPTOR:INODE". */
#ifndef MC_BROKER_IO_PEER_TAGS_H
#define MC_BROKER_IO_PEER_TAGS_H

#include <stdbool.h>
#include <sys/types.h>

typedef struct {
    int fd;      /* libzmq's, which may since have closed and reused it */
    ino_t inode; /* which tells */
} mc_peer_tag;

/* For the whole process, and for good. Call it before binding anything. */
bool mc_peer_tags_install(void);

/* libzmq has just accepted this descriptor, on this thread. */
void mc_peer_tags_note_accepted(int fd);

/* Takes the tag out of the address of a ZAP request. False if it has none. */
bool mc_peer_tag_take(char *address, mc_peer_tag *out);

bool mc_peer_is_connected(mc_peer_tag peer);

/* False if the connection had ended already. */
bool mc_peer_hang_up(mc_peer_tag peer);

#endif
