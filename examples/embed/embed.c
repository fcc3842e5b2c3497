/* Runs a broker and two workers inside this program, and asks where they are. */
#include <meshcast/client.h>
#include <meshcast/embed.h>

static mc_status ask(const char *endpoint, mc_error *err) {
    mc_client *client;
    mc_reply *reply;
    mc_any who;
    MC_TRY(mc_client_connect(endpoint, &client, err));
    mc_status status =
        mc_client_call(client, "worker.whoami", mc_any_nil(), mc_any_nil(), &reply, err);
    for (int32_t i = 0; !status && i < reply->count; i++)
        if (!(status = mc_reply_get(reply, i, &who, err)))
            printf("worker %d is on %s\n", i, mc_any_get(who, "device").text);
    mc_reply_destroy(&reply);
    mc_client_destroy(&client);
    return status;
}

int main(void) {
    mc_embed_options options = {sizeof options,
                                .text = "listen: inproc://mesh\n"
                                        "meshes: {main: {shape: gpu=2, launch: thread}}\n"};
    zactor_t *broker = zactor_new(mc_embed_actor, &options);
    char *state = NULL, *detail = NULL;
    mc_error err;
    bool ready = zstr_recvx(broker, &state, &detail, NULL) == 2 && streq(state, "READY");
    bool failed = !ready || ask(detail, &err);
    if (failed)
        fprintf(stderr, "%s\n", ready ? err.text : detail ? detail : "interrupted");
    zstr_free(&state);
    zstr_free(&detail);
    zactor_destroy(&broker);
    return failed;
}
