#include "cli/call/call.h"

#include "cli/client.h"
#include "cli/output/show.h"
#include "codec/base/log.h"
#include "codec/files/tensor_file.h"
#include "codec/image/png.h"

#include <fcntl.h>

static const char help[] =
    "usage: meshcast tap PIPELINE -o FILE [OPTIONS]\n\n"
    "Saves a copy of the next message in a running pipeline, and prints its meta as JSON.\n\n"
    "  -o, --output FILE   a .npy, .safetensors or .png file\n"
    "  --step N            the message after step N; 0, the default, is the input\n"
    "  --timeout-ms N      how long to wait for one (default: the broker's "
    "limits.timeout_ms)\n" MC_CONNECT_HELP;

static bool has_ending(const char *path, const char *wanted) {
    const char *ending = strrchr(path, '.');
    return ending && strcasecmp(ending, wanted) == 0;
}

static mc_status save_picture(const char *path, mc_value x, mc_error *err) {
    mc_bytes png;
    if (x.kind != MC_TENSOR)
        return mc_fail(err, MC_UNSUPPORTED, "a picture needs a tensor, and the message is %s",
                       mc_value_kind_name(x));
    MC_TRY(mc_png_encode(x.tensor, &png, err));
    mc_status status = mc_file_write_whole(AT_FDCWD, path, png, err);
    mc_bytes_unref(&png);
    if (status == MC_OK)
        mc_log("wrote %s", path);
    return status;
}

static mc_status save_message(mc_arena *arena, mc_value reply, const void *context, mc_error *err) {
    const char *path = context;
    mc_value result = mc_map_get(reply, "result");
    mc_value x = mc_map_get(result, "x"), meta = mc_map_get(result, "meta");
    if (has_ending(path, ".png"))
        MC_TRY(save_picture(path, x, err));
    else
        MC_TRY(mc_call_save(arena, path, mc_map_with(arena, reply, "result", x), err));
    mc_show_json(meta.kind ? meta : mc_map_over(NULL, 0), false);
    return mc_arena_check(arena, err);
}

int mc_tap_main(int argc, char **argv) {
    static const struct option options[] = {{"output", 1, NULL, 'o'},
                                            {"step", 1, NULL, 's'},
                                            {"timeout-ms", 1, NULL, 't'},
                                            {"connect", 1, NULL, MC_OPTION_CONNECT},
                                            MC_KEY_OPTIONS,
                                            {"help", 0, NULL, 'h'},
                                            {0}};
    mc_connect_options connect = {0};
    mc_value step = mc_nil(), timeout = mc_nil();
    const char *path = "";
    for (int option; (option = mc_cli_connect_option(argc, argv, options, help, &connect)) != -1;) {
        if (option == 'o')
            path = optarg;
        if (option == 's')
            step = mc_int(mc_cli_integer("--step", 0, INT32_MAX));
        if (option == 't')
            timeout = mc_int(mc_cli_duration_ms("--timeout-ms", 1, INT32_MAX));
    }
    mc_error err;
    if (optind + 1 != argc)
        return mc_cli_usage("give one PIPELINE");
    if (!has_ending(path, ".npy") && !has_ending(path, ".safetensors") && !has_ending(path, ".png"))
        return mc_cli_usage("-o needs a name that ends in .npy, .safetensors or .png");
    if (mc_cli_resolve_broker(&connect, &err))
        return mc_cli_fail(&err, MC_EXIT_USAGE);
    mc_value args = MC_MAP_OF(mc_entry("pipeline", mc_str(argv[optind])), mc_entry("step", step));
    mc_value request = MC_MAP_OF(mc_entry("actor", mc_str("broker")), mc_entry("op", mc_str("tap")),
                                 mc_entry("args", args), mc_entry("timeout_ms", timeout));
    if (mc_cli_request_once(&connect, request, save_message, path, &err))
        return mc_cli_fail(&err, MC_EXIT_FAILED);
    return 0;
}
