#include "broker/core/status.h"

#include "broker/core/dispatch/hold_back.h"
#include "broker/core/state.h"
#include "meshcast/version.h"

static mc_value figure(const mc_worker *worker, int64_t value) {
    return worker->life.state != MC_WORKER_DOWN && value >= 0 ? mc_int(value) : mc_nil();
}

static mc_value worker_status(const mc_core *core, mc_arena *arena, const mc_worker *worker) {
    mc_error room;
    const char *fault = mc_worker_fault(core, worker, &room);
    bool known = worker->life.state != MC_WORKER_DOWN;
    return mc_value_copy(
        arena,
        MC_MAP_OF(
            mc_entry("rank", mc_int(worker->rank)),
            mc_entry("state", mc_str(mc_worker_state_name(worker))),
            mc_entry("replacing", mc_str(mc_restart_stage(worker))),
            mc_entry("device", mc_str(known ? worker->hello.device : NULL)),
            mc_entry("kernels", mc_str(known ? worker->hello.kernels : NULL)),
            mc_entry("pid", known && worker->hello.pid ? mc_int(worker->hello.pid) : mc_nil()),
            mc_entry("queued", mc_int(worker->queue.queued + worker->waiting)),
            mc_entry("running", mc_int(worker->queue.running)),
            mc_entry("completed", mc_int(worker->queue.completed)),
            mc_entry("memory_bytes", figure(worker, worker->memory_bytes)),
            mc_entry("tensor_bytes", figure(worker, worker->tensor_bytes)),
            mc_entry("fault", mc_str(*fault ? fault : NULL)),
            mc_entry("held_back", mc_str(mc_hold_back_reason(worker))),
            mc_entry("restarts", mc_int(worker->life.starts ? worker->life.starts - 1 : 0))));
}

static mc_value mesh_status(const mc_core *core, mc_arena *arena, const mc_mesh *mesh) {
    mc_value shape = mc_slice_value(arena, &mesh->config->shape);
    mc_value status = mc_map(arena, 8);
    mc_value latency = mc_map(arena, 2);
    mc_value workers = mc_list(arena, (size_t)mesh->count);
    for (int32_t rank = 0; rank < mesh->count; rank++)
        mc_list_add(&workers, worker_status(core, arena, mesh->workers[rank]));
    mc_map_add(&status, "labels", mc_map_get(shape, "labels"));
    mc_map_add(&status, "sizes", mc_map_get(shape, "sizes"));
    mc_map_add(&status, "workers", workers);
    mc_map_add(&status, "min_workers", mc_int(mc_mesh_min_workers(mesh)));
    mc_map_add(&latency, "request", mc_latency_value(arena, &mesh->request_latency));
    mc_map_add(&latency, "queue", mc_latency_value(arena, &mesh->queue_latency));
    mc_map_add(&status, "latency", latency);
    mc_map_add(&status, "waiting", mc_int(mesh->lines.count));
    mc_map_add(&status, "shed", mc_int(mesh->shed));
    mc_map_add(&status, "batches", mc_batch_sizes_value(arena, &mesh->batch_sizes));
    return status;
}

static mc_value counter_status(mc_arena *arena, const mc_core *core) {
    const mc_counters *counters = &core->counters;
    mc_value map = mc_map(arena, 13 + MC_COUNT(counters->errors));
    mc_map_add(&map, "requests", mc_int(counters->requests));
    mc_map_add(&map, "succeeded", mc_int(counters->succeeded));
    mc_map_add(&map, "errors", mc_int(counters->failed));
    mc_map_add(&map, "refused", mc_int(counters->refused));
    mc_map_add(&map, "dropped_requests", mc_int(counters->dropped_requests));
    mc_map_add(&map, "undelivered_replies", mc_int(counters->undelivered_replies));
    mc_map_add(&map, "dropped_clients", mc_int(counters->dropped_clients));
    mc_map_add(&map, "cast_failures", mc_int(counters->cast_failures));
    mc_map_add(&map, "workers_lost", mc_int(counters->workers_lost));
    mc_map_add(&map, "reloads", mc_int(core->reload.applied));
    mc_map_add(&map, "failed_reloads", mc_int(core->reload.refused));
    if (core->reporter.status) {
        mc_map_add(&map, "refused_connections", mc_int(core->reporter.refused_connections()));
        mc_map_add(&map, "dropped_log_lines", mc_int(core->reporter.dropped_log_lines()));
    }
    for (int code = MC_OK + 1; code < MC_STATUS_COUNT; code++)
        if (counters->errors[code])
            mc_map_add(&map, mc_status_name((mc_status)code), mc_int(counters->errors[code]));
    return map;
}

mc_value mc_core_status(mc_core *core, mc_arena *arena) {
    mc_value meshes = mc_map(arena, core->config->mesh_count), out = mc_map(arena, 8);
    for (const mc_mesh *mesh = core->meshes; mesh; mesh = mesh->next)
        mc_map_add(&meshes, mesh->config->name, mesh_status(core, arena, mesh));
    int64_t clients = 0;
    for (const mc_client_entry *client = core->clients.by_address; client; client = client->hh.next)
        clients += client->requests || mc_client_unread_bytes(client);
    mc_value queues =
        MC_MAP_OF(mc_entry("requests", mc_int((int64_t)core->deadlines.count)),
                  mc_entry("bytes", mc_int((int64_t)mc_core_held_bytes(core))),
                  mc_entry("limit_bytes", mc_int(core->config->limits.queue_bytes)),
                  mc_entry("client_limit_bytes", mc_int(core->config->limits.client_bytes)),
                  mc_entry("clients", mc_int(clients)));
    mc_map_add(&out, "version", mc_str(MC_VERSION));
    mc_map_add(&out, "uptime_ms", mc_int(core->now_ms - core->born_ms));
    mc_map_add(&out, "draining", mc_bool(core->draining));
    mc_map_add(&out, "longest_turn_us", mc_int(core->longest_turn_us));
    mc_map_add(&out, "meshes", meshes);
    mc_map_add(&out, "queues", mc_value_copy(arena, queues));
    mc_map_add(&out, "pipelines",
               core->reporter.status ? core->reporter.status(core->reporter.context, arena)
                                     : mc_map(arena, 0));
    mc_map_add(&out, "counters", counter_status(arena, core));
    return out;
}
