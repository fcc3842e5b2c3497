/* What the commands that talk to a broker share. */
#ifndef MC_CLI_CLIENT_H
#define MC_CLI_CLIENT_H

#include "cli/cli.h"
#include "clients/c/connection.h"

#define MC_KEY_HELP                                                                                \
    "  --key FILE          your NAME.key_secret, for CURVE (default: $MESHCAST_KEY)\n"             \
    "  --broker-key FILE   the broker's NAME.key (default: $MESHCAST_BROKER_KEY)\n"

#define MC_CONNECT_HELP                                                                            \
    "  --connect ENDPOINT  the broker (default: $MESHCAST_CONNECT, or " MC_DEFAULT_ENDPOINT        \
    ")\n" MC_KEY_HELP

enum { MC_OPTION_KEY = 0x100, MC_OPTION_BROKER_KEY };

/* Two rows for the options of a command that connects. */
#define MC_KEY_OPTIONS                                                                             \
    {"key", 1, NULL, MC_OPTION_KEY}, {                                                             \
        "broker-key", 1, NULL, MC_OPTION_BROKER_KEY                                                \
    }

/* mc_cli_option for such a command. It takes those two itself, and puts them in the environment,
 * where every connection looks. So call it before any thread starts. */
int mc_client_option(int argc, char **argv, const struct option *options, const char *help);

/* The flag's endpoint, else $MESHCAST_CONNECT, else the default. Fails if it is malformed, or if a
 * key file is. */
mc_status mc_client_endpoint(const char *flag, const char **out, mc_error *err);

/* The result of an op of the `broker` actor. */
mc_status mc_client_ask(mc_connection *broker, const char *op, mc_arena *arena, mc_value *result,
                        mc_error *err);

/* The same on a connection of its own. */
mc_status mc_client_ask_once(const char *endpoint, const char *op, mc_arena *arena,
                             mc_value *result, mc_error *err);

#endif
