/* The requests with `keep`: the latest successful one of each name, which a restarted worker runs
 * again.
 *
 * A request reserves its entry at admission, so that there is room for it later. When it succeeds
 * the entry is proposed: restarted workers run it from then on, as the others have. It replaces the
 * entry before it only when it is confirmed, which with `state_dir` is once it is on the disk. */
#ifndef MC_BROKER_CORE_REQUESTS_REPLAY_LOG_H
#define MC_BROKER_CORE_REQUESTS_REPLAY_LOG_H

#include "broker/core/requests/request.h"

typedef struct mc_replay_entry {
    struct mc_replay_entry *prev, *next;
    mc_request *request; /* while the entry is only reserved */
    char *name;
    int64_t number;
    const struct mc_mesh *mesh;
    mc_shared_header *header;
    size_t bytes;
    bool is_confirmed;
    int32_t count;
    mc_msg calls[]; /* by cast rank */
} mc_replay_entry;

typedef struct {
    mc_replay_entry *entries; /* by number */
    size_t bytes;
    mc_replay_entry *reserved;
    size_t reserved_bytes, reserved_count;
    struct mc_kept_change *changes; /* kept_writes.c */
} mc_replay_log;

/* NULL when there is no memory. */
mc_replay_entry *mc_replay_entry_new(const struct mc_mesh *mesh, const char *name, int32_t count);
void mc_replay_entry_destroy(mc_replay_entry **entry);

mc_status mc_replay_log_check_room(const mc_core *core, const struct mc_mesh *mesh,
                                   const char *name, size_t bytes, mc_error *err);

/* For a new request whose bytes are known. */
mc_status mc_replay_log_reserve(mc_core *core, mc_request *request, mc_error *err);

/* Gives the reserved entry the request's records, at each dispatch. */
mc_status mc_replay_log_fill(mc_request *request, mc_error *err);

/* These propose an entry: the request's reserved one, or a new one, which the log takes. */
mc_replay_entry *mc_replay_log_propose(mc_replay_log *log, mc_request *request);
void mc_replay_log_add(mc_replay_log *log, mc_replay_entry *entry);

/* Makes it the one of its name, or frees it if a later request has already become that. */
void mc_replay_log_confirm(mc_replay_log *log, mc_replay_entry *entry);
void mc_replay_log_remove(mc_replay_log *log, mc_replay_entry *entry);

/* Gives up the request's reserved entry, if it still has one. */
void mc_replay_log_release(mc_replay_log *log, mc_request *request);

/* The first entry for this worker whose number is above `after`, or NULL. */
mc_replay_entry *mc_replay_log_next(const mc_replay_log *log, const struct mc_worker *worker,
                                    int64_t after);

/* Whether a request for this worker's rank, dispatched before the call `number`, may yet be kept.
 */
bool mc_replay_log_awaits(const mc_replay_log *log, const struct mc_worker *worker, int64_t number);

/* [{name, mesh, actor, op, ranks, bytes}], of one mesh or with NULL of all. */
mc_value mc_replay_log_list(const mc_replay_log *log, const struct mc_mesh *only, mc_arena *arena);

/* Fails, with the names that there are, unless the mesh keeps this one. */
mc_status mc_replay_log_check_name(const mc_replay_log *log, const struct mc_mesh *mesh,
                                   const char *name, mc_error *err);

/* Drops the confirmed entry of that name, if any. Workers that it kept down start again at once. */
void mc_replay_log_forget(mc_core *core, struct mc_mesh *mesh, const char *name);

/* NULL once that request is no longer kept. */
const char *mc_replay_log_name(const mc_replay_log *log, int64_t number);

void mc_replay_log_clear(mc_replay_log *log);

#endif
