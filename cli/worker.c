#include "cli/cli.h"

#include "actors/actors.h"
#include "broker/endpoint.h"
#include "codec/select.h"

static const char help[] =
    "usage: meshcast worker --connect ENDPOINT --rank N [OPTIONS]\n\n"
    "Joins a broker as one worker of a mesh with `launch: external`, and runs until the\n"
    "broker stops it, or SIGINT or SIGTERM does.\n\n"
    "  --connect ENDPOINT  the broker's `workers_listen`\n"
    "  --rank N            this worker's row-major position in the mesh\n"
    "  --mesh NAME         default: the broker's first\n"
    "  --device NAME       auto (the default), cpu or cuda:N\n";

int mc_worker_main(int argc, char **argv) {
    static const struct option options[] = {{"connect", 1, NULL, 'c'}, {"rank", 1, NULL, 'r'},
                                            {"mesh", 1, NULL, 'm'},    {"device", 1, NULL, 'd'},
                                            {"help", 0, NULL, 'h'},    {0}};
    mc_worker_options worker = {.rank = -1, .device = "auto"};
    for (int option; (option = mc_cli_option(argc, argv, options, help)) != -1;) {
        if (option == 'c')
            worker.endpoint = optarg;
        else if (option == 'r')
            worker.rank = mc_cli_integer("--rank", 0, MC_MAX_WORKERS - 1);
        else if (option == 'm')
            worker.mesh = optarg;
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
    if (mc_cli_signals(&worker.stop_fd, &err) || mc_worker_run(&worker, &err))
        return mc_cli_fail(&err, MC_EXIT_FAILED);
    return 0;
}
