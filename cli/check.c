#include "cli/cli.h"

#include "cli/local.h"
#include "cli/output/show.h"

static const char help[] =
    "usage: meshcast check CONFIG\n"
    "       meshcast check --keys\n\n"
    "Checks a config as `up` does, its steps and this host's devices included, without\n"
    "binding or starting anything, and prints its endpoints and meshes. A fault gives\n"
    "FILE:LINE:, the cause, and exit status 2.\n\n"
    "  --default-command TEXT   as for `up`\n"
    "  --keys                   print every key of a config, with its default, as Markdown\n";

static void print_access(const char *name, const mc_access *access) {
    if (access->key_count)
        mc_show_line("%s need CURVE: %zu listed", name, access->key_count);
}

static void print_config(const mc_config *config) {
    for (size_t i = 0; i < config->listen_count; i++)
        mc_show_line("listen %s", config->listen[i]);
    if (config->workers_listen)
        mc_show_line("workers_listen %s", config->workers_listen);
    print_access("clients", &config->clients);
    print_access("workers", &config->workers);
    if (config->data_dir)
        mc_show_line("data_dir %s", config->data_dir);
    for (size_t i = 0; i < config->mesh_count; i++) {
        const mc_mesh_config *mesh = &config->meshes[i];
        mc_show_line("mesh %s: %s", mesh->name, mc_slice_text(&mesh->shape).text);
    }
    puts("ok");
}

int mc_check_main(int argc, char **argv) {
    static const struct option options[] = {
        {"keys", 0, NULL, 'k'}, {"default-command", 1, NULL, 'c'}, {"help", 0, NULL, 'h'}, {0}};
    bool keys = false;
    for (int option; (option = mc_cli_option(argc, argv, options, help)) != -1;) {
        keys |= option == 'k';
        if (option == 'c')
            mc_local_set_defaults(NULL, optarg);
    }
    if (keys && argc != optind)
        return mc_cli_usage("give a config or --keys, not both");
    if (keys) {
        mc_config_print_keys(stdout);
        return 0;
    }
    if (argc - optind != 1)
        return mc_cli_usage("check takes one config");
    mc_config *config;
    mc_error err;
    if (mc_local_load(argv[optind], &config, &err))
        return mc_cli_fail(&err, MC_EXIT_USAGE);
    print_config(config);
    mc_config_destroy(&config);
    return 0;
}
