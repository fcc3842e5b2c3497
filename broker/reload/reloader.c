#include "broker/reload/reloader.h"

#include "broker/core/reload/reload.h"
#include "broker/event_loop.h"
#include "broker/io/peer_tags.h"
#include "codec/base/log.h"

#include <sys/signalfd.h>

enum { LOOK_AGAIN_MS = 5 };

void mc_reloader_init(mc_reloader *reloader, const mc_reload_options *options,
                      const mc_config *config) {
    *reloader = (mc_reloader){.options = *options};
    bool has_keys = config->clients.key_count || config->workers.key_count;
    if (options->path && has_keys && !mc_peer_tags_install()) {
        reloader->options.path = NULL;
        reloader->options.why_not = "a broker with keys could not close a removed key's "
                                    "connections, as libzmq is not a shared library";
    }
}

void mc_reloader_attach(const mc_reloader *reloader, mc_core *core) {
    assert(reloader->options.path || reloader->options.why_not);
    mc_reload_disable(core, reloader->options.path ? NULL : reloader->options.why_not);
}

void mc_reloader_clear(mc_reloader *reloader) {
    mc_config_reader_clear(&reloader->reader);
    mc_pipeline_changes_abandon(&reloader->pipelines);
}

/* A signal that comes during a read stays pending, and asks for the next. */
int mc_reloader_fd(const mc_reloader *reloader) {
    if (reloader->reader.is_running)
        return reloader->has_read ? -1 : reloader->reader.done_fd;
    return reloader->options.signal_fd ? *reloader->options.signal_fd : -1;
}

void mc_reloader_readable(mc_reloader *reloader, mc_core *core) {
    struct signalfd_siginfo signal;
    if (reloader->reader.is_running)
        reloader->has_read = true;
    else if (read(*reloader->options.signal_fd, &signal, sizeof signal) == sizeof signal)
        mc_reload_ask(core);
}

/* ---- The stages ---- */

static void abandon(mc_event_loop *loop, const mc_error *why) {
    mc_pipeline_changes_abandon(&loop->reloader.pipelines);
    mc_reload_abort(loop->core, why);
    loop->reloader.stage = MC_RELOAD_IDLE;
    loop->reloader.next = NULL;
}

static mc_status begin(mc_event_loop *loop, const mc_config *next, mc_error *err) {
    mc_reloader *reloader = &loop->reloader;
    const mc_config *current = mc_core_config(loop->core);
    if (mc_reload_join(loop->core, next))
        return MC_OK;
    MC_TRY(mc_reload_check(loop->core, next, err));
    MC_TRY(mc_sockets_prepare_reload(&loop->sockets, current, next, err));
    MC_TRY(mc_event_loop_make_room(loop, next, err));
    if (reloader->stage != MC_RELOAD_IDLE) {
        mc_error_set(err, MC_CANCELLED, "the file changed again, and a later reload took over");
        abandon(loop, err);
    }
    MC_TRY(mc_pipeline_changes_prepare(&reloader->pipelines, &loop->pipelines, current, next, err));
    mc_reload_begin(loop->core, next);
    reloader->stage = MC_RELOAD_STARTING_WORKERS;
    reloader->next = next;
    return MC_OK;
}

static void take_config(mc_event_loop *loop) {
    mc_config *next;
    mc_error err;
    loop->reloader.has_read = false;
    if (mc_config_reader_finish(&loop->reloader.reader, &next, &err) || begin(loop, next, &err))
        mc_reload_refuse(loop->core, &err);
    mc_config_destroy(&next);
}

static void await_workers(mc_event_loop *loop) {
    mc_error err;
    mc_status status = mc_reload_prepared(loop->core, &err);
    if (status == MC_OK)
        loop->reloader.stage = MC_RELOAD_DRAINING_PIPELINES;
    else if (status != MC_UNAVAILABLE)
        abandon(loop, &err);
}

static void commit(mc_event_loop *loop) {
    const mc_config *current = mc_core_config(loop->core), *next = loop->reloader.next;
    mc_sockets_reload(&loop->sockets, current, next);
    mc_event_loop_set_limits(loop, &next->limits);
    mc_pipeline_changes_commit(&loop->reloader.pipelines, &loop->pipelines, next, loop->core);
    mc_reload_commit(loop->core);
    loop->reloader.stage = MC_RELOAD_IDLE;
    loop->reloader.next = NULL;
}

void mc_reloader_stop(mc_event_loop *loop) {
    mc_error why;
    mc_error_set(&why, MC_CANCELLED, "the broker is stopping");
    if (loop->reloader.stage != MC_RELOAD_IDLE)
        abandon(loop, &why);
}

int64_t mc_reloader_advance(mc_event_loop *loop) {
    mc_reloader *reloader = &loop->reloader;
    mc_error err;
    if (reloader->has_read && reloader->stage != MC_RELOAD_DRAINING_PIPELINES)
        take_config(loop);
    if (reloader->stage == MC_RELOAD_STARTING_WORKERS)
        await_workers(loop);
    if (reloader->stage == MC_RELOAD_DRAINING_PIPELINES &&
        mc_pipeline_changes_drain(&reloader->pipelines, loop->now_ms)) {
        commit(loop);
        return loop->now_ms;
    }
    if (!reloader->reader.is_running && mc_reload_take_request(loop->core) &&
        mc_config_reader_start(&reloader->reader, reloader->options.load, reloader->options.path,
                               &err))
        mc_reload_refuse(loop->core, &err);
    return reloader->stage == MC_RELOAD_IDLE ? MC_NEVER : loop->now_ms + LOOK_AGAIN_MS;
}
