/* Between a worker's link to the broker and its computing. The link leaves calls here, and picks up
 * what to send. The compute thread, or on a GPU the completion thread, leaves results. One lock
 * guards it all.
 *
 * The compute thread works the link itself: it waits on the socket, and sends its own results. So a
 * short call wakes no other thread of ours. When it starts on a call it sets a timer, and if it is
 * not back within 10 ms, or 1 ms if more calls wait, the link's standby thread stands in for it.
 *
 * A worker that rejoins a broker starts a new incarnation, and what belongs to an earlier one is
 * dropped. */
#ifndef MC_ACTORS_WORKER_MAILBOX_H
#define MC_ACTORS_WORKER_MAILBOX_H

#include "actors/runtime/call.h"
#include "actors/worker/inbound.h"
#include "transport/record_batch.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct mc_outgoing {
    struct mc_outgoing *prev, *next;
    mc_record_batch batch; /* small records */
    mc_msg msg;            /* then one that needs a message of its own, or none */
} mc_outgoing;

/* Set by the link, before the compute thread first waits. */
typedef struct {
    int fd; /* readable when the broker has sent something */
    /* Sends all that is outgoing, and takes in all that has come. Any thread may call it, without
     * the lock. */
    void (*transfer)(void *context);
    void *context;
} mc_mailbox_link;

typedef struct {
    pthread_mutex_t lock;
    mc_mailbox_link link;
    int wake_fd;   /* ends the compute thread's wait */
    int timer_fd;  /* readable when the standby thread must stand in, or the mailbox has closed */
    long timer_ns; /* what it was set for, or 0 */
    bool is_waiting;
    mc_broker_calls broker;

    mc_inbound *queue;
    mc_inbound *running; /* taken by the compute thread, and not yet answered; oldest first */
    mc_inbound *current; /* the one of those that it works on */
    mc_error aborted;    /* of the current item; MC_OK until then */
    mc_inbound *answer;  /* to its question: `exchanged` or `reserved` */
    mc_outgoing *outgoing;
    int64_t incarnation;
    bool closed, is_woken;
    mc_error outcome;
    _Atomic int64_t tensor_bytes; /* resident, as of the last call */

    /* Only the compute thread uses these. All but the last are from the welcome. */
    size_t unreserved_bytes, partial_bytes;
    bool gives_times, takes_partials;
    size_t emitted_bytes; /* by the current call, since it last asked for room */
} mc_mailbox;

mc_status mc_mailbox_init(mc_mailbox *mailbox, mc_error *err);
void mc_mailbox_clear(mc_mailbox *mailbox);

/* Ends the compute and standby threads. The first reason stays; NULL is an orderly stop. */
void mc_mailbox_close(mc_mailbox *mailbox, const mc_error *why);

/* ---- For the link. Each takes the item. ---- */

void mc_mailbox_add(mc_mailbox *mailbox, mc_inbound *item);
void mc_mailbox_respond(mc_mailbox *mailbox, mc_inbound *answer);

/* Makes mc_mailbox_next return once without an item. */
void mc_mailbox_wake(mc_mailbox *mailbox);

/* A call that has not started is answered at once: its error is then outgoing. */
void mc_mailbox_abort(mc_mailbox *mailbox, mc_value id, const mc_error *why);

/* Drops all calls and results: they belong to a broker that no longer knows this worker. Gives the
 * new incarnation. */
int64_t mc_mailbox_restart(mc_mailbox *mailbox);

/* For a heartbeat: the id of the oldest call that has started and has no answer yet, or false if
 * there is none. Nil while one of an earlier incarnation is still running. */
mc_value mc_mailbox_running(mc_mailbox *mailbox);

/* The caller owns the list. */
mc_outgoing *mc_mailbox_take_outgoing(mc_mailbox *mailbox);

/* For the standby thread, when the timer has rung. A transfer must follow. */
void mc_mailbox_silence_timer(mc_mailbox *mailbox);

/* For the standby thread, before each wait. It watches the link's descriptor when the compute
 * thread does not, and the timer is not running. False once the mailbox has closed. */
bool mc_mailbox_stand_by(mc_mailbox *mailbox, bool *watches_link);

/* ---- For the compute side. ---- */

/* Takes what the `welcome` record says of results. */
void mc_mailbox_configure(mc_mailbox *mailbox, mc_value welcome);

/* Blocks for the next item, which becomes the current one. NULL once the mailbox has closed, when
 * it is woken, or with `wait_ms` at 0 or more, after that long. */
mc_inbound *mc_mailbox_next(mc_mailbox *mailbox, double wait_ms, bool *closed, bool *is_woken);

/* Before the current call sends a value that may be large: asks the broker for room if it is, and
 * blocks for the answer. So what the broker would refuse is never sent. `use` is "result" or
 * "exchange". */
mc_status mc_mailbox_reserve(mc_mailbox *mailbox, mc_value value, const char *use, mc_error *err);

/* Sends a call's result, or its error, and frees the item. Any thread may call it. While more calls
 * wait, small results gather until the last has run or the timer rings.
 *
 * A shortcut: without it the benchmark's row rate-process loses 9%. */
void mc_mailbox_reply(mc_mailbox *mailbox, mc_inbound *item, mc_value result,
                      const mc_error *error);

/* Frees an item that needs no reply. */
void mc_mailbox_discard(mc_mailbox *mailbox, mc_inbound *item);

#endif
