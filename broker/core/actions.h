/* What the core asks its caller to do, in order.
 *
 * `split`, `join` and inline tensors need copies, and a large one would hold up every other peer.
 * So the copy queue makes it a step in each tick, and numbers the copies. A request whose arguments
 * are not yet written is not dispatched until its copy is done. Such a reply is held back, and so
 * is all that follows it to the same client: each remembers the number of the last copy that it
 * awaits.
 */
#ifndef MC_BROKER_CORE_ACTIONS_H
#define MC_BROKER_CORE_ACTIONS_H

#include "broker/core/core.h"

struct mc_worker;

typedef struct {
    mc_action *ready;
    size_t first, count, capacity;
    mc_copy_queue copies;
    struct mc_held_action *held;
    int64_t released; /* no held action awaits this copy, or an earlier one */
} mc_actions;

/* These take the message, and are false when there is no memory to queue it. */
bool mc_emit(mc_core *core, mc_action *action);
bool mc_emit_after_copy(mc_core *core, mc_action *action, int64_t copy);
bool mc_send_message(mc_core *core, const struct mc_worker *worker, mc_msg *msg);

/* Takes back the replies to a pipeline, held or ready. */
void mc_actions_drop_replies(mc_actions *actions, const struct mc_pipeline *pipeline);

/* These encode a record, for a worker or for a peer on the workers' socket that has no rank. */
bool mc_send_record(mc_core *core, const struct mc_worker *worker, mc_value record);
bool mc_send_record_to(mc_core *core, mc_bytes address, mc_value record);

/* `worker` is the one that the line is about, or NULL. */
void mc_core_log(mc_core *core, mc_log_level level, const struct mc_worker *worker,
                 const char *format, ...) __attribute__((format(printf, 4, 5)));

/* Call the first before building a message that may need copies, and give its result to the second
 * afterwards. That gives the copy which the message awaits, or 0. */
int64_t mc_copies_begin(mc_core *core);
int64_t mc_copies_awaited(const mc_core *core, int64_t begun);

static inline bool mc_copies_pending(const mc_actions *actions) {
    return actions->released < actions->copies.added;
}

/* Copies about `budget` bytes, and releases the actions that waited for them. */
void mc_copies_advance(mc_core *core, size_t budget);

void mc_actions_clear(mc_core *core);

#endif
