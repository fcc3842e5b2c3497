/* Who may connect to a listening socket.
 *
 * libzmq asks one handler per context about every CURVE peer (ZAP, RFC 27). CZMQ's zauth has one
 * list of keys for all sockets, and asserts if it is started twice. This handler keeps a list for
 * each socket, found by its ZAP domain, for all the brokers of a process. */
#ifndef MC_BROKER_IO_ZAP_H
#define MC_BROKER_IO_ZAP_H

#include "broker/config/config.h"

#include <czmq.h>

typedef struct mc_zap mc_zap;

/* Makes the endpoints that `socket` binds from now on admit only the listed keys, and logs refusals
 * at a bounded rate. It takes the socket's monitor. With no list it does nothing and gives NULL.
 * The list must last until it is changed. Destroy it after a failure too. */
mc_status mc_zap_new(zsock_t *socket, const mc_access *access, mc_zap **out, mc_error *err);

/* The same for a socket whose owner has its monitor. It logs only the keys that are not listed. */
mc_status mc_zap_new_unwatched(zsock_t *socket, const mc_access *access, mc_zap **out,
                               mc_error *err);

/* Endpoints that its socket binds from now on need no key. `zap` may be NULL. */
mc_status mc_zap_exempt_next_binds(mc_zap *zap, mc_error *err);

/* Gives every socket that has the first list the second, and closes the connections whose keys that
 * lacks (see peer_tags.h). */
void mc_zap_change_keys(const mc_access *from, const mc_access *to);

/* Call it just before closing the socket, which then admits nobody. */
void mc_zap_destroy(mc_zap **zap);

#endif
