#include "broker/io/descriptors/descriptor_needs.h"

#include "broker/config/diff.h"
#include "broker/config/path_template.h"
#include "transport/descriptors.h"

#include <czmq.h>

/* The ROUTERs, the actor's pipe, the probe, ZAP, monitors and metrics; then also libzmq's threads,
 * the launcher, shared memory and the workers' listeners. */
enum { BROKER_SOCKETS = 26, BROKER_DESCRIPTORS = BROKER_SOCKETS + 19 };

/* A pipeline's socket, and its monitor's pair. */
enum { STREAM_SOCKETS = 3 };

/* The status page's sampler: its pipe, and its link to the broker. */
enum { HISTORY_SOCKETS = 3 };

/* The writer's pipe; then also the database, its journal and their folder. */
enum { STATE_SOCKETS = 2, STATE_DESCRIPTORS = STATE_SOCKETS + 3 };

static void add_stream(mc_descriptor_needs *needs, const mc_socket_config *socket) {
    needs->sockets += STREAM_SOCKETS;
    needs->own += STREAM_SOCKETS + (int32_t)socket->endpoint_count;
}

/* A file's are the writer's eventfd, and each open .npy with its .jsonl. */
static void add_output(mc_descriptor_needs *needs, const mc_output_config *output) {
    if (output->file.path)
        needs->own +=
            1 + 2 * (mc_path_template_is_fixed(output->file.path) ? 1 : MC_MOST_OPEN_FILES);
    else
        add_stream(needs, &output->socket);
}

static void add_pipeline(mc_descriptor_needs *needs, const mc_pipeline_config *pipeline) {
    if (pipeline->has_from)
        add_stream(needs, &pipeline->from.socket);
    for (size_t output = 0; output < pipeline->to_count; output++)
        add_output(needs, &pipeline->to[output]);
    if (pipeline->errors)
        add_output(needs, pipeline->errors);
}

static void add_mesh(mc_descriptor_needs *needs, const mc_mesh_config *mesh) {
    int32_t workers = mc_slice_count(&mesh->shape);
    switch (mesh->launch) {
    case MC_LAUNCH_THREAD:
        needs->sockets += workers;
        needs->launched += workers * MC_THREAD_WORKER_DESCRIPTORS;
        break;
    case MC_LAUNCH_PROCESS:
        needs->launched += workers * MC_PROCESS_WORKER_DESCRIPTORS;
        break;
    case MC_LAUNCH_EXTERNAL:
        needs->external += workers * MC_PROCESS_WORKER_DESCRIPTORS;
    }
}

mc_descriptor_needs mc_descriptors_needed(const mc_config *config) {
    mc_descriptor_needs needs = {.own = BROKER_DESCRIPTORS + (int32_t)config->listen_count,
                                 .sockets = BROKER_SOCKETS};
    if (config->status_page.is_on) {
        needs.sockets += HISTORY_SOCKETS;
        needs.own += HISTORY_SOCKETS;
    }
    if (config->state_dir) {
        needs.sockets += STATE_SOCKETS;
        needs.own += STATE_DESCRIPTORS;
    }
    for (size_t i = 0; i < config->mesh_count; i++)
        add_mesh(&needs, &config->meshes[i]);
    for (size_t i = 0; i < config->pipeline_count; i++)
        add_pipeline(&needs, &config->pipelines[i]);
    return needs;
}

mc_status mc_descriptors_check(const mc_config *config, mc_error *err) {
    mc_descriptor_needs needs = mc_descriptors_needed(config);
    int32_t needed = needs.own + needs.launched, left = mc_descriptors_free(needed);
    if (left < needed)
        return mc_fail(err, MC_TOO_LARGE,
                       "the broker and the workers that it launches need %d file descriptors, and "
                       "the limit of %d leaves %d: raise it (`ulimit -n`, or LimitNOFILE in a "
                       "systemd unit), or launch fewer workers",
                       needed, mc_descriptors_limit(), left);
    return MC_OK;
}

mc_status mc_descriptors_check_sockets(const mc_config *config, mc_error *err) {
    int32_t needed = mc_descriptors_needed(config).sockets;
    int allowed = zmq_ctx_get(zsys_init(), ZMQ_MAX_SOCKETS);
    if (allowed < needed)
        return mc_fail(err, MC_TOO_LARGE,
                       "the broker and its thread workers need %d ZeroMQ sockets, and CZMQ allows "
                       "%d: call zsys_set_max_sockets before the program's first socket, or set "
                       "ZSYS_MAX_SOCKETS",
                       needed, allowed);
    return MC_OK;
}

/* For a while the old workers and sockets are there beside those that replace them. */
static mc_descriptor_needs needed_besides(const mc_config *current, const mc_config *next) {
    mc_descriptor_needs needs = {0};
    for (const mc_mesh_config *mesh = next->meshes; mesh < next->meshes + next->mesh_count;
         mesh++) {
        const mc_mesh_config *before = mc_config_mesh(current, mesh->name);
        if (before && mc_mesh_same_workers(before, mesh) && mc_mesh_same_shape(before, mesh))
            continue;
        add_mesh(&needs, mesh);
        if (mesh->launch == MC_LAUNCH_PROCESS) /* for the relay of each one's standard error */
            needs.launched += mc_slice_count(&mesh->shape);
    }
    for (size_t i = 0; i < next->pipeline_count; i++) {
        const mc_pipeline_config *before = mc_config_pipeline(current, next->pipelines[i].name);
        if (!before || !mc_pipeline_same(before, &next->pipelines[i]))
            add_pipeline(&needs, &next->pipelines[i]);
    }
    return needs;
}

mc_status mc_descriptors_check_reload(const mc_config *current, const mc_config *next,
                                      mc_error *err) {
    mc_descriptor_needs more = needed_besides(current, next);
    int32_t needed = more.own + more.launched, left = mc_descriptors_free(needed);
    if (left < needed)
        return mc_fail(err, MC_TOO_LARGE,
                       "the new workers and sockets need %d file descriptors, and the limit of %d "
                       "leaves %d",
                       needed, mc_descriptors_limit(), left);
    left = zmq_ctx_get(zsys_init(), ZMQ_MAX_SOCKETS) - mc_descriptors_needed(current).sockets;
    if (left < more.sockets)
        return mc_fail(err, MC_TOO_LARGE,
                       "the new thread workers and pipelines need %d ZeroMQ sockets, and %d are "
                       "left; a broker that is started with them makes room",
                       more.sockets, left);
    return MC_OK;
}
