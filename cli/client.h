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

enum { MC_OPTION_CONNECT = 0x100, MC_OPTION_KEY, MC_OPTION_BROKER_KEY };

/* Two rows for the options of a command that connects. */
#define MC_KEY_OPTIONS                                                                             \
    {"key", 1, NULL, MC_OPTION_KEY}, {                                                             \
        "broker-key", 1, NULL, MC_OPTION_BROKER_KEY                                                \
    }

/* mc_cli_option for such a command. It puts --connect and those two into `out`, and returns only
 * the others. */
int mc_cli_connect_option(int argc, char **argv, const struct option *options, const char *help,
                          mc_connect_options *out);

/* Without --connect, takes $MESHCAST_CONNECT, else the default. Fails if the endpoint is malformed,
 * or if a key file is. */
mc_status mc_cli_resolve_broker(mc_connect_options *connect, mc_error *err);

/* The result of an op of the `broker` actor. */
mc_status mc_cli_ask(mc_connection *broker, const char *op, mc_arena *arena, mc_value *result,
                     mc_error *err);

/* The same on a connection of its own. */
mc_status mc_cli_ask_once(const mc_connect_options *connect, const char *op, mc_arena *arena,
                          mc_value *result, mc_error *err);

/* What a command does with its reply. `context` is the caller's own. */
typedef mc_status mc_cli_reply_handler(mc_arena *arena, mc_value reply, const void *context,
                                       mc_error *err);

/* Sends one request on a connection of its own, and waits for the reply. A reply with an error is
 * a failure, and any other goes to `handle`. */
mc_status mc_cli_request_once(const mc_connect_options *connect, mc_value request,
                              mc_cli_reply_handler *handle, const void *context, mc_error *err);

#endif
