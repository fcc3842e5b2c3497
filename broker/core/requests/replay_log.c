#include "broker/core/state.h"
#include "codec/base/text.h"

enum { MOST_NAMES = 1024 };

mc_replay_entry *mc_replay_entry_new(const mc_mesh *mesh, const char *name, int32_t count) {
    mc_replay_entry *entry = calloc(1, sizeof *entry + (size_t)count * sizeof *entry->calls);
    if (entry)
        *entry = (mc_replay_entry){.name = strdup(name), .mesh = mesh, .count = count};
    if (entry && !entry->name)
        mc_replay_entry_destroy(&entry);
    return entry;
}

void mc_replay_entry_destroy(mc_replay_entry **entry_at) {
    mc_replay_entry *entry = *entry_at;
    if (!entry)
        return;
    for (int32_t i = 0; i < entry->count; i++)
        mc_msg_clear(&entry->calls[i]);
    mc_shared_header_destroy(&entry->header);
    free(entry->name);
    free(entry);
    *entry_at = NULL;
}

void mc_replay_log_remove(mc_replay_log *log, mc_replay_entry *entry) {
    assert(log->bytes >= entry->bytes);
    DL_DELETE(log->entries, entry);
    log->bytes -= entry->bytes;
    mc_replay_entry_destroy(&entry);
}

void mc_replay_log_clear(mc_replay_log *log) {
    while (log->entries) // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): misreads utlist
        mc_replay_log_remove(log, log->entries);
    assert(log->bytes == 0 && !log->reserved && !log->changes);
}

static bool has_name(const mc_replay_entry *entry, const mc_mesh *mesh, const char *name) {
    return entry->mesh == mesh && strcmp(entry->name, name) == 0;
}

static mc_replay_entry *find_confirmed(const mc_replay_log *log, const mc_mesh *mesh,
                                       const char *name) {
    mc_replay_entry *entry = log->entries;
    while (entry && !(entry->is_confirmed && has_name(entry, mesh, name)))
        entry = entry->next;
    return entry;
}

/* Entries never leave the queue's budget, so they may fill only half of it. */
mc_status mc_replay_log_check_room(const mc_core *core, const mc_mesh *mesh, const char *name,
                                   size_t bytes, mc_error *err) {
    const mc_replay_log *log = &core->replay_log;
    size_t limit = (size_t)core->config->limits.queue_bytes / 2;
    size_t others = 0, pending = log->reserved_count, pending_bytes = log->reserved_bytes;
    for (const mc_replay_entry *entry = log->entries; entry; entry = entry->next) {
        if (!entry->is_confirmed) {
            pending++;
            pending_bytes += entry->bytes;
        } else if (!has_name(entry, mesh, name)) {
            others++;
            bytes += entry->bytes;
        }
    }
    if (others >= MOST_NAMES)
        return mc_fail(err, MC_TOO_LARGE, "keep: %d names are already kept", MOST_NAMES);
    if (bytes > limit)
        return mc_fail(err, MC_TOO_LARGE,
                       "keep: kept requests would hold %zu bytes, over half of limits.queue_bytes",
                       bytes);
    if (others + pending >= MOST_NAMES || bytes + pending_bytes > limit)
        return mc_fail(err, MC_OVERLOADED,
                       "keep: %zu pending requests, of %zu bytes, may take the room that is left",
                       pending, pending_bytes);
    return MC_OK;
}

mc_status mc_replay_log_reserve(mc_core *core, mc_request *request, mc_error *err) {
    mc_replay_log *log = &core->replay_log;
    const char *name = request->requester.keys.keep;
    MC_TRY(mc_replay_log_check_room(core, request->mesh, name, request->bytes, err));
    mc_replay_entry *entry = mc_replay_entry_new(request->mesh, name, request->count);
    if (!entry)
        return mc_fail_memory(err);
    entry->request = request;
    entry->bytes = request->bytes;
    request->kept = entry;
    DL_APPEND(log->reserved, entry);
    log->reserved_bytes += entry->bytes;
    log->reserved_count++;
    return MC_OK;
}

mc_status mc_replay_log_fill(mc_request *request, mc_error *err) {
    mc_replay_entry *entry = request->kept;
    entry->number = request->number;
    mc_shared_header_destroy(&entry->header);
    entry->header = mc_shared_header_ref(request->header);
    for (int32_t i = 0; i < request->count; i++) {
        mc_msg_clear(&entry->calls[i]);
        MC_TRY(mc_msg_share(&request->tasks[i].call, &entry->calls[i], err));
    }
    return MC_OK;
}

static mc_replay_entry *take_reserved(mc_replay_log *log, mc_request *request) {
    mc_replay_entry *entry = request->kept;
    assert(entry->request == request && log->reserved_count > 0 &&
           log->reserved_bytes >= entry->bytes);
    DL_DELETE(log->reserved, entry);
    log->reserved_bytes -= entry->bytes;
    log->reserved_count--;
    entry->request = NULL;
    request->kept = NULL;
    return entry;
}

void mc_replay_log_release(mc_replay_log *log, mc_request *request) {
    mc_replay_entry *entry = request->kept ? take_reserved(log, request) : NULL;
    mc_replay_entry_destroy(&entry);
}

static int by_number(const mc_replay_entry *a, const mc_replay_entry *b) {
    return a->number < b->number ? -1 : 1;
}

void mc_replay_log_add(mc_replay_log *log, mc_replay_entry *entry) {
    DL_INSERT_INORDER(log->entries, entry, by_number);
    log->bytes += entry->bytes;
}

mc_replay_entry *mc_replay_log_propose(mc_replay_log *log, mc_request *request) {
    mc_replay_entry *entry = take_reserved(log, request);
    mc_replay_log_add(log, entry);
    return entry;
}

void mc_replay_log_confirm(mc_replay_log *log, mc_replay_entry *entry) {
    assert(!entry->is_confirmed);
    mc_replay_entry *other = find_confirmed(log, entry->mesh, entry->name);
    entry->is_confirmed = true;
    if (other)
        mc_replay_log_remove(log, other->number < entry->number ? other : entry);
}

mc_replay_entry *mc_replay_log_next(const mc_replay_log *log, const mc_worker *worker,
                                    int64_t after) {
    for (mc_replay_entry *entry = log->entries; entry; entry = entry->next)
        if (entry->number > after && entry->mesh == worker->mesh &&
            mc_slice_cast_rank(&entry->header->slice, worker->rank) >= 0)
            return entry;
    return NULL;
}

bool mc_replay_log_awaits(const mc_replay_log *log, const mc_worker *worker, int64_t number) {
    for (const mc_replay_entry *entry = log->reserved; entry; entry = entry->next)
        if (entry->request->state == MC_REQUEST_DISPATCHED && entry->number < number &&
            entry->mesh == worker->mesh &&
            mc_slice_cast_rank(&entry->header->slice, worker->rank) >= 0)
            return true;
    return false;
}

mc_value mc_replay_log_list(const mc_replay_log *log, const mc_mesh *only, mc_arena *arena) {
    const mc_replay_entry *entry;
    size_t count;
    DL_COUNT(log->entries, entry, count);
    mc_value list = mc_list(arena, count);
    DL_FOREACH(log->entries, entry) {
        mc_value about = MC_MAP_OF(mc_entry("name", mc_str(entry->name)),
                                   mc_entry("mesh", mc_str(entry->mesh->config->name)),
                                   mc_entry("actor", mc_str(entry->header->actor)),
                                   mc_entry("op", mc_str(entry->header->op)),
                                   mc_entry("ranks", entry->header->ranks),
                                   mc_entry("bytes", mc_int((int64_t)entry->bytes)));
        if (entry->is_confirmed && (!only || entry->mesh == only))
            mc_list_add(&list, mc_value_copy(arena, about));
    }
    return list;
}

mc_status mc_replay_log_check_name(const mc_replay_log *log, const mc_mesh *mesh, const char *name,
                                   mc_error *err) {
    char names[300] = "";
    for (const mc_replay_entry *entry = log->entries; entry; entry = entry->next) {
        if (has_name(entry, mesh, name))
            return MC_OK;
        if (entry->mesh == mesh && entry->is_confirmed)
            mc_text_list(names, sizeof names, entry->name);
    }
    return mc_fail(err, MC_NOT_FOUND, "mesh %s keeps no request named '%.80s' (kept: %s)",
                   mesh->config->name, name, *names ? names : "none");
}

void mc_replay_log_forget(mc_core *core, mc_mesh *mesh, const char *name) {
    mc_replay_entry *entry = find_confirmed(&core->replay_log, mesh, name);
    if (entry)
        mc_replay_log_remove(&core->replay_log, entry);
    mc_mesh_restart_now(core, mesh);
}

const char *mc_replay_log_name(const mc_replay_log *log, int64_t number) {
    for (const mc_replay_entry *entry = log->entries; entry; entry = entry->next)
        if (entry->number == number)
            return entry->name;
    return NULL;
}
