/* The thread that does the core's I/O. */
#ifndef MC_BROKER_SHELL_H
#define MC_BROKER_SHELL_H

#include "broker/core.h"
#include "broker/launcher.h"
#include "broker/sockets.h"
#include "codec/wire.h"

/* Records on their way to one worker, sent at the end of the turn. */
typedef struct mc_outbox {
    mc_batch batch;
    mc_bytes address;
    bool listed;
    struct mc_outbox *next;
} mc_outbox;

typedef struct {
    mc_sockets sockets;
    mc_core *core;
    mc_launcher *launcher;
    mc_outbox *outboxes, *filled; /* one per worker, and a list of those in use */
    int64_t now_ms;
} mc_shell;

/* A zactor function over an mc_shell. It destroys the launcher before it returns.
 *
 * It obeys "DRAIN", "CANCEL" and "$TERM". It sends "READY", or "FAILED" and the cause, once; and
 * after "DRAIN", "DRAINED". */
void mc_shell_actor(zsock_t *pipe, void *shell);

#endif
