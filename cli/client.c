#include "cli/client.h"

mc_status mc_client_endpoint(const char *flag, const char **out, mc_error *err) {
    *out = flag ? flag : mc_connection_default();
    return mc_endpoint_check_connect(*out, err);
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
