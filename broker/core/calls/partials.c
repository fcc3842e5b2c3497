#include "broker/core/calls/partials.h"

#include "broker/core/clients/reply.h"
#include "broker/core/requests/room.h"
#include "broker/core/state.h"

enum {
    MOST_WINDOW_BYTES = 1 << 20,
    MOST_UNREAD_BYTES = 4 << 20,
    MOST_COLLECTED = MC_MAX_VALUES / 2, /* so that a client can decode the reply */
    LONGEST_LOOK_MS = 20
};

typedef struct mc_partials {
    mc_task *task;
    int64_t undelivered_before; /* its client's count when this began */

    mc_arena *arena; /* holds `list`; NULL while nothing is collected */
    mc_value list;
    size_t wire_bytes, charged_bytes; /* the second is part of the request's result_bytes */

    bool waits; /* for the client to read; it is then in the list `awaiting_readers` */
    size_t asked_bytes;
    int64_t asked_ms;
    struct mc_partials *prev, *next;
} mc_partials;

/* The windows and the unread replies together stay well below the quarter of queue_bytes at which
 * a client's requests are refused. */
int64_t mc_partials_window_bytes(const mc_core *core) {
    int64_t share = core->config->limits.queue_bytes / 32 / core->worker_count;
    return share < 1 ? 1 : share < MOST_WINDOW_BYTES ? share : MOST_WINDOW_BYTES;
}

static bool has_caught_up(const mc_core *core, const mc_client_entry *client) {
    size_t unread = mc_client_unread_bytes(client);
    return unread <= MOST_UNREAD_BYTES && unread <= (size_t)core->config->limits.queue_bytes / 16;
}

static bool is_wanted(const mc_task *task) {
    const mc_request *request = task->request;
    return task->state == MC_TASK_SENT && request->kind == MC_REQUEST_CLIENT &&
           mc_mode_wants_result(request->header->mode, (int32_t)(task - request->tasks));
}

static bool is_streamed(const mc_task *task) {
    return task->request->header->mode == MC_MODE_STREAM;
}

/* NULL when there is no memory. */
static mc_partials *partials_of(mc_task *task) {
    if (task->partials)
        return task->partials;
    task->partials = malloc(sizeof *task->partials);
    if (task->partials)
        *task->partials = (mc_partials){.task = task,
                                        .undelivered_before =
                                            task->request->requester.client->undelivered_replies};
    return task->partials;
}

/* ---- Values ---- */

static void append_copy(mc_partials *partials, mc_value value) {
    if (partials->list.room == 0) {
        mc_value longer = mc_list(partials->arena, 2 * (size_t)partials->list.size + 8);
        for (uint32_t i = 0; i < partials->list.size; i++)
            mc_list_add(&longer, partials->list.items[i]);
        partials->list = longer;
    }
    mc_list_add(&partials->list, mc_value_copy(partials->arena, value));
    partials->wire_bytes += mc_value_bytes(value);
}

static mc_status collect(mc_core *core, mc_task *task, mc_value value, mc_error *err) {
    mc_partials *partials = partials_of(task);
    if (partials && !partials->arena)
        partials->arena = mc_arena_new();
    if (!partials || !partials->arena)
        return mc_fail_memory(err);
    if (partials->list.size == MOST_COLLECTED)
        return mc_fail(err, MC_TOO_LARGE, "there are more than %d; use mode stream",
                       MOST_COLLECTED);
    append_copy(partials, value);
    MC_TRY(mc_arena_check(partials->arena, err));

    /* Small values take far more in the arena than on the wire, and tensors' data none of it. */
    size_t held = mc_arena_size(partials->arena);
    size_t total = held > partials->wire_bytes ? held : partials->wire_bytes;
    size_t more = total - partials->charged_bytes;
    MC_TRY(mc_room_check_collected(core, task->request, more, err));
    partials->charged_bytes = total;
    task->request->result_bytes += more;
    core->requests.bytes += more;
    return MC_OK;
}

static mc_status pass_on(mc_core *core, mc_task *task, mc_value value, size_t reserved_bytes,
                         mc_error *err) {
    const mc_partials *partials = partials_of(task);
    if (!partials)
        return mc_fail_memory(err);
    /* Nothing else would end a handler that emits without end, short of its deadline. */
    if (task->request->requester.client->undelivered_replies != partials->undelivered_before)
        return mc_fail(err, MC_CANCELLED, "the client has gone");
    size_t bytes = mc_value_bytes(value);
    if (bytes > reserved_bytes)
        MC_TRY(mc_room_check_streamed(core, task->request, bytes, err));
    return mc_reply_partial(core, task, value, err);
}

void mc_partials_add(mc_core *core, mc_task *task, mc_value value, const mc_error *fault) {
    size_t reserved_bytes = task->reserved_bytes;
    mc_error err;
    mc_room_release(core, task);
    if (!is_wanted(task))
        return;
    if (fault)
        err = *fault;
    else if (is_streamed(task) ? pass_on(core, task, value, reserved_bytes, &err) == MC_OK
                               : collect(core, task, value, &err) == MC_OK)
        return;
    mc_error_prefix(&err, "partial results of rank %d", task->worker->rank);
    mc_partials_drop(core, task);
    mc_request_stop(core, task->request, err.code, err.text);
}

bool mc_partials_take_result(mc_task *task) {
    mc_partials *partials = task->partials;
    if (!partials || !partials->arena)
        return false;
    assert(!task->result_arena);
    task->result = partials->list;
    task->result_arena = partials->arena;
    partials->arena = NULL;
    partials->charged_bytes = 0; /* they stay charged, as any result is */
    return true;
}

/* ---- Waiting for the reader ---- */

static void stop_waiting(mc_core *core, mc_partials *partials) {
    if (partials->waits)
        DL_DELETE(core->requests.awaiting_readers, partials);
    partials->waits = false;
}

void mc_partials_reserve(mc_core *core, mc_task *task, size_t bytes) {
    if (!is_wanted(task)) {
        mc_room_answer(core, task, MC_ROOM_FOR_PARTIAL, 0);
        return;
    }
    if (!is_streamed(task) || has_caught_up(core, task->request->requester.client)) {
        mc_room_answer(core, task, MC_ROOM_FOR_PARTIAL, bytes);
        return;
    }
    mc_partials *partials = partials_of(task);
    if (!partials) {
        mc_task_abort(core, task,
                      (mc_fault){.code = MC_OUT_OF_MEMORY, .message = "out of host memory"});
        return;
    }
    stop_waiting(core, partials); /* a second question replaces the first */
    partials->waits = true;
    partials->asked_bytes = bytes;
    partials->asked_ms = core->now_ms;
    DL_APPEND(core->requests.awaiting_readers, partials);
}

/* libzmq frees replies on another thread and tells nobody. So this looks again and again, less
 * often the longer a worker has waited. */
int64_t mc_partials_tick(mc_core *core) {
    int64_t look_at_ms = MC_NEVER;
    for (mc_partials *partials = core->requests.awaiting_readers, *next; partials;
         partials = next) {
        mc_task *task = partials->task;
        next = partials->next;
        if (task->aborted) { /* the abort is its answer, and the client may be gone */
            stop_waiting(core, partials);
        } else if (!is_wanted(task)) {
            stop_waiting(core, partials);
            mc_room_answer(core, task, MC_ROOM_FOR_PARTIAL, 0);
        } else if (has_caught_up(core, task->request->requester.client)) {
            stop_waiting(core, partials);
            mc_room_answer(core, task, MC_ROOM_FOR_PARTIAL, partials->asked_bytes);
        } else {
            int64_t pause_ms = 1 + (core->now_ms - partials->asked_ms) / 8;
            look_at_ms = mc_sooner(look_at_ms, core->now_ms + mc_sooner(pause_ms, LONGEST_LOOK_MS));
        }
    }
    return look_at_ms;
}

void mc_partials_drop(mc_core *core, mc_task *task) {
    mc_partials *partials = task->partials;
    if (!partials)
        return;
    stop_waiting(core, partials);
    assert(task->request->result_bytes >= partials->charged_bytes);
    task->request->result_bytes -= partials->charged_bytes;
    core->requests.bytes -= partials->charged_bytes;
    mc_arena_destroy(&partials->arena);
    free(partials);
    task->partials = NULL;
}
