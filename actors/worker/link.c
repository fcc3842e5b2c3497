#include "actors/worker/link.h"

#include "actors/actors.h"
#include "codec/base/log.h"
#include "codec/protocol/worker_link.h"
#include "meshcast/version.h"
#include "transport/frames.h"
#include "transport/shm/shm_channel.h"
#include "transport/shm/shm_pool.h"
#include "transport/worker_connection.h"

#include <czmq.h>
#include <poll.h>

enum {
    CREDITS = 1024,
    LINGER_MS = 500,
    PARTING_MS = 1000,
    ANNOUNCED_BYTES = 1 << 20,
    /* A rank may be held by this worker's dead predecessor until its heartbeats are missed. */
    HELLO_TRIES = 7
};

struct mc_link {
    const mc_worker_options *options;
    const mc_worker_host *host; /* or NULL */
    const mc_runtime *runtime;  /* only its back end's names and its actors' tables */
    mc_mailbox *mailbox;
    pthread_t standby_thread;

    pthread_mutex_t lock; /* guards all below. Taken before the mailbox's */
    zsock_t *socket;      /* NULL once the worker has said bye */
    mc_worker_connection connection;
    mc_shm_channel channel;
    uint8_t instance[MC_INSTANCE_BYTES];
    int64_t incarnation;
    mc_value number; /* that the welcome gave this worker for its control connection, or nil */
    int refusals;
    bool has_tried_control;
    mc_error stopped;       /* why the broker ended this worker, or MC_OK */
    mc_call_header *header; /* of the last call */
};

static void send_on(void *socket, mc_value record) {
    mc_msg msg = {0};
    mc_error err;
    if (mc_encode(record, MC_FRAMES_NEVER, &msg, &err) == MC_OK)
        mc_frames_send(socket, NULL, 0, &msg);
    mc_msg_clear(&msg);
}

static void send_record(mc_link *self, mc_value record) {
    send_on(zsock_resolve(self->socket), record);
}

static mc_value resident_bytes(void) {
    long long pages = -1;
    FILE *file = fopen("/proc/self/statm", "re");
    char line[128];
    if (file && fgets(line, sizeof line, file) && strchr(line, ' '))
        pages = strtoll(strchr(line, ' '), NULL, 10);
    if (file)
        fclose(file);
    return pages < 0 ? mc_nil() : mc_int(pages * getpagesize());
}

static void send_ping(mc_link *self, size_t bytes) {
    send_record(self, MC_MAP_OF(mc_entry("type", mc_str("ping")),
                                mc_entry("incarnation", mc_int(self->incarnation)),
                                mc_entry("bytes", mc_int((int64_t)bytes)),
                                mc_entry("memory_bytes", resident_bytes()),
                                mc_entry("tensor_bytes",
                                         mc_int(atomic_load_explicit(&self->mailbox->tensor_bytes,
                                                                     memory_order_relaxed)))));
}

static void send_alive(mc_link *self) {
    if (self->connection.control && self->number.kind)
        send_on(self->connection.control,
                MC_MAP_OF(mc_entry("type", mc_str("alive")), mc_entry("worker", self->number),
                          mc_entry("instance", mc_bin(self->instance, sizeof self->instance)),
                          mc_entry("running", mc_mailbox_running(self->mailbox))));
}

/* If memory is short this sends nothing; the broker answers the next ping by asking again. */
static void send_hello(mc_link *self) {
    mc_arena *arena = mc_arena_new();
    mc_value actors = arena ? mc_actors_describe_set(&self->runtime->actors, arena) : mc_nil();
    mc_value capabilities[] = {mc_str("batch"), mc_str("heartbeat"), mc_str("repeat"),
                               mc_str("batch_call"), mc_str("times")};
    mc_error err;
    self->number = mc_nil();
    self->incarnation = mc_mailbox_restart(self->mailbox);
    if (arena && mc_arena_check(arena, &err) == MC_OK)
        send_record(
            self,
            MC_MAP_OF(mc_entry("type", mc_str("hello")), mc_entry("v", mc_int(MC_PROTOCOL_VERSION)),
                      mc_entry("mesh", mc_str(self->options->mesh)),
                      mc_entry("rank", mc_int(self->options->rank)),
                      mc_entry("world_size", mc_int(self->options->world_size)),
                      mc_entry("incarnation", mc_int(self->incarnation)),
                      mc_entry("instance", mc_bin(self->instance, sizeof self->instance)),
                      mc_entry("pid", mc_int(getpid())),
                      mc_entry("device", mc_str(self->runtime->backend->name)),
                      mc_entry("kernels", mc_str(self->runtime->backend->kernels)),
                      mc_entry("credits", mc_int(CREDITS)),
                      mc_entry("capabilities", mc_list_over(capabilities, MC_COUNT(capabilities))),
                      mc_entry("actors", actors)));
    mc_arena_destroy(&arena);
}

/* Only an external worker is told that it is stuck, and it is a process of its own. Nothing else
 * would end its handler. */
static _Noreturn void abandon(const mc_link *self, const char *subject, const mc_error *why) {
    mc_log_error("exiting, as %s %s", subject, why->text);
    mc_log_flush();
    if (self->host)
        self->host->before_exit(self->host->context);
    _exit(1);
}

/* A host has more to lose than its calls, so its handler gets a last chance to return. */
static void await_handler(const mc_link *self, const mc_error *why) {
    for (int64_t until_ms = zclock_mono() + PARTING_MS;
         mc_mailbox_running(self->mailbox).kind != MC_BOOLEAN; zclock_sleep(10))
        if (zclock_mono() >= until_ms)
            abandon(self, "a handler does not return:", why);
}

static void on_stop(mc_link *self, mc_error *why) {
    if (why->code == MC_TIMEOUT && !self->host)
        abandon(self, "this worker", why);
    if (why->code == MC_UNAVAILABLE && ++self->refusals < HELLO_TRIES)
        return;
    mc_error_prefix(why, "the broker %s this worker",
                    why->code == MC_CANCELLED ? "stopped" : "refused");
    mc_mailbox_close(self->mailbox, why);
    self->stopped = *why;
}

static void on_control(mc_link *self, mc_value type, const mc_inbound *item) {
    mc_error why;
    mc_error_from_value(mc_map_get(item->record, "error"), &why);
    if (mc_value_is(type, "abort")) {
        mc_mailbox_abort(self->mailbox, item->id, &why);
    } else if (mc_value_is(type, "unknown")) {
        if (mc_value_equal(mc_map_get(item->record, "incarnation"), mc_int(self->incarnation)))
            send_hello(self);
    } else if (!type.kind && mc_map_get(item->record, "ok").kind) {
        mc_error_set(&why, MC_BAD_ARGUMENT,
                     "%s is for clients; a worker connects to the broker's workers_listen",
                     self->options->endpoint);
        mc_mailbox_close(self->mailbox, &why);
    } else if (mc_value_is(type, "stop")) {
        on_stop(self, &why);
    }
}

/* Its first call opens it, so a mesh starts with half the connections. Under CURVE that call could
 * itself hold up the heartbeats, so there the welcome does. */
static void open_control(mc_link *self) {
    if (!self->number.kind || self->has_tried_control)
        return;
    self->has_tried_control = true;
    mc_worker_connection_open_control(&self->connection);
}

/* A thread shares the broker's memory, so nothing that it sends is long on its way. */
static void on_welcome(mc_link *self, mc_value welcome) {
    mc_value number = mc_map_get(welcome, "worker");
    if (strncmp(self->options->endpoint, "inproc:", 7) != 0) {
        mc_shm_channel_join(&self->channel, mc_map_get(welcome, "share"),
                            zsock_resolve(self->socket));
        self->mailbox->broker.shares_memory = self->channel.id.token != 0;
        self->number = number.kind == MC_INT ? number : mc_nil();
    }
    if (mc_keys_given(&self->options->keys))
        open_control(self);
    send_ping(self, 0);
}

/* Takes the item. */
static void on_record(mc_link *self, mc_inbound *item) {
    mc_value type = mc_map_get(item->record, "type");
    bool welcomes = mc_value_is(type, "welcome");
    if (welcomes)
        on_welcome(self, item->record);
    if (item->header)
        open_control(self);
    if (item->header || welcomes) {
        self->refusals = 0;
        mc_mailbox_add(self->mailbox, item);
    } else if (mc_value_is(type, "exchanged") || mc_value_is(type, "reserved")) {
        mc_mailbox_respond(self->mailbox, item);
    } else {
        on_control(self, type, item);
        mc_mailbox_discard(self->mailbox, item);
    }
}

static mc_status read_message(mc_link *self, mc_msg *msg, mc_error *err) {
    if (msg->count == 0)
        return mc_fail_memory(err);
    for (size_t offset = 0; offset < mc_msg_frames(msg)->size;) {
        mc_inbound *item;
        MC_TRY(mc_inbound_read(msg, &offset, self->options->rank, &self->header, &item, err));
        on_record(self, item);
    }
    return MC_OK;
}

/* False if no message waits. */
static bool receive(mc_link *self, void *socket) {
    mc_msg msg = {0};
    mc_error err;
    if (!mc_frames_receive(socket, &msg))
        return false;
    mc_shm_channel_redeem_all(&self->channel, &msg);
    if (read_message(self, &msg, &err)) {
        mc_error_prefix(&err, "cannot read the broker's message");
        mc_mailbox_close(self->mailbox, &err);
    }
    mc_msg_clear(&msg);
    return true;
}

static void read_control(mc_link *self) {
    while (self->connection.control && receive(self, self->connection.control)) {
    }
}

static void read_monitor(mc_link *self) {
    mc_error err;
    if (self->connection.monitor && mc_worker_connection_check(&self->connection, &err))
        mc_mailbox_close(self->mailbox, &err);
}

static void wake_host(mc_link *self) {
    for (char unused[64]; read(self->host->wake_fd, unused, sizeof unused) > 0;) {
    }
    mc_mailbox_wake(self->mailbox);
}

static void close_connections(mc_link *self) {
    mc_worker_connection_close(&self->connection);
    mc_shm_channel_close(&self->channel);
    zsock_destroy(&self->socket);
}

static int descriptor_of(void *socket) {
    int fd = -1;
    if (socket)
        zmq_getsockopt(socket, ZMQ_FD, &fd, &(size_t){sizeof fd});
    return fd;
}

static void send_outgoing(mc_link *self) {
    for (mc_outgoing *outgoing = mc_mailbox_take_outgoing(self->mailbox), *next; outgoing;
         outgoing = next) {
        void *socket = zsock_resolve(self->socket);
        next = outgoing->next;
        mc_record_batch_send(&outgoing->batch, socket, NULL, 0);
        if (mc_msg_bytes(&outgoing->msg) >= ANNOUNCED_BYTES)
            send_ping(self, mc_msg_bytes(&outgoing->msg));
        mc_shm_channel_lend(&self->channel, &outgoing->msg, SIZE_MAX);
        mc_frames_send(socket, NULL, 0, &outgoing->msg);
        free(outgoing);
    }
}

/* Threads wait on the sockets' descriptors, which they may do without the lock. A descriptor shows
 * only what is new, and any use of its socket may take that sign. So each use ends with reading all
 * there is. */
static void transfer_locked(mc_link *self) {
    do
        send_outgoing(self);
    while (receive(self, zsock_resolve(self->socket)));
}

static void transfer(void *context) {
    mc_link *self = context;
    pthread_mutex_lock(&self->lock);
    if (self->socket)
        transfer_locked(self);
    pthread_mutex_unlock(&self->lock);
}

static void beat(mc_link *self) {
    send_ping(self, 0);
    send_alive(self);
    read_control(self);
    mc_shm_expire();
}

/* With the lock held, which it lets go while it waits. Returns once the mailbox has closed. */
static void stand_by(mc_link *self) {
    enum { BROKER, CONTROL, TIMER, MONITOR, STOP, HOST, SOURCES };
    struct pollfd sources[SOURCES] = {
        [BROKER] = {-1, POLLIN},
        [CONTROL] = {-1, POLLIN},
        [TIMER] = {self->mailbox->timer_fd, POLLIN},
        [MONITOR] = {self->connection.monitor ? zsock_fd(self->connection.monitor) : -1, POLLIN},
        [STOP] = {self->options->stop_fd, POLLIN},
        [HOST] = {self->host ? self->host->wake_fd : -1, POLLIN}};
    int64_t beat_at_ms = zclock_mono() + MC_HEARTBEAT_MS;
    transfer_locked(self);
    for (bool watches_link; mc_mailbox_stand_by(self->mailbox, &watches_link);
         transfer_locked(self)) {
        int64_t wait_ms = beat_at_ms - zclock_mono();
        if (wait_ms <= 0) {
            beat(self);
            beat_at_ms += MC_HEARTBEAT_MS - wait_ms;
            continue;
        }
        sources[BROKER].fd = watches_link ? self->mailbox->link.fd : -1;
        sources[CONTROL].fd = descriptor_of(self->connection.control);
        pthread_mutex_unlock(&self->lock);
        int ready = poll(sources, SOURCES, (int)wait_ms);
        pthread_mutex_lock(&self->lock);
        if (ready <= 0)
            continue;
        if (sources[TIMER].revents)
            mc_mailbox_silence_timer(self->mailbox);
        if (sources[CONTROL].revents)
            read_control(self);
        if (sources[MONITOR].revents)
            read_monitor(self);
        if (sources[STOP].revents)
            mc_mailbox_close(self->mailbox, NULL);
        if (self->host && sources[HOST].revents)
            wake_host(self);
    }
}

static void say_bye(mc_link *self) {
    const mc_error *why = &self->mailbox->outcome; /* settled, now that the mailbox has closed */
    mc_pair pairs[2];
    send_outgoing(self);
    send_record(
        self, MC_MAP_OF(mc_entry("type", mc_str("bye")),
                        mc_entry("error", why->code ? mc_error_to_value(pairs, why->code, why->text)
                                                    : mc_nil())));
}

static void *run_standby_thread(void *argument) {
    mc_link *self = argument;
    mc_log_as(self->options->mesh, self->options->rank);
    pthread_mutex_lock(&self->lock);
    send_hello(self);
    read_monitor(self);
    stand_by(self);
    mc_error stopped = self->stopped;
    pthread_mutex_unlock(&self->lock);
    if (stopped.code && self->host)
        await_handler(self, &stopped);
    pthread_mutex_lock(&self->lock);
    say_bye(self);
    close_connections(self); /* here, as the process may exit while a handler still runs */
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

/* No high-water marks: credits bound both directions, and a full queue would hold up aborts. */
static mc_status connect_and_serve(mc_link *self, mc_error *err) {
    if (getentropy(self->instance, sizeof self->instance) != 0)
        return mc_fail(err, MC_FAILED, "getentropy: %m");
    self->socket = zsock_new(ZMQ_DEALER);
    if (!self->socket)
        return mc_fail(err, MC_FAILED, "cannot make a socket: %s", zmq_strerror(errno));
    zsock_set_sndhwm(self->socket, 0);
    zsock_set_rcvhwm(self->socket, 0);
    zsock_set_linger(self->socket, LINGER_MS);
    MC_TRY(mc_worker_connection_open(&self->connection, self->socket, self->options, err));
    self->mailbox->link =
        (mc_mailbox_link){.fd = zsock_fd(self->socket), .transfer = transfer, .context = self};
    if ((errno = pthread_create(&self->standby_thread, NULL, run_standby_thread, self)) != 0)
        return mc_fail(err, MC_FAILED, "pthread_create: %m");
    return MC_OK;
}

mc_status mc_link_open(const mc_worker_options *options, const mc_worker_host *host,
                       const mc_runtime *runtime, mc_mailbox *mailbox, mc_link **out,
                       mc_error *err) {
    mc_link *self = malloc(sizeof *self);
    if (!self)
        return mc_fail_memory(err);
    *self = (mc_link){.options = options,
                      .host = host,
                      .runtime = runtime,
                      .mailbox = mailbox,
                      .lock = PTHREAD_MUTEX_INITIALIZER};
    mc_status status = connect_and_serve(self, err);
    if (status == MC_OK) {
        *out = self;
        return MC_OK;
    }
    close_connections(self);
    free(self);
    return status;
}

void mc_link_destroy(mc_link **link) {
    if (!*link)
        return;
    pthread_join((*link)->standby_thread, NULL);
    mc_call_header_destroy(&(*link)->header);
    free(*link);
    *link = NULL;
}
