#include "cli/cli.h"

#include "actors/actors.h"
#include "broker/config_path.h"
#include "broker/endpoint.h"
#include "codec/select.h"

static const char help[] =
    "usage: meshcast worker --connect ENDPOINT --rank N [OPTIONS]\n\n"
    "Joins a broker as one worker of a mesh with `launch: external`, and runs until the\n"
    "broker stops it, or SIGINT or SIGTERM does.\n\n"
    "  --connect ENDPOINT  the broker's `workers_listen`\n"
    "  --rank N            this worker's row-major position in the mesh\n"
    "  --mesh NAME         default: the broker's first\n"
    "  --device NAME       auto (the default), cpu or cuda:N\n"
    "  --plugin FILE       a library with an actor; may be repeated\n";

/* `plugins` has room for every argument. */
static int run(int argc, char **argv, mc_arena *arena, const char **plugins) {
    static const struct option options[] = {{"connect", 1, NULL, 'c'},
                                            {"rank", 1, NULL, 'r'},
                                            {"mesh", 1, NULL, 'm'},
                                            {"device", 1, NULL, 'd'},
                                            {"plugin", 1, NULL, 'p'},
                                            {"help", 0, NULL, 'h'},
                                            {0}};
    mc_worker_options worker = {.rank = -1, .device = "auto", .plugins = plugins};
    for (int option; (option = mc_cli_option(argc, argv, options, help)) != -1;) {
        if (option == 'c')
            worker.endpoint = optarg;
        else if (option == 'r')
            worker.rank = mc_cli_integer("--rank", 0, MC_MAX_WORKERS - 1);
        else if (option == 'm')
            worker.mesh = optarg;
        else if (option == 'p')
            plugins[worker.plugin_count++] = optarg;
        else
            worker.device = optarg;
    }
    mc_device_index device;
    mc_error err;
    if (optind < argc)
        return mc_cli_usage("unexpected argument '%s'", argv[optind]);
    if (!worker.endpoint || worker.rank < 0)
        return mc_cli_usage("worker needs --connect and --rank");
    if (strcmp(worker.device, "auto") != 0 && !mc_device_parse(worker.device, &device))
        return mc_cli_usage("--device takes auto, cpu or cuda:N, not '%s'", worker.device);
    if (mc_endpoint_check_connect(worker.endpoint, &err))
        return mc_cli_fail(&err, MC_EXIT_USAGE);
    /* dlopen would search the system's folders for a bare name. */
    for (size_t i = 0; i < worker.plugin_count; i++)
        if (mc_path_resolve(arena, NULL, plugins[i], &plugins[i], &err))
            return mc_cli_fail(&err, MC_EXIT_USAGE);
    if (mc_cli_signals(&worker.stop_fd, &err) || mc_worker_run(&worker, &err))
        return mc_cli_fail(&err, MC_EXIT_FAILED);
    return 0;
}

int mc_worker_main(int argc, char **argv) {
    mc_arena *arena = mc_arena_new();
    const char **plugins = arena ? mc_arena_alloc(arena, (size_t)argc, sizeof *plugins) : NULL;
    int status = plugins ? run(argc, argv, arena, plugins)
                         : mc_cli_fail(&(mc_error){.text = "out of host memory"}, MC_EXIT_FAILED);
    mc_arena_destroy(&arena);
    return status;
}
