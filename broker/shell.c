#include "broker/shell.h"

#include "codec/text.h"

/* What is taken from one socket per poll. Polling costs more than routing does. */
enum { TURN_MESSAGES = 256, TURN_BYTES = 64 << 10 };

static void flush(mc_shell *shell, mc_outbox *box) {
    if (!mc_batch_send(&box->batch, zsock_resolve(shell->sockets.workers), box->address.data,
                       box->address.size))
        mc_core_worker_unreachable(shell->core, box->address, shell->now_ms);
    mc_bytes_unref(&box->address);
}

static bool add_to_batch(mc_shell *shell, mc_outbox *box, mc_action *action) {
    if (!action->may_batch || (box->batch.used && box->address.data != action->address.data) ||
        !mc_batch_add(&box->batch, &action->msg))
        return false;
    if (!box->address.data)
        box->address = mc_bytes_ref(action->address);
    if (!box->listed) {
        box->listed = true;
        box->next = shell->filled;
        shell->filled = box;
    }
    return true;
}

static void send_to_worker(mc_shell *shell, mc_action *action) {
    if (action->worker >= 0) {
        mc_outbox *box = &shell->outboxes[action->worker];
        if (add_to_batch(shell, box, action))
            return;
        flush(shell, box);
    }
    if (!mc_wire_send(zsock_resolve(shell->sockets.workers), action->address.data,
                      action->address.size, &action->msg))
        mc_core_worker_unreachable(shell->core, action->address, shell->now_ms);
}

static void perform(mc_shell *shell, mc_action *action) {
    mc_error err;
    switch (action->kind) {
    case MC_TO_CLIENT:
        if (!mc_wire_send(zsock_resolve(shell->sockets.clients), action->address.data,
                          action->address.size, &action->msg))
            mc_core_client_unreachable(shell->core);
        break;
    case MC_TO_PIPELINE:
        break;
    case MC_TO_WORKER:
        send_to_worker(shell, action);
        break;
    case MC_START_WORKER:
        if (mc_launcher_start(shell->launcher, action->worker, &err)) {
            mc_error_prefix(&err, "could not be started");
            mc_core_worker_exited(shell->core, action->worker, err.text, shell->now_ms);
        }
        break;
    case MC_KILL_WORKER:
        mc_launcher_kill(shell->launcher, action->worker);
        break;
    case MC_LOG:
        mc_log("%s", (const char *)mc_msg_frames(&action->msg)->data);
    }
}

static void perform_all(mc_shell *shell) {
    for (mc_action action; mc_core_next_action(shell->core, &action); mc_action_clear(&action))
        perform(shell, &action);
}

/* A failed send is an event, and may bring more actions. */
static void end_turn(mc_shell *shell) {
    perform_all(shell);
    for (mc_outbox *box; (box = shell->filled); perform_all(shell)) {
        shell->filled = box->next;
        box->listed = false;
        flush(shell, box);
    }
}

/* What comes of the messages is sent afterwards, in a burst: sent one by one, each would wake
 * libzmq's thread anew. */
static void drain_socket(mc_shell *shell, zsock_t *from,
                         void (*event)(mc_core *, mc_msg *, int64_t)) {
    void *socket = zsock_resolve(from);
    mc_msg msg = {0};
    size_t bytes = 0;
    for (int i = 0; i < TURN_MESSAGES && bytes < TURN_BYTES && mc_wire_receive(socket, &msg); i++) {
        bytes += mc_msg_bytes(&msg);
        event(shell->core, &msg, shell->now_ms);
    }
    end_turn(shell);
    shell->now_ms = zclock_mono();
}

static void reap_workers(mc_shell *shell) {
    mc_error cause;
    for (int32_t worker; mc_launcher_reap(shell->launcher, &worker, &cause); perform_all(shell))
        mc_core_worker_exited(shell->core, worker, cause.text, shell->now_ms);
}

/* What the zactor's owner is waiting to hear. */
typedef struct {
    zsock_t *pipe;
    bool awaits_start, awaits_drain, terminated;
} owner;

static void obey(mc_shell *shell, owner *boss) {
    char *command = zstr_recv(boss->pipe);
    if (!command)
        return;
    mc_core_drain(shell->core);
    if (streq(command, "DRAIN"))
        boss->awaits_drain = true;
    else
        mc_core_cancel_all(shell->core, shell->now_ms);
    boss->terminated = streq(command, "$TERM");
    zstr_free(&command);
}

static void report(const mc_shell *shell, owner *boss) {
    mc_error err;
    mc_status started = boss->awaits_start ? mc_core_started(shell->core, &err) : MC_UNAVAILABLE;
    if (started != MC_UNAVAILABLE) {
        zstr_sendx(boss->pipe, started ? "FAILED" : "READY", started ? err.text : "", NULL);
        boss->awaits_start = false;
    }
    if (boss->awaits_drain && mc_core_pending(shell->core) == 0) {
        zstr_sendx(boss->pipe, "DRAINED", "", NULL);
        boss->awaits_drain = false;
    }
}

void mc_shell_actor(zsock_t *pipe, void *argument) {
    mc_shell *shell = argument;
    owner boss = {pipe, .awaits_start = true};
    enum { WORKERS, EXITS, CLIENTS, PIPE, SOURCES };
    zmq_pollitem_t sources[SOURCES] = {
        [WORKERS] = {zsock_resolve(shell->sockets.workers), 0, ZMQ_POLLIN},
        [EXITS] = {NULL, mc_launcher_fd(shell->launcher), ZMQ_POLLIN},
        [CLIENTS] = {zsock_resolve(shell->sockets.clients), 0, ZMQ_POLLIN},
        [PIPE] = {zsock_resolve(pipe), 0, ZMQ_POLLIN},
    };
    zsock_signal(pipe, 0);
    while (!boss.terminated) {
        shell->now_ms = zclock_mono();
        int64_t wait_ms = mc_core_tick(shell->core, shell->now_ms) - shell->now_ms;
        end_turn(shell);
        report(shell, &boss);
        if (zmq_poll(sources, SOURCES, wait_ms > 0 ? wait_ms : 0) <= 0)
            continue;
        shell->now_ms = zclock_mono();
        if (sources[WORKERS].revents)
            drain_socket(shell, shell->sockets.workers, mc_core_from_worker);
        if (sources[EXITS].revents)
            reap_workers(shell);
        if (sources[CLIENTS].revents)
            drain_socket(shell, shell->sockets.clients, mc_core_from_client);
        if (sources[PIPE].revents)
            obey(shell, &boss);
    }
    end_turn(shell);
    mc_launcher_destroy(&shell->launcher);
}
