#include "cli/client.h"
#include "cli/output/show.h"

static const char help[] =
    "usage: meshcast reload [OPTIONS]\n\n"
    "Has a broker read its config file again, waits until the changes are in force, and\n"
    "prints them. If the file is faulty, or a change cannot be made while the broker\n"
    "runs, nothing changes and the exit status is 1. SIGHUP asks for a reload "
    "too.\n\n" MC_CONNECT_HELP
    "  --timeout-ms N      how long to wait for new workers; the reload then goes on\n"
    "                      (default 1h)\n";

enum { DEFAULT_TIMEOUT_MS = 3600000 };

static mc_status print_changes(mc_arena *arena, mc_value reply, const void *context,
                               mc_error *err) {
    (void)context;
    mc_value changes = mc_map_get(mc_map_get(reply, "result"), "changes");
    MC_TRY(mc_as_kind(changes, "the broker's changes", MC_LIST, err));
    for (uint32_t i = 0; i < changes.size; i++)
        mc_show_line("%s: %s", mc_show_text(arena, mc_map_get(changes.items[i], "path")),
                     mc_show_text(arena, mc_map_get(changes.items[i], "change")));
    if (changes.size == 0)
        mc_show_line("nothing has changed");
    return mc_arena_check(arena, err);
}

int mc_reload_main(int argc, char **argv) {
    static const struct option options[] = {{"connect", 1, NULL, MC_OPTION_CONNECT},
                                            {"timeout-ms", 1, NULL, 't'},
                                            MC_KEY_OPTIONS,
                                            {"help", 0, NULL, 'h'},
                                            {0}};
    mc_connect_options connect = {0};
    int32_t timeout_ms = DEFAULT_TIMEOUT_MS;
    while (mc_cli_connect_option(argc, argv, options, help, &connect) == 't')
        timeout_ms = mc_cli_duration_ms("--timeout-ms", 1, INT32_MAX);
    mc_error err;
    if (optind < argc)
        return mc_cli_usage("unexpected argument '%s': a broker reads its own file", argv[optind]);
    if (mc_cli_resolve_broker(&connect, &err))
        return mc_cli_fail(&err, MC_EXIT_USAGE);
    mc_value request =
        MC_MAP_OF(mc_entry("actor", mc_str("broker")), mc_entry("op", mc_str("reload")),
                  mc_entry("timeout_ms", mc_int(timeout_ms)));
    if (mc_cli_request_once(&connect, request, print_changes, NULL, &err))
        return mc_cli_fail(&err, MC_EXIT_FAILED);
    return 0;
}
