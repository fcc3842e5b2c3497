/* Records on their way to the workers. Small ones share a frame, which leaves at the end of the
 * turn. */
#ifndef MC_BROKER_IO_OUTBOX_H
#define MC_BROKER_IO_OUTBOX_H

#include "broker/core/core.h"
#include "broker/io/shm_server.h"

/* Set the first three fields, and zero the rest. */
typedef struct {
    mc_core *core; /* is told of each send that fails */
    void *socket;
    mc_shm_server *shm;
    struct mc_outbox *boxes; /* by workers' numbers */
    int32_t count;
    struct mc_outbox *in_use; /* a list */
} mc_outboxes;

void mc_outboxes_clear(mc_outboxes *outboxes);

/* Takes the message of an MC_TO_WORKER action. */
void mc_outboxes_add(mc_outboxes *outboxes, mc_action *action, int64_t now_ms);

/* Sends all frames. False after a send that failed: perform the core's new actions, and call again.
 */
bool mc_outboxes_flush(mc_outboxes *outboxes, int64_t now_ms);

#endif
