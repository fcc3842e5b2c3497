/* What the commands that talk to a broker share. */
#ifndef MC_CLI_CLIENT_H
#define MC_CLI_CLIENT_H

#include "clients/c/connection.h"

#define MC_CONNECT_HELP                                                                            \
    "  --connect ENDPOINT  the broker (default: $MESHCAST_CONNECT, or " MC_DEFAULT_ENDPOINT ")\n"

/* The flag's endpoint, else $MESHCAST_CONNECT, else the default. Fails if it is malformed. */
mc_status mc_client_endpoint(const char *flag, const char **out, mc_error *err);

/* The result of an op of the `broker` actor. */
mc_status mc_client_ask(mc_connection *broker, const char *op, mc_arena *arena, mc_value *result,
                        mc_error *err);

/* The same on a connection of its own. */
mc_status mc_client_ask_once(const char *endpoint, const char *op, mc_arena *arena,
                             mc_value *result, mc_error *err);

#endif
