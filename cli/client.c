#include "cli/client.h"

#include <stdlib.h>

int mc_client_option(int argc, char **argv, const struct option *options, const char *help) {
    for (;;) {
        int option = mc_cli_option(argc, argv, options, help);
        if (option != MC_OPTION_KEY && option != MC_OPTION_BROKER_KEY)
            return option;
        if (setenv(option == MC_OPTION_KEY ? MC_KEY_VARIABLE : MC_BROKER_KEY_VARIABLE, optarg, 1))
            exit(mc_cli_fail(&(mc_error){.text = "out of host memory"}, MC_EXIT_FAILED));
    }
}

mc_status mc_client_endpoint(const char *flag, const char **out, mc_error *err) {
    *out = flag ? flag : mc_connection_default();
    MC_TRY(mc_endpoint_check_connect(*out, err));
    return mc_keys_read(NULL, NULL, &(mc_keys){0}, err);
}

mc_status mc_client_ask(mc_connection *broker, const char *op, mc_arena *arena, mc_value *result,
                        mc_error *err) {
    mc_value reply;
    MC_TRY(mc_connection_send(
        broker, MC_MAP_OF(mc_entry("actor", mc_str("broker")), mc_entry("op", mc_str(op))), err));
    MC_TRY(mc_connection_receive(broker, -1, arena, &reply, err));
    *result = mc_map_get(reply, "result");
    MC_TRY(mc_reply_status(reply, err));
    return mc_as_kind(*result, "the broker's result", MC_MAP, err);
}

mc_status mc_client_ask_once(const char *endpoint, const char *op, mc_arena *arena,
                             mc_value *result, mc_error *err) {
    mc_connection broker;
    mc_status status = mc_connection_open(&broker, endpoint, -1, err);
    if (status == MC_OK)
        status = mc_client_ask(&broker, op, arena, result, err);
    mc_connection_close(&broker);
    return status;
}
