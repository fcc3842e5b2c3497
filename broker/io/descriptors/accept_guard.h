/* Refuses connections before they use up the process's file descriptors.
 *
 * libzmq accepts every connection, on its own thread and as fast as they come. When accept fails
 * for lack of a descriptor, its tcp listener spins and its ipc listener aborts. It has no option or
 * callback that could stop it in time. So its calls of accept4 are redirected to a function that
 * hangs up on a peer if too few descriptors would be left, and that never reports their lack.
 *
 * What must be left is the reserve: enough for every broker of the process to restart its workers.
 * The workers' own listeners, and the metrics', may dip into it.
 *
 * A message names its connection only by the descriptor's number, and may be read after that has
 * closed. The kernel would give the number to the very next peer, whom client_socket.c would then
 * take for the sender. So clients are given their numbers in a long round. */
#ifndef MC_BROKER_IO_DESCRIPTORS_ACCEPT_GUARD_H
#define MC_BROKER_IO_DESCRIPTORS_ACCEPT_GUARD_H

#include "broker/config/config.h"

typedef struct mc_accept_guard mc_accept_guard;

/* Call it before binding anything. It fails if the config needs more descriptors than there are. */
mc_status mc_accept_guard_new(const mc_config *config, mc_accept_guard **out, mc_error *err);
void mc_accept_guard_destroy(mc_accept_guard **guard);

/* Fits the reserve to a config whose workers and sockets are there already. */
void mc_accept_guard_reload(mc_accept_guard *guard, const mc_config *config);

/* Names the resolved endpoints where workers join. Either may be empty. */
void mc_accept_guard_set_workers(mc_accept_guard *guard, const char *launched,
                                 const char *external);

/* Guards the listener of libmicrohttpd, which has been loaded. */
void mc_accept_guard_cover_http(void);

/* Whether the descriptors that are open now leave the reserve whole. */
bool mc_accept_guard_has_room(void);

/* How many connections the process has refused. */
int64_t mc_accept_guard_refusals(void);

#endif
