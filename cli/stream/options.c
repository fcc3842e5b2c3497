#include "cli/stream/stream.h"

#include "broker/io/hang_up_guard.h"

int mc_stream_option(int argc, char **argv, const struct option *options, const char *help,
                     mc_stream_options *out) {
    for (;;) {
        int option = mc_cli_connect_option(argc, argv, options, help, &out->peer);
        if (option == MC_OPTION_SOCKET)
            out->kind = optarg;
        else if (option == MC_OPTION_BIND)
            out->binds = true;
        else if (option == MC_OPTION_INSECURE)
            out->insecure = true;
        else if (option == MC_OPTION_SUBSCRIBE)
            out->topic = optarg;
        else if (option == MC_OPTION_REQUEST)
            out->request = optarg;
        else if (option == MC_OPTION_REPLY)
            out->reply = optarg;
        else
            return option;
    }
}

static mc_status resolve_kind(mc_stream_options *options, mc_error *err) {
    const char *const *kinds = mc_socket_kinds(options->socket.is_input);
    int pattern;
    if (!options->kind)
        return mc_fail(err, MC_BAD_ARGUMENT, "--socket is missing; it is %s, %s, %s or %s",
                       kinds[0], kinds[1], kinds[2], kinds[3]);
    MC_TRY(mc_as_choice(mc_str(options->kind), "--socket", kinds, &pattern, err));
    options->socket.pattern = (mc_socket_pattern)pattern;
    if (options->topic && pattern != MC_PATTERN_PUB_SUB)
        return mc_fail(err, MC_BAD_ARGUMENT, "--subscribe needs --socket sub");
    if (options->request && pattern != MC_PATTERN_REQ)
        return mc_fail(err, MC_BAD_ARGUMENT, "--request needs --socket req");
    if (options->reply && pattern != MC_PATTERN_REP)
        return mc_fail(err, MC_BAD_ARGUMENT, "--reply needs --socket rep");
    return MC_OK;
}

static mc_status resolve_endpoint(mc_stream_options *options, mc_arena *arena, const char *text,
                                  mc_error *err) {
    mc_endpoint_text room;
    bool may_be_open = options->insecure || mc_keys_given(&options->socket.keys);
    text = mc_endpoint_in_full(text, &room);
    if (strncmp(text, "inproc://", strlen("inproc://")) == 0)
        return mc_fail(err, MC_BAD_ARGUMENT, "an inproc endpoint is only for one process");
    mc_status status =
        options->binds || mc_endpoint_file(text)
            ? mc_endpoint_to_bind(arena, text, NULL, may_be_open ? NULL : "", &text, err)
            : mc_endpoint_check_connect(text, err);
    if (status == MC_DENIED) /* its own advice is for a config */
        return mc_fail(
            err, MC_DENIED,
            "'%.200s' may be reachable beyond loopback, and peers are not authenticated; use "
            "127.0.0.1, or give --key and --broker-key, or --insecure",
            text);
    MC_TRY(status);
    snprintf(options->endpoint, sizeof options->endpoint, "%s", text);
    options->endpoints[0] = options->endpoint;
    return MC_OK;
}

mc_status mc_stream_resolve(mc_stream_options *options, const char *endpoint, bool is_input,
                            mc_error *err) {
    mc_socket_config *socket = &options->socket;
    *socket = (mc_socket_config){.is_input = is_input,
                                 .binds = options->binds,
                                 .endpoints = options->endpoints,
                                 .endpoint_count = 1,
                                 .format = &mc_frames_format};
    MC_TRY(resolve_kind(options, err));
    MC_TRY(mc_keys_read(options->peer.key_path, options->peer.broker_key_path, &socket->keys, err));
    socket->access = (mc_access){.name = options->endpoint,
                                 .own = &socket->keys.own,
                                 .keys = &socket->keys.server,
                                 .key_count = mc_keys_given(&socket->keys) ? 1 : 0,
                                 .ipc_mode = 0600};
    mc_hang_up_guard_install();
    mc_arena *arena = mc_arena_new();
    mc_status status =
        arena ? resolve_endpoint(options, arena, endpoint, err) : mc_fail_memory(err);
    mc_arena_destroy(&arena);
    return status;
}
