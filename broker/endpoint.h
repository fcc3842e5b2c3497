/* ZeroMQ endpoints, checked before libzmq sees them: it would take port 99999 as 34463. */
#ifndef MC_BROKER_ENDPOINT_H
#define MC_BROKER_ENDPOINT_H

#include "codec/arena.h"

#define MC_DEFAULT_ENDPOINT "tcp://127.0.0.1:5570"

/* Checks an endpoint to listen on, and gives the form to bind, in `arena`: localhost as 127.0.0.1,
 * and an ipc path resolved against `base` as mc_path_resolve does. Unless `insecure`, one that
 * other hosts could reach is MC_DENIED. */
mc_status mc_endpoint_to_bind(mc_arena *arena, const char *text, const char *base, bool insecure,
                              const char **out, mc_error *err);

/* Whether two results of mc_endpoint_to_bind cannot both be bound. */
bool mc_endpoints_clash(const char *a, const char *b);

/* Checks an endpoint of a broker in another process. */
mc_status mc_endpoint_check_connect(const char *text, mc_error *err);

#endif
