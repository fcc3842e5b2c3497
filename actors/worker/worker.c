/* A worker's compute thread: takes calls in order, and runs each. */
#include "actors/actors.h"
#include "actors/builtin/builtin.h"
#include "actors/plugin/plugin.h"
#include "actors/runtime/device.h"
#include "actors/worker/completion_thread.h"
#include "actors/worker/host.h"
#include "actors/worker/link.h"

#include "codec/base/log.h"

/* After this long without work, pooled memory goes back; and after that much more, pinned memory.
 */
enum { IDLE_MS = 2000, LONG_IDLE_MS = 60000 };

typedef struct {
    mc_runtime runtime;
    mc_mailbox mailbox;
    const mc_worker_host *host; /* or NULL */
    mc_completion_thread
        *completion_thread; /* NULL on a back end whose work is done when a call returns */
} worker;

static mc_status run_call(worker *self, mc_inbound *item, mc_call *call, mc_error *err) {
    const mc_call_header *header = item->header;
    MC_TRY(mc_inbound_open(item, err));
    call->actor = header->actor;
    call->op = header->op;
    call->slice = &header->slice;
    call->cast_rank = header->cast_rank;
    call->chosen = header->chosen;
    call->timed = header->timed;
    call->drops_result = !header->wants_result;
    call->args = item->args;
    call->meta = item->meta;
    self->runtime.boards.call = (mc_board_call){
        .id = item->id.integer, .is_kept = mc_map_get(item->record, "kept").kind != MC_NIL};
    if (item->members.kind) {
        MC_TRY(mc_call_run_batch(call, item->members, err));
    } else {
        MC_TRY(mc_call_run(call, err));
        if (call->drops_result)
            call->result = mc_nil();
    }
    MC_TRY(mc_mailbox_reserve(&self->mailbox, call->result, "result", err));
    return mc_call_fetch_result(call, err);
}

static bool goes_on(const worker *self, bool is_woken) {
    return !self->host || self->host->goes_on(self->host->context, is_woken);
}

static void serve_call(worker *self, mc_inbound *item) {
    mc_backend *backend = self->runtime.backend;
    mc_call call = {.runtime = &self->runtime, .arena = item->arena};
    mc_mark *mark = NULL;
    mc_error err;
    mc_status status = run_call(self, item, &call, &err);
    item->steps_us = call.steps_us;
    item->error_detail = status ? call.error_detail : NULL;
    atomic_store_explicit(&self->mailbox.tensor_bytes, (int64_t)self->runtime.resident.bytes,
                          memory_order_relaxed);
    if (status == MC_WORKER_LOST && !goes_on(self, false)) {
        mc_mailbox_discard(&self->mailbox, item); /* the broker ends it, and may try it elsewhere */
        return;
    }
    if (status == MC_OK && self->completion_thread)
        status = backend->mark(backend, &mark, &err);
    if (status == MC_OK && self->completion_thread) {
        mc_completion_thread_add(self->completion_thread, item, call.result, mark);
        return;
    }
    mc_mailbox_reply(&self->mailbox, item, call.result, status ? &err : NULL);
    mc_stop_if_broken(backend, &self->mailbox, status ? &err : NULL);
}

static void take_welcome(worker *self, mc_inbound *item) {
    mc_error err;
    mc_mailbox_configure(&self->mailbox, item->record);
    if (mc_runtime_configure(&self->runtime, item->record, &err))
        mc_mailbox_close(&self->mailbox, &err);
    mc_mailbox_discard(&self->mailbox, item);
}

/* Gives how long to wait before the next trim, or -1 if there is none. */
static int trim(mc_backend *backend, int waited_ms) {
    if (waited_ms == LONG_IDLE_MS) {
        backend->trim_pinned(backend);
        return -1;
    }
    backend->trim(backend);
    mc_heap_trim();
    return backend->trim_pinned ? LONG_IDLE_MS : -1;
}

static void serve(worker *self) {
    bool closed = false, is_woken = false;
    for (int wait_ms = IDLE_MS; !closed && goes_on(self, is_woken);) {
        mc_inbound *item = mc_mailbox_next(&self->mailbox, wait_ms, &closed, &is_woken);
        if (!is_woken)
            wait_ms = item ? IDLE_MS : trim(self->runtime.backend, wait_ms);
        if (item && !item->header) {
            take_welcome(self, item);
        } else if (item) {
            serve_call(self, item);
        }
    }
}

static mc_status work(worker *self, const mc_worker_options *options, mc_error *err) {
    mc_backend *backend = self->runtime.backend;
    mc_link *link = NULL;
    MC_TRY(mc_mailbox_init(&self->mailbox, err));
    self->runtime.broker = &self->mailbox.broker;
    mc_status status = backend->mark ? mc_completion_thread_start(backend, &self->mailbox,
                                                                  &self->completion_thread, err)
                                     : MC_OK;
    if (status == MC_OK)
        status = mc_link_open(options, self->host, &self->runtime, &self->mailbox, &link, err);
    if (status == MC_OK)
        serve(self);
    mc_completion_thread_destroy(&self->completion_thread);
    mc_mailbox_close(&self->mailbox, NULL);
    mc_link_destroy(&link);
    if (status == MC_OK && self->mailbox.outcome.code) {
        *err = self->mailbox.outcome;
        status = err->code;
    }
    mc_mailbox_clear(&self->mailbox);
    return status;
}

static mc_status work_with_plugins(worker *self, const mc_worker_options *options, mc_error *err) {
    MC_TRY(mc_plugins_load(options->plugins, options->plugin_count, &self->runtime.actors.plugins,
                           err));
    MC_TRY(mc_plugins_create(self->runtime.actors.plugins, &self->runtime, err));
    return work(self, options, err);
}

mc_status mc_worker_run(const mc_worker_options *options, mc_error *err) {
    worker self = {.runtime = {.rank = options->rank, .actors = mc_builtin_actors_with(NULL)}};
    mc_log_as(options->mesh, options->rank);
    MC_TRY(mc_device_open(options->device, options->rank, &self.runtime.backend, err));
    if (options->rank == 0 && strcmp(options->device, "auto") == 0 &&
        self.runtime.backend->device == MC_DEVICE_CPU && mc_device_count_gpus(err) == 0)
        mc_log("devices: auto takes the CPU: %s", err->text);
    mc_status status = work_with_plugins(&self, options, err);
    mc_plugins_destroy(&self.runtime.actors.plugins);
    mc_runtime_clear(&self.runtime);
    self.runtime.backend->destroy(self.runtime.backend);
    return status;
}

mc_status mc_worker_run_hosted(const mc_worker_options *options, mc_backend *backend,
                               const mc_worker_host *host, mc_error *err) {
    worker self = {.runtime = {.rank = options->rank, .backend = backend, .actors = host->actors},
                   .host = host};
    mc_log_as(options->mesh, options->rank);
    mc_status status = work(&self, options, err);
    mc_runtime_clear(&self.runtime);
    return status;
}
