/* Doubles a matrix, a few rows on each worker. Usage: c_client [ENDPOINT] */
#include <meshcast/client.h>

#include <stdio.h>

static mc_status double_rows(mc_client *client, mc_reply **reply, mc_error *err) {
    float values[4][2] = {{1, 2}, {3, 4}, {5, 6}, {7, 8}};
    mc_array x = {MC_FLOAT32, 2, {4, 2}, values};
    mc_any args = MC_MAP_FROM(mc_key("x", mc_any_array(&x)), mc_key("y", mc_any_int(2)));
    mc_any keys = MC_MAP_FROM(mc_key("split", MC_MAP_FROM(mc_key("x", mc_any_int(0)))));
    MC_TRY(mc_client_call(client, "tensor.mul", args, keys, reply, err));

    for (int32_t i = 0; i < (*reply)->count; i++) {
        mc_any y;
        MC_TRY(mc_reply_get(*reply, i, &y, err));
        printf("worker %d:", i);
        for (int64_t at = 0; at < y.array->count; at++)
            printf(" %g", ((const float *)y.array->data)[at]);
        printf("\n");
    }
    return MC_OK;
}

int main(int argc, char **argv) {
    mc_client *client = NULL;
    mc_reply *reply = NULL;
    mc_error err;
    bool failed = mc_client_connect(argc > 1 ? argv[1] : NULL, &client, &err) ||
                  double_rows(client, &reply, &err);
    if (failed)
        fprintf(stderr, "%s\n", err.text);
    mc_reply_destroy(&reply);
    mc_client_destroy(&client);
    return failed;
}
