#include "actors/worker/mailbox.h"

#include "codec/protocol/worker_link.h"

#include <czmq.h>

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <utlist.h>

/* The timer for a call that others wait behind, and for a lone one. The latter lies beyond the
 * scheduler's next tick, so the kernel need not reprogram the hardware's timer for each call, which
 * is slow in a virtual machine. */
enum { BACKLOG_NS = 1000000, LONE_NS = 10000000, AT_ONCE_NS = 1 };
enum { PARTIAL_OVERHEAD_BYTES = 256 }; /* about what the broker holds for each, beyond its value */

static void free_outgoing(mc_outgoing *outgoing) {
    mc_bytes_unref(&outgoing->batch.frame);
    mc_msg_clear(&outgoing->msg);
    free(outgoing);
}

static void drop_all(mc_mailbox *mailbox) {
    for (mc_inbound *next; mailbox->queue; mailbox->queue = next) {
        next = mailbox->queue->next;
        mc_inbound_free(mailbox->queue);
    }
    for (mc_outgoing *next; mailbox->outgoing; mailbox->outgoing = next) {
        next = mailbox->outgoing->next;
        free_outgoing(mailbox->outgoing);
    }
    mc_inbound_free(mailbox->answer);
    mailbox->answer = NULL;
}

/* With the lock held. 0 stops the timer. Once the mailbox has closed, it rings for good. */
static void set_timer(mc_mailbox *mailbox, long ns) {
    if (mailbox->closed)
        return;
    timerfd_settime(mailbox->timer_fd, 0, &(struct itimerspec){.it_value = {0, ns}}, NULL);
    mailbox->timer_ns = ns;
}

static void start_timer(mc_mailbox *mailbox) {
    long ns = mailbox->queue ? BACKLOG_NS : LONE_NS;
    if (!mailbox->timer_ns || mailbox->timer_ns > ns)
        set_timer(mailbox, ns);
}

static void stop_timer(mc_mailbox *mailbox) {
    if (mailbox->timer_ns)
        set_timer(mailbox, 0);
}

/* With the lock held, after a change that the compute thread may be waiting for. */
static void notify(mc_mailbox *mailbox) {
    if (mailbox->is_waiting)
        eventfd_write(mailbox->wake_fd, 1);
}

static void await_link(mc_mailbox *mailbox, int64_t wait_us) {
    struct pollfd sources[] = {{mailbox->wake_fd, POLLIN}, {mailbox->link.fd, POLLIN}};
    struct timespec wait = {wait_us / 1000000, wait_us % 1000000 * 1000};
    stop_timer(mailbox);
    mailbox->is_waiting = true;
    pthread_mutex_unlock(&mailbox->lock);
    if (ppoll(sources, MC_COUNT(sources), &wait, NULL) > 0 && sources[0].revents)
        eventfd_read(mailbox->wake_fd, &(eventfd_t){0});
    pthread_mutex_lock(&mailbox->lock);
    mailbox->is_waiting = false;
}

/* With the lock held, which it lets go meanwhile. Works the link until something may have changed.
 * False once `until_us` has passed. The caller starts the timer when it has waited enough. */
static bool wait_until(mc_mailbox *mailbox, int64_t until_us) {
    int64_t wait_us = until_us - zclock_usecs();
    if (wait_us <= 0)
        return false;
    if (!mailbox->outgoing)
        await_link(mailbox, wait_us);
    pthread_mutex_unlock(&mailbox->lock);
    mailbox->link.transfer(mailbox->link.context);
    pthread_mutex_lock(&mailbox->lock);
    return true;
}

/* A negative time, or one too long to count, never comes. */
static int64_t from_now_us(double ms) {
    return ms >= 0 && ms < 1e15 ? zclock_usecs() + (int64_t)(ms * 1000) : INT64_MAX;
}

/* Ends a hold of the lock, with the current call's state. */
static mc_status unlock_with_state(mc_mailbox *mailbox, mc_error *err) {
    mc_status status = mailbox->aborted.code;
    if (status)
        *err = mailbox->aborted;
    pthread_mutex_unlock(&mailbox->lock);
    return status;
}

/* The broker gives up a worker whose record it cannot read. */
static mc_status encode_readable(mc_value record, mc_msg *msg, mc_error *err) {
    static const mc_encoding how = {.frame_from = MC_FRAMES_LARGE, .is_record = true};
    if (mc_encode_with(record, &how, msg, err) == MC_OK)
        return MC_OK;
    mc_error_prefix(err, "the work ran, but its result cannot be sent");
    return err->code;
}

/* With the lock held. Takes the message, unless there is no memory. */
static bool add_outgoing(mc_mailbox *mailbox, mc_msg *msg) {
    if (!mailbox->outgoing || mailbox->outgoing->prev->msg.count) {
        mc_outgoing *outgoing = calloc(1, sizeof *outgoing);
        if (!outgoing)
            return false;
        DL_APPEND(mailbox->outgoing, outgoing);
    }
    mc_outgoing *last = mailbox->outgoing->prev;
    if (!mc_record_batch_add(&last->batch, msg))
        last->msg = mc_msg_take(msg);
    return true;
}

/* With the lock held. */
static void stop_running(mc_mailbox *mailbox, mc_inbound *item) {
    if (mailbox->current == item)
        mailbox->current = NULL;
    if (item->is_running)
        DL_DELETE(mailbox->running, item);
    item->is_running = false;
}

/* With the lock held, when a call's result has been added. Leaves it to a later transfer, unless
 * the worker has nothing else to do. */
static bool put_off(mc_mailbox *mailbox, const mc_inbound *finished, bool is_small) {
    if (!finished->is_running)
        return true; /* the link aborted it in the queue, and is about to send */
    if (!mailbox->queue) {
        if (mailbox->current == finished)
            stop_timer(mailbox); /* first, as the send may cost this thread its core */
        return false;
    }
    if (is_small)
        start_timer(mailbox);
    else
        set_timer(mailbox, AT_ONCE_NS); /* its copy into shared memory overlaps the next call */
    return true;
}

/* `finished` is the call that this record answers, or NULL. */
static mc_status post(mc_mailbox *mailbox, int64_t incarnation, mc_inbound *finished,
                      mc_value record, mc_error *err) {
    mc_msg msg = {0};
    MC_TRY(encode_readable(record, &msg, err));
    bool is_small = msg.count <= 1;
    pthread_mutex_lock(&mailbox->lock);
    bool is_added = incarnation != mailbox->incarnation || add_outgoing(mailbox, &msg);
    bool sends = is_added && !(finished && put_off(mailbox, finished, is_small));
    if (is_added && finished)
        stop_running(mailbox, finished);
    pthread_mutex_unlock(&mailbox->lock);
    mc_msg_clear(&msg);
    if (sends)
        mailbox->link.transfer(mailbox->link.context);
    return is_added ? MC_OK : mc_fail_memory(err);
}

static mc_status broker_check(void *context, mc_error *err) {
    pthread_mutex_lock(&((mc_mailbox *)context)->lock);
    return unlock_with_state(context, err);
}

static mc_status broker_sleep(void *context, double ms, mc_error *err) {
    mc_mailbox *mailbox = context;
    int64_t until_us = from_now_us(ms > 0 ? ms : 0);
    pthread_mutex_lock(&mailbox->lock);
    while (!mailbox->aborted.code && wait_until(mailbox, until_us)) {
    }
    start_timer(mailbox);
    return unlock_with_state(mailbox, err);
}

/* Sends a record about the current call, and blocks until it has an answer or the call is aborted.
 * An answer that came first counts, and the next wait will still see the abort. */
static mc_status ask(mc_mailbox *mailbox, mc_value record, mc_inbound **answer, mc_error *err) {
    MC_TRY(post(mailbox, mailbox->current->incarnation, NULL, record, err));
    pthread_mutex_lock(&mailbox->lock);
    while (!mailbox->aborted.code && !mailbox->answer)
        wait_until(mailbox, INT64_MAX);
    start_timer(mailbox);
    *answer = mailbox->answer;
    mailbox->answer = NULL;
    mc_status status = unlock_with_state(mailbox, err);
    return *answer ? mc_inbound_open(*answer, err) : status;
}

static mc_status ask_for_room(mc_mailbox *mailbox, size_t bytes, const char *use, mc_error *err) {
    mc_inbound *answer = NULL;
    mc_status status =
        ask(mailbox,
            MC_MAP_OF(mc_entry("type", mc_str("reserve")), mc_entry("id", mailbox->current->id),
                      mc_entry("for", mc_str(use)), mc_entry("bytes", mc_int((int64_t)bytes))),
            &answer, err);
    mc_inbound_free(answer);
    return status;
}

mc_status mc_mailbox_reserve(mc_mailbox *mailbox, mc_value value, const char *use, mc_error *err) {
    size_t bytes = mc_value_bytes(value);
    if (!mailbox->unreserved_bytes || bytes <= mailbox->unreserved_bytes)
        return MC_OK;
    return ask_for_room(mailbox, bytes, use, err);
}

/* The broker puts off its answer while the reader is behind, which is what slows the handler. */
static mc_status broker_emit(void *context, mc_value value, mc_error *err) {
    mc_mailbox *mailbox = context;
    if (!mailbox->takes_partials)
        return mc_fail(err, MC_UNSUPPORTED,
                       "this op emits partial results, which need a newer broker");
    MC_TRY(broker_check(mailbox, err));
    size_t bytes = mc_value_bytes(value);
    size_t counted = bytes + PARTIAL_OVERHEAD_BYTES;
    if (mailbox->partial_bytes && mailbox->emitted_bytes + counted > mailbox->partial_bytes) {
        MC_TRY(ask_for_room(mailbox, bytes, "partial", err));
        mailbox->emitted_bytes = 0;
    }
    mailbox->emitted_bytes += counted;
    return post(mailbox, mailbox->current->incarnation, NULL,
                MC_MAP_OF(mc_entry("type", mc_str("partial")), mc_entry("id", mailbox->current->id),
                          mc_entry("result", value)),
                err);
}

static mc_status broker_exchange(void *context, mc_arena *arena, mc_value keys, mc_value *out,
                                 mc_error *err) {
    mc_mailbox *mailbox = context;
    mc_value record = mc_map_with(arena, keys, "type", mc_str("exchange"));
    record = mc_map_with(arena, record, "id", mailbox->current->id);
    MC_TRY(mc_arena_check(arena, err));
    MC_TRY(mc_mailbox_reserve(mailbox, record, "exchange", err));
    mc_inbound *answer = NULL;
    mc_status status = ask(mailbox, record, &answer, err);
    if (answer && status == MC_OK)
        *out = mc_value_copy(arena, answer->record);
    mc_inbound_free(answer);
    return status ? status : mc_arena_check(arena, err);
}

static mc_status broker_leave(void *context, mc_error *err) {
    mc_mailbox *mailbox = context;
    return post(mailbox, mailbox->current->incarnation, NULL,
                MC_MAP_OF(mc_entry("type", mc_str("leave")), mc_entry("id", mailbox->current->id)),
                err);
}

static mc_status broker_watch(void *context, mc_value group, mc_error *err) {
    mc_mailbox *mailbox = context;
    return post(mailbox, mailbox->current->incarnation, NULL,
                MC_MAP_OF(mc_entry("type", mc_str("watch")), mc_entry("id", mailbox->current->id),
                          mc_entry("group", group)),
                err);
}

mc_status mc_mailbox_init(mc_mailbox *mailbox, mc_error *err) {
    *mailbox = (mc_mailbox){.lock = PTHREAD_MUTEX_INITIALIZER,
                            .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                            .broker = {.interrupt = {broker_check, mailbox},
                                       .sleep = broker_sleep,
                                       .exchange = broker_exchange,
                                       .emit = broker_emit,
                                       .watch = broker_watch,
                                       .leave = broker_leave}};
    if (mailbox->wake_fd < 0)
        return mc_fail(err, MC_FAILED, "eventfd: %m");
    mailbox->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (mailbox->timer_fd >= 0)
        return MC_OK;
    mc_error_set(err, MC_FAILED, "timerfd_create: %m");
    close(mailbox->wake_fd);
    return MC_FAILED;
}

void mc_mailbox_clear(mc_mailbox *mailbox) {
    drop_all(mailbox);
    close(mailbox->wake_fd);
    close(mailbox->timer_fd);
}

/* With the lock held. */
static void abort_current(mc_mailbox *mailbox, mc_status code, const char *why) {
    if (!mailbox->aborted.code)
        mc_error_set(&mailbox->aborted, code, "%s", why);
    notify(mailbox);
}

static void close_locked(mc_mailbox *mailbox, const mc_error *why) {
    if (why && !mailbox->closed)
        mailbox->outcome = *why;
    set_timer(mailbox, AT_ONCE_NS);
    mailbox->closed = true;
    abort_current(mailbox, MC_WORKER_LOST, "the worker is stopping");
}

void mc_mailbox_close(mc_mailbox *mailbox, const mc_error *why) {
    pthread_mutex_lock(&mailbox->lock);
    close_locked(mailbox, why);
    pthread_mutex_unlock(&mailbox->lock);
}

void mc_mailbox_add(mc_mailbox *mailbox, mc_inbound *item) {
    pthread_mutex_lock(&mailbox->lock);
    item->incarnation = mailbox->incarnation;
    DL_APPEND(mailbox->queue, item);
    notify(mailbox);
    pthread_mutex_unlock(&mailbox->lock);
}

void mc_mailbox_wake(mc_mailbox *mailbox) {
    pthread_mutex_lock(&mailbox->lock);
    mailbox->is_woken = true;
    notify(mailbox);
    pthread_mutex_unlock(&mailbox->lock);
}

static bool is_current(const mc_mailbox *mailbox, mc_value id) {
    return mailbox->current && mailbox->current->incarnation == mailbox->incarnation &&
           mc_value_equal(mailbox->current->id, id);
}

void mc_mailbox_respond(mc_mailbox *mailbox, mc_inbound *answer) {
    pthread_mutex_lock(&mailbox->lock);
    bool awaited = is_current(mailbox, answer->id) && !mailbox->aborted.code && !mailbox->answer;
    if (awaited)
        mailbox->answer = answer;
    notify(mailbox);
    pthread_mutex_unlock(&mailbox->lock);
    if (!awaited)
        mc_inbound_free(answer);
}

/* With the lock held. Makes the batch's first call an item of its own, just before it. Without the
 * memory for that the worker stops, so that the callers hear of it. */
static mc_inbound *unpack(mc_mailbox *mailbox, mc_inbound *batch) {
    mc_inbound *call = mc_inbound_take(batch);
    if (!call) {
        close_locked(mailbox, &(mc_error){MC_OUT_OF_MEMORY, "out of host memory"});
        return NULL;
    }
    DL_PREPEND_ELEM(mailbox->queue, batch, call);
    if (batch->unread.size == 0) {
        DL_DELETE(mailbox->queue, batch);
        mc_inbound_free(batch);
    }
    return call;
}

static mc_inbound *find_queued(mc_mailbox *mailbox, mc_value id) {
    for (mc_inbound *item = mailbox->queue; item; item = item->next) {
        if (item->is_call_batch)
            item = unpack(mailbox, item);
        if (!item || mc_value_equal(item->id, id))
            return item;
    }
    return NULL;
}

void mc_mailbox_abort(mc_mailbox *mailbox, mc_value id, const mc_error *why) {
    mc_inbound *item = NULL;
    pthread_mutex_lock(&mailbox->lock);
    if (is_current(mailbox, id))
        abort_current(mailbox, why->code, why->text);
    else
        item = find_queued(mailbox, id);
    if (item)
        DL_DELETE(mailbox->queue, item);
    pthread_mutex_unlock(&mailbox->lock);
    if (item)
        mc_mailbox_reply(mailbox, item, mc_nil(), why);
}

int64_t mc_mailbox_restart(mc_mailbox *mailbox) {
    pthread_mutex_lock(&mailbox->lock);
    int64_t incarnation = ++mailbox->incarnation;
    drop_all(mailbox);
    abort_current(mailbox, MC_WORKER_LOST, "the worker lost its broker");
    pthread_mutex_unlock(&mailbox->lock);
    return incarnation;
}

mc_value mc_mailbox_running(mc_mailbox *mailbox) {
    pthread_mutex_lock(&mailbox->lock);
    const mc_inbound *oldest = mailbox->running;
    mc_value id = mc_bool(false);
    if (oldest)
        id = oldest->incarnation == mailbox->incarnation && oldest->id.kind == MC_INT ? oldest->id
                                                                                      : mc_nil();
    pthread_mutex_unlock(&mailbox->lock);
    return id;
}

mc_outgoing *mc_mailbox_take_outgoing(mc_mailbox *mailbox) {
    pthread_mutex_lock(&mailbox->lock);
    mc_outgoing *outgoing = mailbox->outgoing;
    mailbox->outgoing = NULL;
    pthread_mutex_unlock(&mailbox->lock);
    return outgoing;
}

void mc_mailbox_silence_timer(mc_mailbox *mailbox) {
    pthread_mutex_lock(&mailbox->lock);
    if (read(mailbox->timer_fd, &(uint64_t){0}, sizeof(uint64_t)) > 0)
        mailbox->timer_ns = 0;
    pthread_mutex_unlock(&mailbox->lock);
}

bool mc_mailbox_stand_by(mc_mailbox *mailbox, bool *watches_link) {
    pthread_mutex_lock(&mailbox->lock);
    *watches_link = !mailbox->is_waiting && !mailbox->timer_ns;
    bool is_open = !mailbox->closed;
    pthread_mutex_unlock(&mailbox->lock);
    return is_open;
}

void mc_mailbox_configure(mc_mailbox *mailbox, mc_value welcome) {
    mc_value unreserved = mc_map_get(welcome, "unreserved_bytes");
    mailbox->unreserved_bytes = unreserved.kind == MC_INT ? (size_t)unreserved.integer : 0;
    mc_value window = mc_map_get(welcome, "partial_bytes");
    mailbox->partial_bytes = window.kind == MC_INT ? (size_t)window.integer : 0;
    mailbox->gives_times = mc_value_equal(mc_map_get(welcome, "times"), mc_bool(true));
    mailbox->takes_partials = mc_value_equal(mc_map_get(welcome, "partials"), mc_bool(true));
}

/* With the lock held. */
static void await_item(mc_mailbox *mailbox, double wait_ms) {
    if (mailbox->queue)
        return;
    int64_t until_us = from_now_us(wait_ms);
    while (!mailbox->queue && !mailbox->closed && !mailbox->is_woken &&
           wait_until(mailbox, until_us)) {
    }
}

mc_inbound *mc_mailbox_next(mc_mailbox *mailbox, double wait_ms, bool *closed, bool *is_woken) {
    pthread_mutex_lock(&mailbox->lock);
    mailbox->current = NULL;
    await_item(mailbox, wait_ms);
    if (!mailbox->closed && mailbox->queue && mailbox->queue->is_call_batch)
        unpack(mailbox, mailbox->queue);
    *closed = mailbox->closed;
    *is_woken = mailbox->is_woken;
    mailbox->is_woken = false;
    mc_inbound *item = *closed || *is_woken ? NULL : mailbox->queue;
    if (item) {
        DL_DELETE(mailbox->queue, item);
        DL_APPEND(mailbox->running, item);
        item->is_running = true;
        mailbox->current = item;
        mailbox->aborted.code = MC_OK;
    }
    start_timer(mailbox);
    pthread_mutex_unlock(&mailbox->lock);
    mailbox->emitted_bytes = 0;
    if (item && item->header && (mailbox->gives_times || item->header->timed))
        item->started_us = zclock_usecs();
    return item;
}

static mc_status post_result(mc_mailbox *mailbox, mc_inbound *item, mc_value result,
                             const mc_error *error, mc_error *err) {
    mc_value compute_us = item->started_us ? mc_int(zclock_usecs() - item->started_us) : mc_nil();
    if (!error && !item->header->timed) {
        mc_value short_form[] = {item->id, result, compute_us};
        return post(mailbox, item->incarnation, item,
                    mc_list_over(short_form, compute_us.kind ? 3 : 2), err);
    }
    mc_pair pairs[3];
    mc_value record = MC_LOCAL_MAP(5);
    mc_map_add(&record, "type", mc_str("result"));
    mc_map_add(&record, "id", item->id);
    if (error)
        mc_map_add(&record, "error",
                   mc_error_with_detail(pairs, error->code, error->text, item->error_detail));
    else
        mc_map_add(&record, "result", result);
    if (compute_us.kind)
        mc_map_add(&record, "compute_us", compute_us);
    if (item->steps_us.kind)
        mc_map_add(&record, "steps_us", item->steps_us);
    return post(mailbox, item->incarnation, item, record, err);
}

/* A worker that cannot even report an error stops, so that its callers hear of it. */
void mc_mailbox_reply(mc_mailbox *mailbox, mc_inbound *item, mc_value result,
                      const mc_error *error) {
    mc_error why, err;
    if (post_result(mailbox, item, result, error, &why) &&
        post_result(mailbox, item, result, &why, &err)) {
        mc_mailbox_close(mailbox, &err);
        mc_mailbox_discard(mailbox, item);
        return;
    }
    mc_inbound_free(item);
}

void mc_mailbox_discard(mc_mailbox *mailbox, mc_inbound *item) {
    pthread_mutex_lock(&mailbox->lock);
    stop_running(mailbox, item);
    pthread_mutex_unlock(&mailbox->lock);
    mc_inbound_free(item);
}
