/* The commands `pause` and `resume`. */
#include "cli/client.h"
#include "cli/output/show.h"

static const char pause_help[] =
    "usage: meshcast pause PIPELINE [OPTIONS]\n\n"
    "Makes a pipeline take no more messages. It finishes those that it has.\n\n" MC_CONNECT_HELP;

static const char resume_help[] =
    "usage: meshcast resume PIPELINE [OPTIONS]\n\n"
    "Lets a paused pipeline go on, or starts a stopped one anew.\n\n" MC_CONNECT_HELP;

static mc_status print_state(mc_arena *arena, mc_value reply, const void *context, mc_error *err) {
    const char *pipeline = context;
    mc_value state = mc_map_get(mc_map_get(reply, "result"), "state");
    printf("pipeline %s is %s\n", pipeline, mc_show_text(arena, state));
    return mc_arena_check(arena, err);
}

static int run(int argc, char **argv, const char *op, const char *help) {
    static const struct option options[] = {
        {"connect", 1, NULL, MC_OPTION_CONNECT}, MC_KEY_OPTIONS, {"help", 0, NULL, 'h'}, {0}};
    mc_connect_options connect = {0};
    mc_error err;
    mc_cli_connect_option(argc, argv, options, help, &connect);
    if (optind + 1 != argc)
        return mc_cli_usage("give the name of one pipeline");
    if (mc_cli_resolve_broker(&connect, &err))
        return mc_cli_fail(&err, MC_EXIT_USAGE);
    const char *pipeline = argv[optind];
    mc_value args = MC_MAP_OF(mc_entry("pipeline", mc_str(pipeline)));
    mc_value request = MC_MAP_OF(mc_entry("actor", mc_str("broker")), mc_entry("op", mc_str(op)),
                                 mc_entry("args", args));
    if (mc_cli_request_once(&connect, request, print_state, pipeline, &err))
        return mc_cli_fail(&err, MC_EXIT_FAILED);
    return 0;
}

int mc_pause_main(int argc, char **argv) {
    return run(argc, argv, "pause", pause_help);
}

int mc_resume_main(int argc, char **argv) {
    return run(argc, argv, "resume", resume_help);
}
