#include "cli/client.h"

int mc_cli_connect_option(int argc, char **argv, const struct option *options, const char *help,
                          mc_connect_options *out) {
    for (;;) {
        int option = mc_cli_option(argc, argv, options, help);
        if (option == MC_OPTION_CONNECT)
            out->endpoint = optarg;
        else if (option == MC_OPTION_KEY)
            out->key_path = optarg;
        else if (option == MC_OPTION_BROKER_KEY)
            out->broker_key_path = optarg;
        else
            return option;
    }
}

mc_status mc_cli_resolve_broker(mc_connect_options *connect, mc_error *err) {
    if (!connect->endpoint)
        connect->endpoint = mc_connection_default();
    MC_TRY(mc_endpoint_check_connect(connect->endpoint, err));
    return mc_keys_read(connect->key_path, connect->broker_key_path, &(mc_keys){0}, err);
}

static mc_status send_and_receive(mc_connection *broker, mc_value request, mc_arena *arena,
                                  mc_value *reply, mc_error *err) {
    MC_TRY(mc_connection_send(broker, request, err));
    MC_TRY(mc_connection_receive(broker, -1, arena, reply, err));
    return mc_reply_status(*reply, err);
}

mc_status mc_cli_ask(mc_connection *broker, const char *op, mc_arena *arena, mc_value *result,
                     mc_error *err) {
    mc_value request = MC_MAP_OF(mc_entry("actor", mc_str("broker")), mc_entry("op", mc_str(op)));
    mc_value reply;
    MC_TRY(send_and_receive(broker, request, arena, &reply, err));
    *result = mc_map_get(reply, "result");
    return mc_as_kind(*result, "the broker's result", MC_MAP, err);
}

mc_status mc_cli_ask_once(const mc_connect_options *connect, const char *op, mc_arena *arena,
                          mc_value *result, mc_error *err) {
    mc_connection broker;
    mc_status status = mc_connection_open(&broker, connect, -1, err);
    if (status == MC_OK)
        status = mc_cli_ask(&broker, op, arena, result, err);
    mc_connection_close(&broker);
    return status;
}

mc_status mc_cli_request_once(const mc_connect_options *connect, mc_value request,
                              mc_cli_reply_handler *handle, const void *context, mc_error *err) {
    mc_arena *arena = mc_arena_new();
    if (!arena)
        return mc_fail_memory(err);
    mc_connection broker;
    mc_value reply;
    mc_status status = mc_connection_open(&broker, connect, -1, err);
    if (status == MC_OK)
        status = send_and_receive(&broker, request, arena, &reply, err);
    if (status == MC_OK)
        status = handle(arena, reply, context, err);
    mc_connection_close(&broker);
    mc_arena_destroy(&arena);
    return status;
}
