/* The broker's ends of the channels for shared memory; see transport/shm/shm_channel.h. The core
 * knows nothing of them: it sees a ticket's bytes as a frame. */
#ifndef MC_BROKER_IO_SHM_SERVER_H
#define MC_BROKER_IO_SHM_SERVER_H

#include "transport/shm/shm_channel.h"

typedef enum { MC_CLIENT_SIDE, MC_WORKER_SIDE, MC_SIDES } mc_side;

/* Zeroed, it is off. */
typedef struct {
    uint64_t token;
    int listener, epoll_fd; /* the second is readable when mc_shm_server_serve has work */
    size_t unread_limit; /* the caller's: a client with so many bytes of loans unread gets frames */
    size_t copy_budget;  /* what lending may yet copy into shared memory; the caller renews it */

    struct mc_peer_channel *all, *by_id, *by_address[MC_SIDES];
} mc_shm_server;

/* It stays off where the system refuses what it needs. */
void mc_shm_server_open(mc_shm_server *server);
void mc_shm_server_close(mc_shm_server *server);

/* Takes new channels, and closes those whose peers have. Also call it about once a second. */
void mc_shm_server_serve(mc_shm_server *server);

/* For a message that starts with its address. False, with the message cleared, if it only says
 * whose a channel is. */
bool mc_shm_server_redeem(mc_shm_server *server, mc_side side, mc_msg *msg);

void mc_shm_server_lend(mc_shm_server *server, mc_side side, mc_bytes address, mc_msg *msg);

#endif
