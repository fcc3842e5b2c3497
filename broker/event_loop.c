#include "broker/event_loop.h"

#include "codec/base/log.h"
#include "codec/protocol/worker_link.h"
#include "transport/frames.h"
#include "transport/shm/shm_pool.h"

/* What is taken from one socket per poll. Polling costs more than routing does. */
enum { TURN_MESSAGES = 256, TURN_BYTES = 64 << 10 };

/* After this long without work, freed memory goes back to the system. */
enum { IDLE_MS = 2000 };

/* One copy into shared memory is quicker than the kernel's two, but it is this thread's work. This
 * much takes about half a millisecond, and holds a detector's frame of two megapixels. */
enum { TURN_COPY_BYTES = 4 << 20 };

enum { SHORT_TURN_US = 250 };

/* What is polled, before the pipelines' sockets. */
enum { WORKERS, EXITS, CLIENTS, SHM, STATE, RELOAD, PIPE, OWN_SOURCES };

static void read_clock(mc_event_loop *loop) {
    loop->now_us = zclock_usecs();
    loop->now_ms = loop->now_us / 1000;
    mc_core_refine_clock(loop->core, loop->now_us);
}

/* The thread's clock costs a system call, so turns shorter than SHORT_TURN_US are taken together.
 */
static void measure_turn(mc_event_loop *loop) {
    struct timespec cpu;
    if (loop->now_us - loop->measured_at_us < SHORT_TURN_US)
        return;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &cpu);
    int64_t cpu_us = cpu.tv_sec * 1000000 + cpu.tv_nsec / 1000;
    mc_core_note_turn(loop->core, cpu_us - loop->cpu_us);
    loop->cpu_us = cpu_us;
    loop->measured_at_us = loop->now_us;
}

static mc_value pipeline_status(void *context, mc_arena *arena) {
    const mc_event_loop *loop = context;
    return mc_pipelines_status(&loop->pipelines, arena);
}

mc_status mc_event_loop_make_room(mc_event_loop *loop, const mc_config *config, mc_error *err) {
    size_t count = OWN_SOURCES + (loop->pipelines.count + config->pipeline_count) * MC_ENDS_SOURCES;
    zmq_pollitem_t *sources = reallocarray(loop->sources, count, sizeof *sources);
    if (!sources)
        return mc_fail_memory(err);
    loop->sources = sources;
    struct pollfd *descriptors = reallocarray(loop->descriptors, count, sizeof *descriptors);
    if (!descriptors)
        return mc_fail_memory(err);
    loop->descriptors = descriptors;
    return MC_OK;
}

void mc_event_loop_set_limits(mc_event_loop *loop, const mc_limits *limits) {
    loop->clients.patience_ms = limits->timeout_ms;
    loop->shm.unread_limit = (size_t)limits->queue_bytes / 4 + 1;
}

mc_status mc_event_loop_open(mc_event_loop *loop, const mc_config *config,
                             const mc_launcher_options *launcher, const mc_reload_options *reload,
                             mc_error *err) {
    mc_reloader_init(&loop->reloader, reload, config);
    MC_TRY(mc_sockets_open(&loop->sockets, config, err));
    MC_TRY(mc_launcher_new(config->folder, launcher, loop->sockets.process_endpoint,
                           loop->sockets.thread_endpoint, &loop->launcher, err));
    loop->core = mc_core_new(config, zclock_mono());
    loop->clients =
        (mc_client_socket){.socket = zsock_resolve(loop->sockets.clients), .core = loop->core};
    loop->outboxes = (mc_outboxes){
        .core = loop->core, .socket = zsock_resolve(loop->sockets.workers), .shm = &loop->shm};
    MC_TRY(mc_event_loop_make_room(loop, config, err));
    if (!loop->core)
        return mc_fail_memory(err);
    if (config->state_dir)
        MC_TRY(mc_state_store_open(config, loop->core, &loop->state, err));
    if (config->shared_memory)
        mc_shm_server_open(&loop->shm);
    mc_event_loop_set_limits(loop, &config->limits);
    mc_reloader_attach(&loop->reloader, loop->core);
    mc_core_use_probe(loop->core);
    mc_core_set_share_token(loop->core, loop->shm.token);
    mc_core_set_reporter(loop->core,
                         (mc_status_reporter){.status = pipeline_status,
                                              .context = loop,
                                              .refused_connections = mc_accept_guard_refusals,
                                              .dropped_log_lines = mc_log_dropped});
    for (size_t i = 0; i < config->pipeline_count; i++)
        MC_TRY(mc_pipelines_add(&loop->pipelines, &config->pipelines[i], loop->core, err));
    return MC_OK;
}

void mc_event_loop_close(mc_event_loop *loop) {
    mc_reloader_clear(&loop->reloader);
    mc_client_socket_clear(&loop->clients);
    mc_outboxes_clear(&loop->outboxes);
    mc_launcher_destroy(&loop->launcher);
    mc_state_store_destroy(&loop->state);
    mc_pipelines_clear(&loop->pipelines);
    mc_sockets_close(&loop->sockets); /* first, as its lists of keys are the core's config's */
    mc_core_destroy(&loop->core);
    mc_shm_server_close(&loop->shm);
    mc_shm_trim();
    free(loop->sources);
    free(loop->descriptors);
}

static void send_to_client(mc_event_loop *loop, mc_action *action) {
    mc_shm_server_lend(&loop->shm, MC_CLIENT_SIDE, action->address, &action->msg);
    if (!mc_client_socket_send(&loop->clients, action->address, &action->msg))
        mc_core_client_unreachable(loop->core, action->address);
}

static void start_worker(mc_event_loop *loop, const mc_action *action) {
    mc_error err;
    mc_launch launch = {.worker = action->worker,
                        .mesh = action->mesh,
                        .rank = action->rank,
                        .round = action->id,
                        .wants_last_line = mc_core_worker_is_on_trial(loop->core, action->worker)};
    if (mc_launcher_start(loop->launcher, &launch, &err) == MC_OK)
        return;
    mc_error_prefix(&err, "could not be started");
    loop->eventful = true;
    mc_core_worker_exited(loop->core, action->worker, err.text, loop->now_ms);
}

static void perform(mc_event_loop *loop, mc_action *action) {
    switch (action->kind) {
    case MC_TO_CLIENT:
        loop->trim_at_ms = loop->now_ms + IDLE_MS;
        send_to_client(loop, action);
        break;
    case MC_TO_PIPELINE:
        loop->trim_at_ms = loop->now_ms + IDLE_MS;
        loop->eventful = true;
        mc_pipeline_reply(action->pipeline, &action->msg, action->id, loop->now_ms);
        break;
    case MC_TO_WORKER:
        mc_outboxes_add(&loop->outboxes, action, loop->now_ms);
        break;
    case MC_START_WORKER:
        start_worker(loop, action);
        break;
    case MC_SEND_PROBE:
        if (!mc_io_probe_send(&loop->sockets.probe))
            mc_core_probe_returned(loop->core);
        break;
    case MC_STOP_WORKER:
        mc_launcher_stop(loop->launcher, action->worker);
        break;
    case MC_KILL_WORKER:
        mc_launcher_kill(loop->launcher, action->worker);
        break;
    case MC_LOG:
        mc_log_about(action->level, (const char *)action->address.data, action->rank,
                     (const char *)mc_msg_frames(&action->msg)->data);
    }
}

static void perform_all(mc_event_loop *loop) {
    for (mc_action action; mc_core_next_action(loop->core, &action); mc_action_clear(&action))
        perform(loop, &action);
}

/* A failed send is an event, and may bring more actions. */
static void end_turn(mc_event_loop *loop) {
    perform_all(loop);
    while (!mc_outboxes_flush(&loop->outboxes, loop->now_ms)) {
        loop->eventful = true;
        perform_all(loop);
    }
}

static bool receive(mc_event_loop *loop, mc_side side, mc_msg *msg) {
    if (side == MC_CLIENT_SIDE)
        return mc_client_socket_receive(&loop->clients, msg, loop->now_ms);
    return mc_frames_receive(zsock_resolve(loop->sockets.workers), msg);
}

static void drain_socket(mc_event_loop *loop, mc_side side) {
    mc_msg msg = {0};
    size_t bytes = 0;
    for (int i = 0; i < TURN_MESSAGES && bytes < TURN_BYTES && receive(loop, side, &msg); i++) {
        if (!mc_shm_server_redeem(&loop->shm, side, &msg))
            continue;
        bytes += mc_msg_bytes(&msg);
        if (side == MC_CLIENT_SIDE)
            mc_core_from_client(loop->core, &msg, loop->now_ms);
        else
            mc_core_from_worker(loop->core, &msg, loop->now_ms);
        perform_all(loop);
    }
    end_turn(loop);
    read_clock(loop);
}

static void reap_workers(mc_event_loop *loop) {
    for (mc_worker_exit ended; mc_launcher_reap(loop->launcher, &ended);) {
        if (*ended.last_line.text && mc_core_worker_is_on_trial(loop->core, ended.worker))
            mc_error_set(&ended.cause, ended.cause.code, "%s, after it printed \"%s\"",
                         ended.cause.text, ended.last_line.text);
        mc_core_worker_exited(loop->core, ended.worker, ended.cause.text, loop->now_ms);
        perform_all(loop);
    }
}

/* What the zactor's owner is waiting to hear. */
typedef struct {
    zsock_t *pipe;
    bool awaits_start, awaits_drain, terminated;
    bool knows_of_reload;
} owner_pipe;

static void handle_command(mc_event_loop *loop, owner_pipe *owner) {
    char *command = zstr_recv(owner->pipe);
    if (!command)
        return;
    mc_reloader_stop(loop);
    mc_core_drain(loop->core);
    loop->draining = streq(command, "DRAIN");
    loop->clients.review_at_ms = 0;
    mc_pipelines_drain(&loop->pipelines, !streq(command, "DRAIN"), loop->now_ms);
    if (streq(command, "DRAIN"))
        owner->awaits_drain = true;
    else
        mc_core_cancel_all(loop->core, loop->now_ms);
    owner->terminated = streq(command, "$TERM");
    zstr_free(&command);
}

static bool is_drained(mc_event_loop *loop) {
    return mc_pipelines_are_drained(&loop->pipelines) && mc_core_pending(loop->core) == 0 &&
           (!loop->draining || mc_client_socket_flush(&loop->clients));
}

static void notify_owner(mc_event_loop *loop, owner_pipe *owner) {
    mc_error err;
    mc_status started = owner->awaits_start ? mc_core_started(loop->core, &err) : MC_UNAVAILABLE;
    if (started != MC_UNAVAILABLE) {
        zstr_sendx(owner->pipe, started ? "FAILED" : "READY", started ? err.text : "", NULL);
        owner->awaits_start = false;
    }
    if (owner->knows_of_reload != mc_reloader_is_busy(&loop->reloader)) {
        owner->knows_of_reload = !owner->knows_of_reload;
        zstr_sendx(owner->pipe, owner->knows_of_reload ? "RELOADING" : "RELOADED", "", NULL);
    }
    if (owner->awaits_drain && is_drained(loop)) {
        zstr_sendx(owner->pipe, "DRAINED", "", NULL);
        owner->awaits_drain = false;
    }
}

/* Does all that is due, and gives the time of the next. */
static int64_t advance(mc_event_loop *loop) {
    int64_t next_ms;
    do {
        read_clock(loop);
        if (mc_io_probe_returned(&loop->sockets.probe))
            mc_core_probe_returned(loop->core);
        mc_core_tick(loop->core, loop->now_ms);
        end_turn(loop);
        next_ms = mc_pipelines_advance(&loop->pipelines, loop->now_ms);
        perform_all(loop); /* an action may borrow from the config that a reload frees */
        next_ms = mc_sooner(next_ms, mc_reloader_advance(loop));
        next_ms = mc_sooner(next_ms, mc_core_tick(loop->core, loop->now_ms));
        loop->eventful = false;
        end_turn(loop);
    } while (loop->eventful);
    next_ms =
        mc_sooner(next_ms, mc_client_socket_review(&loop->clients, loop->draining, loop->now_ms));
    if (loop->state)
        mc_state_store_advance(loop->state);
    if (loop->trim_at_ms && loop->trim_at_ms <= loop->now_ms) { /* a heartbeat's tick comes by */
        loop->trim_at_ms = 0;
        mc_heap_trim();
    }
    if (loop->sweep_at_ms <= loop->now_ms) {
        loop->sweep_at_ms = loop->now_ms + MC_HEARTBEAT_MS / 2;
        mc_shm_server_serve(&loop->shm);
        mc_shm_expire();
    }
    return next_ms;
}

static void serve_sources(mc_event_loop *loop, owner_pipe *owner, int64_t until_ms) {
    zmq_pollitem_t *sources = loop->sources;
    sources[RELOAD] = (zmq_pollitem_t){NULL, mc_reloader_fd(&loop->reloader), ZMQ_POLLIN};
    size_t count = OWN_SOURCES + mc_pipelines_sources(&loop->pipelines, sources + OWN_SOURCES);
    int64_t wait_ms = until_ms > loop->now_ms ? until_ms - loop->now_ms : 0;
    if (!mc_poll_sources(sources, loop->descriptors, count, (int)mc_sooner(wait_ms, INT32_MAX)))
        return;
    read_clock(loop);
    mc_pipelines_polled(&loop->pipelines, sources + OWN_SOURCES);
    if (sources[WORKERS].revents)
        drain_socket(loop, MC_WORKER_SIDE);
    if (sources[EXITS].revents)
        reap_workers(loop);
    if (sources[CLIENTS].revents)
        drain_socket(loop, MC_CLIENT_SIDE);
    if (sources[SHM].revents)
        mc_shm_server_serve(&loop->shm);
    if (sources[STATE].revents)
        mc_state_store_collect(loop->state, loop->now_ms);
    if (sources[RELOAD].revents)
        mc_reloader_readable(&loop->reloader, loop->core);
    if (sources[PIPE].revents)
        handle_command(loop, owner);
}

void mc_event_loop_actor(zsock_t *pipe, void *argument) {
    mc_event_loop *loop = argument;
    owner_pipe owner = {.pipe = pipe, .awaits_start = true};
    loop->sources[WORKERS] = (zmq_pollitem_t){zsock_resolve(loop->sockets.workers), 0, ZMQ_POLLIN};
    loop->sources[EXITS] = (zmq_pollitem_t){NULL, mc_launcher_fd(loop->launcher), ZMQ_POLLIN};
    loop->sources[CLIENTS] = (zmq_pollitem_t){zsock_resolve(loop->sockets.clients), 0, ZMQ_POLLIN};
    loop->sources[SHM] =
        (zmq_pollitem_t){NULL, loop->shm.token ? loop->shm.epoll_fd : -1, ZMQ_POLLIN};
    loop->sources[STATE] =
        (zmq_pollitem_t){loop->state ? mc_state_store_socket(loop->state) : NULL, -1, ZMQ_POLLIN};
    loop->sources[PIPE] = (zmq_pollitem_t){zsock_resolve(pipe), 0, ZMQ_POLLIN};
    zsock_signal(pipe, 0);
    for (int64_t next_ms = advance(loop); !owner.terminated; next_ms = advance(loop)) {
        notify_owner(loop, &owner);
        read_clock(loop);
        measure_turn(loop);
        loop->shm.copy_budget = TURN_COPY_BYTES;
        serve_sources(loop, &owner, next_ms);
    }
    mc_launcher_destroy(&loop->launcher);
}
