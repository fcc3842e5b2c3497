#include "cli/cli.h"

#include "cli/client.h"
#include "cli/show.h"
#include "codec/select.h"

static const char help[] = "usage: meshcast status [OPTIONS]\n\n"
                           "Shows a broker's workers by coordinates, its pipelines, queues and "
                           "counters.\n\n" MC_CONNECT_HELP
                           "  --json              print the result of broker.status as JSON\n";

static mc_status print_mesh(mc_arena *arena, mc_pair mesh, mc_error *err) {
    static const char *const keys[] = {"rank",   "state",   "device",    "kernels", "pid",
                                       "queued", "running", "completed", "restarts"};
    mc_slice shape;
    MC_TRY(mc_reply_shape(mesh.value, &shape, err));
    printf("\nmesh %s: ", mc_show_text(arena, mesh.key));
    mc_show_line("%s", mc_slice_text(&shape).text);
    mc_table table = mc_table_of_workers(arena, &shape);
    for (size_t i = 0; i < MC_COUNT(keys); i++) {
        int column = mc_table_add(&table, keys[i]);
        for (uint32_t row = 0; row < table.rows; row++)
            mc_table_set(&table, column, row,
                         mc_map_get(mc_reply_item(mesh.value, "workers", row), keys[i]));
    }
    mc_table_print(&table);
    return MC_OK;
}

static void print_pipelines(mc_arena *arena, mc_value pipelines) {
    static const char *const keys[] = {"state",   "in",     "out",   "errors", "dropped",
                                       "pending", "missed", "bytes", "from",   "cause"};
    if (pipelines.kind != MC_MAP || pipelines.size == 0)
        return;
    mc_table table = {arena, pipelines.size};
    for (uint32_t row = 0; row < table.rows; row++) {
        mc_table_set(&table, mc_table_column(&table, 0, "pipeline"), row, pipelines.pairs[row].key);
        for (size_t i = 0; i < MC_COUNT(keys); i++)
            mc_table_set(&table, mc_table_column(&table, 0, keys[i]), row,
                         mc_map_get(pipelines.pairs[row].value, keys[i]));
    }
    puts("");
    mc_table_print(&table);
}

static void print_numbers(mc_arena *arena, mc_value status, const char *key) {
    mc_value map = mc_map_get(status, key);
    printf("\n%s\n", key);
    for (uint32_t i = 0; map.kind == MC_MAP && i < map.size; i++)
        printf("  %-22s %s\n", mc_show_text(arena, map.pairs[i].key),
               mc_show_text(arena, map.pairs[i].value));
}

static mc_status print_status(mc_arena *arena, const char *endpoint, bool json, mc_error *err) {
    mc_value status;
    MC_TRY(mc_client_ask_once(endpoint, "status", arena, &status, err));
    if (json) {
        mc_show_json(status, true);
        return MC_OK;
    }
    double uptime_ms;
    mc_value meshes = mc_map_get(status, "meshes");
    MC_TRY(mc_as_real(mc_map_get(status, "uptime_ms"), "uptime_ms", &uptime_ms, err));
    MC_TRY(mc_as_kind(meshes, "meshes", MC_MAP, err));
    mc_show_line("meshcast %s at %s, up %.0f s%s",
                 mc_show_text(arena, mc_map_get(status, "version")), endpoint, uptime_ms / 1000,
                 mc_value_equal(mc_map_get(status, "draining"), mc_bool(true)) ? ", draining" : "");
    for (uint32_t i = 0; i < meshes.size; i++)
        MC_TRY(print_mesh(arena, meshes.pairs[i], err));
    print_pipelines(arena, mc_map_get(status, "pipelines"));
    print_numbers(arena, status, "queues");
    print_numbers(arena, status, "counters");
    return mc_arena_check(arena, err);
}

int mc_status_main(int argc, char **argv) {
    static const struct option options[] = {
        {"connect", 1, NULL, 'c'}, {"json", 0, NULL, 'j'}, {"help", 0, NULL, 'h'}, {0}};
    const char *endpoint = NULL;
    bool json = false;
    for (int option; (option = mc_cli_option(argc, argv, options, help)) != -1;) {
        json |= option == 'j';
        if (option == 'c')
            endpoint = optarg;
    }
    mc_error err;
    if (optind < argc)
        return mc_cli_usage("unexpected argument '%s'", argv[optind]);
    if (mc_client_endpoint(endpoint, &endpoint, &err))
        return mc_cli_fail(&err, MC_EXIT_USAGE);
    mc_arena *arena = mc_arena_new();
    mc_status status = arena ? print_status(arena, endpoint, json, &err) : mc_fail_memory(&err);
    mc_arena_destroy(&arena);
    return status ? mc_cli_fail(&err, MC_EXIT_FAILED) : 0;
}
