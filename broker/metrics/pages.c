#include "broker/metrics/pages.h"
#include "codec/base/error.h"
#include "codec/base/text.h"

#include <inttypes.h>

enum { MOST_REASONS = 16 };

/* A status key and its metric. Prometheus's conventions give the rest: a name that ends in _total
 * is a counter, and times, which are keys in _ms or _us, go out in seconds. */
typedef struct {
    const char *key, *name, *help;
} metric;

static const metric of_broker[] = {
    {"uptime_ms", "uptime_seconds", "Time since the broker started."},
    {"draining", "draining", "1 once the broker is stopping."},
    {"longest_turn_us", "longest_turn_seconds", "The longest turn of the routing thread."},
    {0}};

static const metric of_queues[] = {
    {"requests", "pending_requests", "Requests that have no final reply yet."},
    {"bytes", "queue_bytes", "Requests, results and unread replies that the broker holds."},
    {"limit_bytes", "queue_limit_bytes", "The limit queue_bytes."},
    {"client_limit_bytes", "client_limit_bytes", "The limit client_bytes."},
    {"clients", "active_clients", "Clients with pending requests or unread replies."},
    {0}};

static const metric of_counters[] = {
    {"requests", "requests_total", "Requests received."},
    {"succeeded", "succeeded_requests_total", "Requests that succeeded."},
    {"errors", "failed_requests_total", "Admitted requests that failed."},
    {"refused", "refused_requests_total", "Requests refused before admission."},
    {"dropped_requests", "dropped_requests_total", "Requests of clients that had stopped reading."},
    {"undelivered_replies", "undelivered_replies_total", "Replies whose client had gone."},
    {"reloads", "reloads_total", "Reloads of the config that were applied."},
    {"failed_reloads", "failed_reloads_total", "Reloads of the config that were not applied."},
    {"dropped_clients", "dropped_clients_total", "Clients cut off for leaving replies unread."},
    {"cast_failures", "cast_failures_total", "Failures in mode cast."},
    {"refused_connections", "refused_connections_total",
     "Connections refused for lack of descriptors."},
    {"dropped_log_lines", "dropped_log_lines_total", "Lines of the log that nobody took."},
    {"workers_lost", "workers_lost_total", "Workers that died, froze or left."},
    {0}};

static const metric of_worker[] = {
    {"queued", "worker_queued_calls", "Calls that wait in the broker for this worker."},
    {"running", "worker_running_calls", "Calls that the worker holds."},
    {"completed", "worker_calls_total", "Calls that the worker has answered."},
    {"restarts", "worker_restarts_total", "Times that the rank has come up again."},
    {"memory_bytes", "worker_memory_bytes", "Resident host memory of the worker's process."},
    {"tensor_bytes", "worker_tensor_bytes", "Tensors on the worker's device."},
    {0}};

static const metric of_mesh[] = {
    {"waiting", "waiting_requests", "Admitted requests that have not been dispatched."},
    {"shed", "shed_requests_total", "Requests turned away as they could not end in time."},
    {0}};

static const metric of_latency[] = {
    {"request", "request_duration_seconds", "Time from a request's admission to its end."},
    {"queue", "queue_duration_seconds", "Time that calls waited before their workers began them."},
    {0}};

static const metric of_pipeline[] = {
    {"in", "pipeline_in_total", "Messages taken in."},
    {"out", "pipeline_out_total", "Messages sent to every output."},
    {"errors", "pipeline_errors_total", "Messages that failed."},
    {"dropped", "pipeline_dropped_total", "Messages lost on at least one output."},
    {"filtered", "pipeline_filtered_total", "Messages that a step ended."},
    {"missed", "pipeline_missed_total", "Messages lost before they arrived."},
    {"pending", "pipeline_pending_messages", "Messages still inside."},
    {"bytes", "pipeline_bytes", "What the pipeline holds."},
    {0}};

static const metric of_output[] = {
    {"sent", "pipeline_output_sent_total", "Messages that this output has sent or written."},
    {"dropped", "pipeline_output_dropped_total", "Messages lost on this output."},
    {"filtered", "pipeline_output_filtered_total", "Messages that were not for this output."},
    {0}};

static void put_head(FILE *to, const metric *row, const char *type) {
    if (!type)
        type = mc_text_ends_with(row->name, "_total") ? "counter" : "gauge";
    fprintf(to, "# HELP meshcast_%s %s\n# TYPE meshcast_%s %s\n", row->name, row->help, row->name,
            type);
}

/* Not %f, whose decimal point follows the locale of an embedding program. */
static mc_value seconds(char text[32], int64_t us) {
    int size = snprintf(text, 32, "%" PRId64 ".%06" PRId64, us / 1000000, us % 1000000);
    while (text[size - 1] == '0' && text[size - 2] != '.')
        text[--size] = '\0';
    return mc_str(text);
}

static void put_scalar(FILE *to, mc_value value) {
    if (value.kind == MC_INT || value.kind == MC_BOOLEAN)
        fprintf(to, "%" PRId64, value.kind == MC_INT ? value.integer : value.boolean);
    for (uint32_t i = 0; value.kind == MC_STR && i < value.size; i++) {
        char c = value.bytes[i];
        if (c == '\\' || c == '"' || c == '\n')
            fputc('\\', to);
        fputc(c == '\n' ? 'n' : c, to);
    }
}

/* `labels` is a map or nil. An unknown value has no sample. */
static void put_sample(FILE *to, const metric *row, const char *suffix, mc_value labels,
                       mc_value value) {
    char text[32];
    if (value.kind == MC_NIL)
        return;
    fprintf(to, "meshcast_%s%s", row->name, suffix);
    for (uint32_t i = 0; i < labels.size; i++) {
        fprintf(to, "%c%s=\"", i ? ',' : '{', labels.pairs[i].key.bytes);
        put_scalar(to, labels.pairs[i].value);
        fputs(i + 1 < labels.size ? "\"" : "\"}", to);
    }
    fputc(' ', to);
    put_scalar(to, mc_text_ends_with(row->key, "_ms")   ? seconds(text, value.integer * 1000)
                   : mc_text_ends_with(row->key, "_us") ? seconds(text, value.integer)
                                                        : value);
    fputc('\n', to);
}

static void put_unlabelled(FILE *to, const metric *rows, mc_value map) {
    for (const metric *row = rows; row->key; row++) {
        put_head(to, row, NULL);
        put_sample(to, row, "", mc_nil(), mc_map_get(map, row->key));
    }
}

/* Every code has a sample from the start, or its first error would show in no rate. */
static void put_errors(FILE *to, mc_value counters) {
    static const metric row = {"", "errors_total", "Failed and refused requests, by code."};
    put_head(to, &row, NULL);
    for (int code = MC_OK + 1; code < MC_STATUS_COUNT; code++) {
        const char *name = mc_status_name((mc_status)code);
        put_sample(to, &row, "", MC_MAP_OF(mc_entry("code", mc_str(name))),
                   mc_int(mc_map_get(counters, name).integer));
    }
}

/* The map's value for the row; with `state`, whether the map is in it, or in any if that is "". */
static mc_value reading(mc_value map, const metric *row, const char *state) {
    mc_value value = mc_map_get(map, row->key);
    if (!state)
        return value;
    return mc_bool(*state ? mc_value_is(value, state) : value.kind != MC_NIL);
}

static void put_workers(FILE *to, const metric *row, const char *state, mc_value meshes) {
    put_head(to, row, NULL);
    for (uint32_t i = 0; i < meshes.size; i++) {
        mc_value workers = mc_map_get(meshes.pairs[i].value, "workers");
        for (uint32_t rank = 0; rank < workers.size; rank++)
            put_sample(
                to, row, "",
                MC_MAP_OF(mc_entry("mesh", meshes.pairs[i].key), mc_entry("rank", mc_int(rank))),
                reading(workers.items[rank], row, state));
    }
}

static void put_pipelines(FILE *to, const metric *row, const char *state, mc_value pipelines) {
    if (pipelines.size)
        put_head(to, row, NULL);
    for (uint32_t i = 0; i < pipelines.size; i++)
        put_sample(to, row, "", MC_MAP_OF(mc_entry("pipeline", pipelines.pairs[i].key)),
                   reading(pipelines.pairs[i].value, row, state));
}

static void put_output(FILE *to, const metric *row, mc_value pipeline, mc_value place,
                       mc_value output) {
    put_sample(to, row, "",
               MC_MAP_OF(mc_entry("pipeline", pipeline), mc_entry("output", place),
                         mc_entry("endpoint", mc_map_get(output, "endpoint"))),
               output.kind ? mc_int(mc_map_get(output, row->key).integer) : mc_nil());
}

static void put_outputs(FILE *to, const metric *row, mc_value pipelines) {
    if (pipelines.size)
        put_head(to, row, NULL);
    for (uint32_t i = 0; i < pipelines.size; i++) {
        mc_pair pipeline = pipelines.pairs[i];
        mc_value outputs = mc_map_get(pipeline.value, "to");
        for (uint32_t at = 0; at < outputs.size; at++)
            put_output(to, row, pipeline.key, mc_int(at), outputs.items[at]);
        put_output(to, row, pipeline.key, mc_str("errors"),
                   mc_map_get(pipeline.value, "errors_to"));
    }
}

static void put_meshes(FILE *to, const metric *row, mc_value meshes) {
    put_head(to, row, NULL);
    for (uint32_t i = 0; i < meshes.size; i++)
        put_sample(to, row, "", MC_MAP_OF(mc_entry("mesh", meshes.pairs[i].key)),
                   mc_map_get(meshes.pairs[i].value, row->key));
}

/* A histogram of times has `bounds_us` and `sum_us`, and any other `bounds` and `sum`. */
static void put_histogram(FILE *to, const metric *row, mc_value mesh, mc_value histogram) {
    bool of_times = mc_map_has_key(histogram, "bounds_us");
    mc_value bounds = mc_map_get(histogram, of_times ? "bounds_us" : "bounds");
    mc_value sum = mc_map_get(histogram, of_times ? "sum_us" : "sum");
    mc_value counts = mc_map_get(histogram, "counts");
    mc_pair labels[] = {mc_entry("mesh", mesh), mc_entry("le", mc_nil())};
    int64_t total = 0;
    char text[32];
    for (uint32_t i = 0; i < counts.size; i++) {
        total += counts.items[i].integer;
        if (i >= bounds.size)
            continue;
        labels[1].value = of_times ? seconds(text, bounds.items[i].integer) : bounds.items[i];
        put_sample(to, row, "_bucket", mc_map_over(labels, 2), mc_int(total));
    }
    labels[1].value = mc_str("+Inf");
    put_sample(to, row, "_bucket", mc_map_over(labels, 2), mc_int(total));
    put_sample(to, row, "_sum", mc_map_over(labels, 1),
               of_times ? seconds(text, sum.integer) : sum);
    put_sample(to, row, "_count", mc_map_over(labels, 1), mc_int(total));
}

/* `within` is the key of the map in each mesh that has the histogram, or NULL for the mesh's own.
 */
static void put_histograms(FILE *to, const metric *row, const char *within, mc_value meshes) {
    put_head(to, row, "histogram");
    for (uint32_t i = 0; i < meshes.size; i++) {
        mc_value mesh = meshes.pairs[i].value;
        mc_value histogram = mc_map_get(within ? mc_map_get(mesh, within) : mesh, row->key);
        if (histogram.kind)
            put_histogram(to, row, meshes.pairs[i].key, histogram);
    }
}

bool mc_page_metrics(mc_value status, FILE *to) {
    static const metric info = {"", "build_info", "The broker's version, as a label."};
    static const metric up = {"state", "worker_up", "1 if the worker is up."};
    static const metric held = {"held_back", "worker_held_back", "1 while ? avoids it for an op."};
    static const metric batches = {"batches", "batch_size", "Requests that ran together."};
    static const metric running = {"state", "pipeline_running",
                                   "0 while it is paused, stopped or draining."};
    mc_value meshes = mc_map_get(status, "meshes"), pipelines = mc_map_get(status, "pipelines");
    put_head(to, &info, NULL);
    put_sample(to, &info, "", MC_MAP_OF(mc_entry("version", mc_map_get(status, "version"))),
               mc_int(1));
    put_unlabelled(to, of_broker, status);
    put_unlabelled(to, of_queues, mc_map_get(status, "queues"));
    put_unlabelled(to, of_counters, mc_map_get(status, "counters"));
    put_errors(to, mc_map_get(status, "counters"));
    for (const metric *row = of_latency; row->key; row++)
        put_histograms(to, row, "latency", meshes);
    for (const metric *row = of_mesh; row->key; row++)
        put_meshes(to, row, meshes);
    put_histograms(to, &batches, NULL, meshes);
    put_workers(to, &up, "up", meshes);
    put_workers(to, &held, "", meshes);
    for (const metric *row = of_worker; row->key; row++)
        put_workers(to, row, NULL, meshes);
    put_pipelines(to, &running, "running", pipelines);
    for (const metric *row = of_pipeline; row->key; row++)
        put_pipelines(to, row, NULL, pipelines);
    for (const metric *row = of_output; row->key; row++)
        put_outputs(to, row, pipelines);
    return true;
}

bool mc_page_health(mc_value status, FILE *to) {
    mc_value meshes = mc_map_get(status, "meshes");
    bool draining = mc_map_get(status, "draining").boolean;
    int absent = 0;
    if (draining)
        fputs("the broker is draining\n", to);
    for (uint32_t i = 0; i < meshes.size; i++) {
        mc_value workers = mc_map_get(meshes.pairs[i].value, "workers");
        int64_t lacking = mc_map_get(meshes.pairs[i].value, "min_workers").integer;
        for (uint32_t rank = 0; rank < workers.size; rank++)
            lacking -= mc_value_is(mc_map_get(workers.items[rank], "state"), "up");
        for (uint32_t rank = 0; lacking > 0 && rank < workers.size; rank++) {
            mc_value state = mc_map_get(workers.items[rank], "state");
            mc_value fault = mc_map_get(workers.items[rank], "fault");
            if (!mc_value_is(state, "up") && ++absent <= MOST_REASONS)
                fprintf(to, "worker %s/%u is %s%s%s\n", meshes.pairs[i].key.bytes, rank,
                        state.bytes, fault.kind ? ": " : "", fault.kind ? fault.bytes : "");
        }
    }
    if (absent > MOST_REASONS)
        fprintf(to, "and %d more\n", absent - MOST_REASONS);
    return !draining && !absent && mc_page_live(status, to);
}

bool mc_page_pipelines_health(mc_value status, FILE *to) {
    mc_value pipelines = mc_map_get(status, "pipelines");
    bool is_healthy = true;
    for (uint32_t i = 0; i < pipelines.size; i++) {
        mc_pair pipeline = pipelines.pairs[i];
        if (!mc_value_is(mc_map_get(pipeline.value, "state"), "stopped"))
            continue;
        is_healthy = false;
        fprintf(to, "pipeline %s is stopped: %s\n", pipeline.key.bytes,
                mc_map_get(pipeline.value, "cause").bytes);
    }
    return is_healthy && mc_page_live(status, to);
}

bool mc_page_live(mc_value status, FILE *to) {
    (void)status;
    fputs("ok\n", to);
    return true;
}
