#include "cli/cli.h"

#include "cli/client.h"
#include "cli/output/show.h"

static const char help[] =
    "usage: meshcast restart [MESH] [OPTIONS]\n\n"
    "Replaces the workers of a mesh, or of every mesh that the broker launches. Each new worker\n"
    "is ready before the old one stops, so no request fails.\n\n" MC_CONNECT_HELP
    "  --timeout-ms N      how long to wait; the restart goes on after that (default: no limit)\n"
    "  --force             go on although a pipeline would lose a step's state, and stop\n"
    "  --cancel            end a restart that is running\n";

static mc_status print_result(mc_arena *arena, mc_value reply, const void *context, mc_error *err) {
    (void)context;
    mc_value result = mc_map_get(reply, "result");
    mc_value replaced = mc_map_get(result, "replaced"), skipped = mc_map_get(result, "skipped");
    mc_value cancelled = mc_map_get(result, "cancelled");
    for (uint32_t i = 0; replaced.kind == MC_MAP && i < replaced.size; i++)
        mc_show_line("mesh %s: %s replaced", mc_show_text(arena, replaced.pairs[i].key),
                     mc_show_text(arena, replaced.pairs[i].value));
    for (uint32_t i = 0; skipped.kind == MC_LIST && i < skipped.size; i++)
        mc_show_line("mesh %s: skipped, as it is external; name it to restart it",
                     mc_show_text(arena, skipped.items[i]));
    if (cancelled.kind == MC_INT)
        mc_show_line("%s", cancelled.integer ? "cancelled" : "no restart is running");
    return mc_arena_check(arena, err);
}

int mc_restart_main(int argc, char **argv) {
    static const struct option options[] = {{"connect", 1, NULL, MC_OPTION_CONNECT},
                                            {"timeout-ms", 1, NULL, 't'},
                                            {"force", 0, NULL, 'f'},
                                            {"cancel", 0, NULL, 'c'},
                                            MC_KEY_OPTIONS,
                                            {"help", 0, NULL, 'h'},
                                            {0}};
    mc_connect_options connect = {0};
    bool force = false, cancels = false;
    int32_t timeout_ms = INT32_MAX;
    for (int option; (option = mc_cli_connect_option(argc, argv, options, help, &connect)) != -1;) {
        force |= option == 'f';
        cancels |= option == 'c';
        if (option == 't')
            timeout_ms = mc_cli_duration_ms("--timeout-ms", 1, INT32_MAX);
    }
    mc_error err;
    if (optind + 1 < argc)
        return mc_cli_usage("unexpected argument '%s'", argv[optind + 1]);
    if (mc_cli_resolve_broker(&connect, &err))
        return mc_cli_fail(&err, MC_EXIT_USAGE);
    mc_value args =
        MC_MAP_OF(mc_entry("force", mc_bool(force)), mc_entry("cancel", mc_bool(cancels)));
    mc_value request =
        MC_MAP_OF(mc_entry("actor", mc_str("broker")), mc_entry("op", mc_str("restart")),
                  mc_entry("mesh", mc_str(argv[optind])), mc_entry("args", args),
                  mc_entry("timeout_ms", mc_int(timeout_ms)));
    if (mc_cli_request_once(&connect, request, print_result, NULL, &err))
        return mc_cli_fail(&err, MC_EXIT_FAILED);
    return 0;
}
