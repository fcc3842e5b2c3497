/* The routing thread, which does the core's I/O. In each turn it does what is due, polls, gives the
 * core a batch of messages from each socket that has some, and performs the core's actions. */
#ifndef MC_BROKER_EVENT_LOOP_H
#define MC_BROKER_EVENT_LOOP_H

#include "broker/core/core.h"
#include "broker/io/client_socket.h"
#include "broker/io/outbox.h"
#include "broker/io/poll_sources.h"
#include "broker/io/shm_server.h"
#include "broker/io/sockets.h"
#include "broker/launch/launcher.h"
#include "broker/pipelines.h"
#include "broker/reload/reloader.h"
#include "broker/state/state_store.h"

typedef struct mc_event_loop {
    mc_sockets sockets;
    mc_shm_server shm;
    mc_core *core;
    mc_launcher *launcher;
    mc_client_socket clients;
    mc_outboxes outboxes;
    mc_pipelines pipelines;
    mc_state_store *state; /* or NULL */
    mc_reloader reloader;
    zmq_pollitem_t *sources;
    struct pollfd *descriptors; /* one for each source */
    int64_t now_ms, now_us, trim_at_ms, sweep_at_ms;
    int64_t cpu_us, measured_at_us; /* the thread's own clock, and when it was read */
    bool draining;                  /* and not yet told to cancel */
    bool eventful;                  /* an action has led to more that is due */
} mc_event_loop;

/* Binds all sockets, and launches nothing yet. `loop` starts zeroed; close it after a failure too.
 * The config and the options must outlive it. */
mc_status mc_event_loop_open(mc_event_loop *loop, const mc_config *config,
                             const mc_launcher_options *launcher, const mc_reload_options *reload,
                             mc_error *err);
void mc_event_loop_close(mc_event_loop *loop);

/* For a reload, between two polls. The first lets it poll the config's pipelines too. */
mc_status mc_event_loop_make_room(mc_event_loop *loop, const mc_config *config, mc_error *err);
void mc_event_loop_set_limits(mc_event_loop *loop, const mc_limits *limits);

/* A zactor function over an mc_event_loop. It destroys the launcher before it returns.
 *
 * It takes the commands "DRAIN", "CANCEL" and "$TERM". It sends "READY", or "FAILED" and the cause,
 * once; and after "DRAIN", "DRAINED". It sends "RELOADING" and "RELOADED" around reloads. */
void mc_event_loop_actor(zsock_t *pipe, void *argument);

#endif
