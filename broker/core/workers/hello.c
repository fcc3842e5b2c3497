#include "broker/core/calls/partials.h"
#include "broker/core/state.h"
#include "codec/base/text.h"
#include "meshcast/version.h"

#include <stdio.h>

enum { DEFAULT_CREDITS = 16, LEAST_UNRESERVED_BYTES = 64 << 10 };

static mc_status find_rank(mc_core *core, mc_value hello, mc_worker **out, mc_error *err) {
    const char *name = NULL;
    int64_t version, rank;
    mc_mesh *mesh;
    MC_TRY(mc_as_int(mc_map_get(hello, "v"), "v", 0, INT64_MAX, &version, err));
    if (version != MC_PROTOCOL_VERSION)
        return mc_fail(err, MC_UNSUPPORTED, "it speaks protocol version %lld, and the broker %d",
                       (long long)version, MC_PROTOCOL_VERSION);
    if (mc_map_get(hello, "mesh").kind)
        MC_TRY(mc_as_text(mc_map_get(hello, "mesh"), "mesh", &name, err));
    MC_TRY(mc_mesh_for_hello(core, name, hello, &mesh, err));
    mc_value world = mc_map_get(hello, "world_size");
    if (world.kind == MC_INT && world.integer && world.integer != mesh->count)
        return mc_fail(err, MC_BAD_ARGUMENT,
                       "its launcher started %lld workers, and mesh %s has %d; for a part of a "
                       "mesh, give --first-rank",
                       (long long)world.integer, mesh->config->name, mesh->count);
    MC_TRY(mc_as_int(mc_map_get(hello, "rank"), "rank", 0, mc_mesh_ranks_in_use(mesh) - 1, &rank,
                     err));
    mc_worker *worker = mesh->workers[rank], *successor = worker->replacement.successor;
    bool is_new =
        successor && !successor->life.is_stopping && !mc_hello_same_instance(&worker->hello, hello);
    *out = is_new ? successor : worker;
    return MC_OK;
}

bool mc_hello_same_instance(const mc_worker_hello *hello, mc_value record) {
    return hello->has_instance && mc_value_equal(mc_map_get(record, "instance"),
                                                 mc_bin(hello->instance, sizeof hello->instance));
}

static mc_status check_vacant(mc_core *core, const mc_worker *worker, mc_error *err) {
    const mc_worker_life *life = &worker->life;
    bool is_expected = life->launched && !life->given_up && life->state == MC_WORKER_DOWN;
    if (!mc_worker_is_external(worker) && !is_expected)
        return mc_fail(err, MC_DENIED, "the broker launches the workers of mesh %s itself",
                       worker->mesh->config->name);
    if (life->state == MC_WORKER_DOWN)
        return MC_OK;
    mc_watchdog_ping(core,
                     worker); /* if the holder is gone this shows it, and the next try succeeds */
    return mc_fail(err, MC_UNAVAILABLE, "rank %d of mesh %s is taken", worker->rank,
                   worker->mesh->config->name);
}

/* `timeout` makes a worker exit even if its handler never returns. */
static mc_status check_may_return(const mc_worker *worker, mc_error *err) {
    if (worker->life.is_stopping)
        return mc_fail(err, MC_CANCELLED, "it is being replaced");
    if (mc_worker_restarts_together(worker))
        return mc_fail(err, MC_TIMEOUT, "was lost, and the ranks of mesh %s restart together",
                       worker->mesh->config->name);
    return MC_OK;
}

static void read_name(mc_value hello, const char *key, char *out, size_t capacity) {
    mc_value value = mc_map_get(hello, key);
    snprintf(out, capacity, "%s", value.kind == MC_STR ? value.bytes : "");
    mc_text_clean(out);
}

static bool offers(mc_value hello, const char *capability) {
    mc_value list = mc_map_get(hello, "capabilities");
    for (uint32_t i = 0; list.kind == MC_LIST && i < list.size; i++)
        if (mc_value_is(list.items[i], capability))
            return true;
    return false;
}

static mc_status read_actors(mc_worker *worker, mc_value actors, mc_error *err) {
    MC_TRY(mc_as_kind(actors, "actors", MC_MAP, err));
    worker->hello.ops = mc_op_list_for(worker->mesh, actors);
    return worker->hello.ops ? MC_OK : mc_fail_memory(err);
}

static mc_status read_hello(mc_bytes address, mc_value hello, mc_worker_hello *out, mc_error *err) {
    mc_value credits = mc_map_get(hello, "credits");
    mc_value pid = mc_map_get(hello, "pid");
    mc_value pulse = mc_map_get(hello, "pulse");
    *out = (mc_worker_hello){.address = mc_bytes_ref(address),
                             .pid = pid.kind == MC_INT ? pid.integer : 0,
                             .credits = DEFAULT_CREDITS,
                             .names_credits = credits.kind != MC_NIL,
                             .batches = offers(hello, "batch"),
                             .heartbeats = offers(hello, "heartbeat"),
                             .repeats = offers(hello, "repeat"),
                             .times = offers(hello, "times"),
                             .batch_calls = offers(hello, "batch_call")};
    mc_value instance = mc_map_get(hello, "instance");
    out->has_instance = instance.kind == MC_BIN && instance.size == sizeof out->instance;
    if (out->has_instance)
        memcpy(out->instance, instance.bytes, sizeof out->instance);
    read_name(hello, "device", out->device, sizeof out->device);
    read_name(hello, "kernels", out->kernels, sizeof out->kernels);
    if (pulse.kind == MC_BIN && pulse.size && pulse.size <= UINT8_MAX)
        out->heartbeats |= mc_bytes_copy(pulse.bytes, pulse.size, &out->pulse);
    return credits.kind ? mc_as_int(credits, "credits", 1, 1 << 16, &out->credits, err) : MC_OK;
}

void mc_hello_clear(mc_worker *worker) {
    mc_worker_hello *hello = &worker->hello;
    mc_op_list_unref(worker->mesh, &hello->ops);
    mc_bytes_unref(&hello->address);
    mc_bytes_unref(&hello->pulse);
    mc_bytes_unref(&hello->control);
}

/* What all workers together send without asking stays within half of queue_bytes. */
static int64_t unreserved_bytes(const mc_core *core) {
    const mc_limits *limits = &core->config->limits;
    int64_t share = limits->queue_bytes / 2 / core->worker_count;
    return share < LEAST_UNRESERVED_BYTES  ? LEAST_UNRESERVED_BYTES
           : share < limits->message_bytes ? share
                                           : limits->message_bytes;
}

static bool welcome(mc_core *core, const mc_worker *worker) {
    const mc_config *config = core->config;
    return mc_send_record(
        core, worker,
        MC_MAP_OF(mc_entry("type", mc_str("welcome")),
                  mc_entry("data_dir", mc_str(config->data_dir)),
                  mc_entry("read_dirs", config->read_dirs),
                  mc_entry("programs", core->first_config->programs),
                  mc_entry("worker", mc_int(worker->number)),
                  mc_entry("message_bytes", mc_int(config->limits.message_bytes)),
                  mc_entry("unreserved_bytes", mc_int(unreserved_bytes(core))),
                  mc_entry("times", mc_bool(true)), mc_entry("partials", mc_bool(true)),
                  mc_entry("partial_bytes", mc_int(mc_partials_window_bytes(core))),
                  mc_entry("share", core->share_token),
                  mc_entry("boards", mc_bool(core->share_token.kind != MC_NIL)),
                  mc_entry("matmul", mc_str(worker->config->matmul)),
                  mc_entry("together", mc_bool(mc_worker_restarts_together(worker))),
                  mc_entry("memory_bytes", mc_int(worker->config->memory_bytes))));
}

mc_status mc_hello_accept(mc_core *core, mc_bytes address, mc_value hello, mc_error *err) {
    mc_worker *worker;
    MC_TRY(find_rank(core, hello, &worker, err));
    bool has_returned = mc_hello_same_instance(&worker->hello, hello);
    if (has_returned)
        mc_worker_disconnected(core, worker); /* if the broker has not yet noticed */
    if (has_returned)
        MC_TRY(check_may_return(worker, err));
    MC_TRY(check_vacant(core, worker, err));
    bool resumes = has_returned && worker->life.was_up;
    if (read_hello(address, hello, &worker->hello, err) ||
        read_actors(worker, mc_map_get(hello, "actors"), err) ||
        mc_worker_connect(core, worker, resumes, err)) {
        mc_hello_clear(worker);
        worker->hello.has_instance = false;
        return err->code;
    }
    worker->memory_bytes = worker->tensor_bytes = -1;
    worker->hello.encrypted = mc_worker_is_external(worker) && core->config->workers.key_count;
    mc_watchdog_reset(worker);
    /* A thread cannot freeze or be cut off apart from the broker. Its silence would only mean that
     * its pings wait behind thousands of hellos. */
    if (worker->config->launch == MC_LAUNCH_THREAD)
        worker->hello.heartbeats = false;
    if (welcome(core, worker))
        mc_worker_continue_start(core, worker, (mc_fault){.code = MC_OK});
    else
        mc_worker_lose(core, worker, "could not be welcomed: out of memory");
    return MC_OK;
}
