#include "cli/cli.h"

#include "cli/client.h"
#include "cli/output/figures.h"
#include "cli/output/show.h"
#include "cli/output/table.h"
#include "cli/status/watch.h"
#include "codec/mesh/select.h"

static const char help[] =
    "usage: meshcast status [OPTIONS]\n\n"
    "Shows a broker's workers by coordinates, its pipelines, queues and "
    "counters.\n\n" MC_CONNECT_HELP
    "  --json              print the result of broker.status as JSON\n"
    "  --watch             keep drawing each mesh as a grid; with --json, a line each time\n"
    "  --interval-ms N     the time between two frames of --watch (default 1000)\n";

static void add_bytes(mc_table *table, mc_value mesh, const char *header, const char *key) {
    int column = mc_table_add(table, header);
    for (uint32_t row = 0; row < table->rows; row++) {
        double bytes = mc_show_number(mc_reply_item(mesh, "workers", row), key);
        mc_table_set(table, column, row, mc_str(mc_show_amount(bytes, 1024, 4).text));
    }
}

static void print_latency(mc_value mesh, const char *key) {
    mc_value histogram = mc_map_get(mc_map_get(mesh, "latency"), key);
    mc_amount median = mc_show_quantile(histogram, mc_nil(), 0.5);
    if (*median.text)
        printf("%s time: p50 %s, p99 %s\n", key, median.text,
               mc_show_quantile(histogram, mc_nil(), 0.99).text);
}

/* An older broker reports none of this. */
static void print_dispatch(mc_value mesh) {
    mc_value batches = mc_map_get(mesh, "batches"), counts = mc_map_get(batches, "counts");
    int64_t count = 0;
    for (uint32_t i = 0; counts.kind == MC_LIST && i < counts.size; i++)
        count += counts.items[i].kind == MC_INT ? counts.items[i].integer : 0;
    if (mc_map_get(mesh, "waiting").kind)
        printf("requests: %.0f waiting, %.0f shed\n", mc_show_number(mesh, "waiting"),
               mc_show_number(mesh, "shed"));
    if (count)
        printf("batches: %lld, of mean size %.1f\n", (long long)count,
               mc_show_number(batches, "sum") / (double)count);
}

/* A column that appears only if some worker has a value for it. */
static void add_if_any(mc_table *table, mc_value mesh, int first, const char *header,
                       const char *key) {
    for (uint32_t row = 0; row < table->rows; row++) {
        mc_value value = mc_map_get(mc_reply_item(mesh, "workers", row), key);
        if (value.kind)
            mc_table_set(table, mc_table_column(table, first, header), row, value);
    }
}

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
    add_bytes(&table, mesh.value, "memory", "memory_bytes");
    add_bytes(&table, mesh.value, "tensors", "tensor_bytes");
    add_if_any(&table, mesh.value, shape.ndim, "replacing", "replacing");
    add_if_any(&table, mesh.value, shape.ndim, "held back from", "held_back");
    add_if_any(&table, mesh.value, shape.ndim, "last fault", "fault");
    mc_table_print(&table);
    print_dispatch(mesh.value);
    print_latency(mesh.value, "request");
    print_latency(mesh.value, "queue");
    return MC_OK;
}

static void print_last_error(mc_arena *arena, mc_pair pipeline) {
    mc_value error = mc_map_get(pipeline.value, "last_error");
    if (error.kind == MC_MAP)
        printf("last error of %s, %lld s ago: %s\n", mc_show_text(arena, pipeline.key),
               (long long)mc_map_get(error, "age_ms").integer / 1000,
               mc_show_text(arena, mc_map_get(error, "message")));
}

static void print_pipelines(mc_arena *arena, mc_value pipelines) {
    static const char *const keys[] = {"state",   "in",       "out",     "errors",
                                       "dropped", "filtered", "pending", "missed",
                                       "bytes",   "from",     "cause"};
    if (pipelines.kind != MC_MAP || pipelines.size == 0)
        return;
    mc_table table = {.arena = arena, .rows = pipelines.size};
    for (uint32_t row = 0; row < table.rows; row++) {
        mc_table_set(&table, mc_table_column(&table, 0, "pipeline"), row, pipelines.pairs[row].key);
        for (size_t i = 0; i < MC_COUNT(keys); i++)
            mc_table_set(&table, mc_table_column(&table, 0, keys[i]), row,
                         mc_map_get(pipelines.pairs[row].value, keys[i]));
    }
    puts("");
    mc_table_print(&table);
    for (uint32_t i = 0; i < pipelines.size; i++)
        print_last_error(arena, pipelines.pairs[i]);
}

/* A row for each item of the list `key` of each pipeline. `columns` ends with NULL. */
static void print_pipeline_lists(mc_arena *arena, mc_value pipelines, const char *key,
                                 const char *const *columns) {
    mc_table table = {.arena = arena};
    for (uint32_t i = 0; pipelines.kind == MC_MAP && i < pipelines.size; i++) {
        mc_value list = mc_map_get(pipelines.pairs[i].value, key);
        table.rows += list.kind == MC_LIST ? list.size : 0;
    }
    if (table.rows == 0)
        return;
    for (uint32_t i = 0, row = 0; i < pipelines.size; i++) {
        mc_value list = mc_map_get(pipelines.pairs[i].value, key);
        for (uint32_t at = 0; list.kind == MC_LIST && at < list.size; at++, row++) {
            mc_table_set(&table, mc_table_column(&table, 0, "pipeline"), row,
                         pipelines.pairs[i].key);
            for (const char *const *column = columns; *column; column++)
                mc_table_set(&table, mc_table_column(&table, 0, *column), row,
                             mc_map_get(list.items[at], *column));
        }
    }
    puts("");
    mc_table_print(&table);
}

static void print_pipeline_ends(mc_arena *arena, mc_value pipelines) {
    static const char *const outputs[] = {"endpoint", "sent", "dropped", "filtered", NULL};
    static const char *const sockets[] = {"role",   "endpoint", "peers",      "hang_ups", "refused",
                                          "age_ms", "problem",  "last_error", NULL};
    print_pipeline_lists(arena, pipelines, "to", outputs);
    print_pipeline_lists(arena, pipelines, "sockets", sockets);
}

static void print_numbers(mc_arena *arena, mc_value status, const char *key) {
    mc_value map = mc_map_get(status, key);
    printf("\n%s\n", key);
    for (uint32_t i = 0; map.kind == MC_MAP && i < map.size; i++)
        printf("  %-22s %s\n", mc_show_text(arena, map.pairs[i].key),
               mc_show_text(arena, map.pairs[i].value));
}

static mc_status print_status(mc_arena *arena, const mc_connect_options *connect, bool json,
                              mc_error *err) {
    mc_value status;
    MC_TRY(mc_cli_ask_once(connect, "status", arena, &status, err));
    if (json) {
        mc_show_json(status, true);
        return MC_OK;
    }
    double uptime_ms;
    mc_value meshes = mc_map_get(status, "meshes");
    MC_TRY(mc_as_real(mc_map_get(status, "uptime_ms"), "uptime_ms", &uptime_ms, err));
    MC_TRY(mc_as_kind(meshes, "meshes", MC_MAP, err));
    mc_show_line("meshcast %s at %s, up %.0f s, longest turn %.1f ms%s",
                 mc_show_text(arena, mc_map_get(status, "version")), connect->endpoint,
                 uptime_ms / 1000, mc_show_number(status, "longest_turn_us") / 1000,
                 mc_value_equal(mc_map_get(status, "draining"), mc_bool(true)) ? ", draining" : "");
    for (uint32_t i = 0; i < meshes.size; i++)
        MC_TRY(print_mesh(arena, meshes.pairs[i], err));
    print_pipelines(arena, mc_map_get(status, "pipelines"));
    print_pipeline_ends(arena, mc_map_get(status, "pipelines"));
    print_numbers(arena, status, "queues");
    print_numbers(arena, status, "counters");
    return mc_arena_check(arena, err);
}

int mc_status_main(int argc, char **argv) {
    static const struct option options[] = {{"connect", 1, NULL, MC_OPTION_CONNECT},
                                            {"json", 0, NULL, 'j'},
                                            {"watch", 0, NULL, 'w'},
                                            {"interval-ms", 1, NULL, 'i'},
                                            MC_KEY_OPTIONS,
                                            {"help", 0, NULL, 'h'},
                                            {0}};
    mc_connect_options connect = {0};
    bool json = false, watch = false;
    int32_t interval_ms = 0;
    for (int option; (option = mc_cli_connect_option(argc, argv, options, help, &connect)) != -1;) {
        json |= option == 'j';
        watch |= option == 'w';
        if (option == 'i')
            interval_ms = mc_cli_duration_ms("--interval-ms", 10, 3600000);
    }
    mc_error err;
    if (optind < argc)
        return mc_cli_usage("unexpected argument '%s'", argv[optind]);
    if (interval_ms && !watch)
        return mc_cli_usage("--interval-ms is for use with --watch");
    if (mc_cli_resolve_broker(&connect, &err))
        return mc_cli_fail(&err, MC_EXIT_USAGE);
    if (watch)
        return mc_watch(&connect, interval_ms ? interval_ms : 1000, json, &err)
                   ? mc_cli_fail(&err, MC_EXIT_FAILED)
                   : 0;
    mc_arena *arena = mc_arena_new();
    mc_status status = arena ? print_status(arena, &connect, json, &err) : mc_fail_memory(&err);
    mc_arena_destroy(&arena);
    return status ? mc_cli_fail(&err, MC_EXIT_FAILED) : 0;
}
