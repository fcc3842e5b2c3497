#include "broker/core/dispatch/workload.h"
#include "broker/core/state.h"

static bool take_number(mc_worker_numbers *numbers, mc_worker *worker) {
    while (numbers->least_free < numbers->capacity && numbers->workers[numbers->least_free])
        numbers->least_free++;
    if (numbers->least_free == numbers->capacity) {
        int32_t capacity = 2 * numbers->capacity + 16;
        mc_worker **more = reallocarray(numbers->workers, (size_t)capacity, sizeof(mc_worker *));
        if (!more)
            return false;
        for (int32_t i = numbers->capacity; i < capacity; i++)
            more[i] = NULL;
        numbers->workers = more;
        numbers->capacity = capacity;
    }
    worker->number = numbers->least_free;
    numbers->workers[worker->number] = worker;
    return true;
}

mc_worker *mc_worker_numbered(const mc_core *core, int64_t number) {
    const mc_worker_numbers *numbers = &core->worker_numbers;
    return number >= 0 && number < numbers->capacity ? numbers->workers[number] : NULL;
}

mc_worker *mc_worker_new(mc_core *core, mc_mesh *mesh, const mc_mesh_config *config, int32_t rank) {
    mc_worker *worker = malloc(sizeof *worker);
    if (!worker)
        return NULL;
    *worker = (mc_worker){.mesh = mesh, .rank = rank, .config = config, .team = rank};
    if (!take_number(&core->worker_numbers, worker)) {
        free(worker);
        return NULL;
    }
    mc_config_ref(config->root);
    DL_APPEND(core->workers, worker);
    core->worker_count++;
    mesh->members++;
    mc_worker_launch_soon(core, worker);
    return worker;
}

void mc_worker_make_spare(mc_core *core, mc_worker *worker) {
    if (worker->is_spare)
        return;
    if (worker->life.state != MC_WORKER_DOWN)
        mc_op_lists_withdraw(core, worker);
    worker->is_spare = true;
    core->worker_count--;
}

void mc_worker_retire(mc_core *core, mc_worker *worker) {
    assert(worker->waiting == 0 && !worker->replacement.successor);
    mc_worker_make_spare(core, worker);
    worker->is_retired = true;
    mc_supervisor_wake(core);
}

void mc_worker_destroy(mc_core *core, mc_worker *worker) {
    mc_worker_numbers *numbers = &core->worker_numbers;
    assert(worker->life.state == MC_WORKER_DOWN && worker->task_refs == 0);
    numbers->workers[worker->number] = NULL;
    if (worker->number < numbers->least_free)
        numbers->least_free = worker->number;
    DL_DELETE(core->workers, worker);
    core->worker_count -= !worker->is_spare;
    worker->mesh->members--;
    mc_config_unref(&(const mc_config *){worker->config->root});
    free(worker);
}

static void take_process(mc_core *core, mc_worker *to, const mc_worker *from) {
    to->number = from->number;
    to->config = from->config;
    to->hello = from->hello;
    to->life = from->life;
    to->vitals = from->vitals;
    to->memory_bytes = from->memory_bytes;
    to->tensor_bytes = from->tensor_bytes;
    core->worker_numbers.workers[to->number] = to;
    mc_queue_reset(&to->queue);
    mc_ciphertext_forget(core, to);
}

void mc_workers_swap_processes(mc_core *core, mc_worker *a, mc_worker *b) {
    mc_worker before = *a;
    take_process(core, a, b);
    take_process(core, b, &before);
}

bool mc_mesh_add(mc_core *core, mc_mesh **list, const mc_mesh_config *config) {
    int32_t count = mc_slice_count(&config->shape);
    mc_mesh *mesh = malloc(sizeof *mesh);
    if (!mesh)
        return false;
    *mesh = (mc_mesh){.config = config,
                      .workers = calloc((size_t)count, sizeof(mc_worker *)),
                      .workload_ranks = count,
                      .change.standing = list == &core->meshes ? MC_MESH_LISTED : MC_MESH_JOINING};
    mc_config_ref(config->root);
    LL_APPEND(*list, mesh);
    for (; mesh->workers && mesh->count < count; mesh->count++) {
        mesh->workers[mesh->count] = mc_worker_new(core, mesh, config, mesh->count);
        if (!mesh->workers[mesh->count])
            break;
    }
    return mesh->count == count;
}

void mc_mesh_remove(mc_mesh **list, mc_mesh *mesh) {
    assert(mesh->members == 0 && !mesh->lines.by_key);
    mc_op_lists_clear(mesh);
    mc_workloads_clear(mesh);
    LL_DELETE(*list, mesh);
    mc_config_unref(&(const mc_config *){mesh->config->root});
    free(mesh->workers);
    free(mesh);
}
