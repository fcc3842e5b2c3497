#include "broker/metrics/page/history.h"

#include "broker/metrics/broker_link.h"

#include <pthread.h>

/* The interval is longer than the routing thread must be idle before it trims its heap. */
enum { INTERVAL_MS = 5000, SAMPLES = 61 };

typedef struct {
    mc_arena *arena; /* NULL until the slot is used */
    mc_value value;
} sample;

struct mc_history {
    mc_broker_link link;
    zactor_t *sampler;
    pthread_mutex_t lock; /* for the rest */
    sample ring[SAMPLES];
    size_t oldest;
};

static mc_value sample_of(mc_value status, mc_arena *arena) {
    mc_value meshes = mc_map_get(status, "meshes"), pipelines = mc_map_get(status, "pipelines");
    for (uint32_t i = 0; i < meshes.size; i++) {
        mc_value mesh = meshes.pairs[i].value;
        mc_value counts = mc_map_get(mc_map_get(mc_map_get(mesh, "latency"), "request"), "counts");
        mc_value latency = MC_MAP_OF(mc_entry("request", MC_MAP_OF(mc_entry("counts", counts))));
        meshes.pairs[i].value =
            mc_value_copy(arena, MC_MAP_OF(mc_entry("latency", latency),
                                           mc_entry("waiting", mc_map_get(mesh, "waiting"))));
    }
    for (uint32_t i = 0; i < pipelines.size; i++) {
        mc_value pipeline = pipelines.pairs[i].value;
        pipelines.pairs[i].value =
            mc_value_copy(arena, MC_MAP_OF(mc_entry("in", mc_map_get(pipeline, "in")),
                                           mc_entry("out", mc_map_get(pipeline, "out")),
                                           mc_entry("errors", mc_map_get(pipeline, "errors"))));
    }
    return mc_value_copy(arena,
                         MC_MAP_OF(mc_entry("uptime_ms", mc_map_get(status, "uptime_ms")),
                                   mc_entry("meshes", meshes), mc_entry("pipelines", pipelines)));
}

/* Swaps it for the oldest. */
static void add_sample(mc_history *history, sample *added) {
    pthread_mutex_lock(&history->lock);
    sample oldest = history->ring[history->oldest];
    history->ring[history->oldest] = *added;
    history->oldest = (history->oldest + 1) % SAMPLES;
    pthread_mutex_unlock(&history->lock);
    *added = oldest;
}

/* If the broker does not answer, the next sample covers the gap. */
static void take_sample(mc_history *history) {
    mc_arena *scratch = mc_arena_new();
    sample taken = {.arena = mc_arena_new()};
    mc_value status;
    mc_error err;
    if (scratch && taken.arena &&
        mc_broker_link_ask(&history->link, "status", mc_nil(), scratch, &status, &err) == MC_OK) {
        taken.value = mc_value_copy(taken.arena, sample_of(status, scratch));
        if (!mc_arena_check(scratch, &err) && !mc_arena_check(taken.arena, &err))
            add_sample(history, &taken);
    }
    mc_arena_destroy(&taken.arena);
    mc_arena_destroy(&scratch);
}

/* The only command is the one to end. */
static void take_samples(zsock_t *pipe, void *history) {
    zmq_pollitem_t command = {.socket = zsock_resolve(pipe), .events = ZMQ_POLLIN};
    zsock_signal(pipe, 0);
    while (zmq_poll(&command, 1, INTERVAL_MS) <= 0)
        take_sample(history);
}

mc_status mc_history_start(const char *broker, mc_history **out, mc_error *err) {
    mc_history *history = *out = malloc(sizeof *history);
    if (!history)
        return mc_fail_memory(err);
    *history = (mc_history){.lock = PTHREAD_MUTEX_INITIALIZER};
    MC_TRY(mc_broker_link_open(&history->link, broker, "/history", err));
    history->sampler = zactor_new(take_samples, history);
    return history->sampler ? MC_OK : mc_fail_memory(err);
}

void mc_history_destroy(mc_history **history_at) {
    mc_history *history = *history_at;
    if (!history)
        return;
    zactor_destroy(&history->sampler);
    mc_broker_link_close(&history->link);
    for (size_t i = 0; i < SAMPLES; i++)
        mc_arena_destroy(&history->ring[i].arena);
    free(history);
    *history_at = NULL;
}

mc_value mc_history_samples(mc_history *history, mc_arena *arena) {
    mc_value samples = mc_list(arena, SAMPLES);
    pthread_mutex_lock(&history->lock);
    for (size_t i = 0; i < SAMPLES; i++) {
        const sample *next = &history->ring[(history->oldest + i) % SAMPLES];
        if (next->arena)
            mc_list_add(&samples, mc_value_copy(arena, next->value));
    }
    pthread_mutex_unlock(&history->lock);
    return samples;
}
