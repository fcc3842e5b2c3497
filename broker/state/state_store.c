#include "broker/state/state_store.h"

#include "broker/state/kept_table.h"

#include <czmq.h>

/* The threads take turns: from "WRITE" until its signal, the database and the last two fields are
 * the writer's. */
struct mc_state_store {
    mc_core *core;
    zactor_t *writer;
    sqlite3 *db;
    mc_kept_record *record; /* being written, or NULL */
    mc_error outcome;
};

static void write_records(zsock_t *pipe, void *argument) {
    mc_state_store *store = argument;
    zsock_signal(pipe, 0);
    for (bool is_ending = false; !is_ending;) {
        char *command = zstr_recv(pipe);
        is_ending = command ? streq(command, "$TERM") : errno != EINTR;
        if (command && !is_ending) {
            store->outcome.code = mc_kept_table_write(store->db, store->record, &store->outcome);
            zstr_send(pipe, "WRITTEN");
        }
        zstr_free(&command);
    }
}

mc_status mc_state_store_open(const mc_config *config, mc_core *core, mc_state_store **out,
                              mc_error *err) {
    mc_state_store *store = *out = calloc(1, sizeof *store);
    if (!store)
        return mc_fail_memory(err);
    store->core = core;
    if (mc_database_open(config->state_dir, &store->db, err) ||
        mc_config_check_state_dir(config, err) || mc_kept_table_restore(store->db, core, err)) {
        mc_error_prefix(err, "state_dir %.120s", config->state_dir);
        return err->code;
    }
    store->writer = zactor_new(write_records, store);
    return store->writer ? MC_OK : mc_fail_memory(err);
}

void mc_state_store_destroy(mc_state_store **store_at) {
    mc_state_store *store = *store_at;
    if (!store)
        return;
    while (store->record)
        mc_state_store_collect(store, zclock_mono());
    zactor_destroy(&store->writer);
    sqlite3_close(store->db);
    free(store);
    *store_at = NULL;
}

void mc_state_store_advance(mc_state_store *store) {
    if (store->record)
        return;
    store->record = mc_core_next_write(store->core);
    if (store->record)
        zstr_send(store->writer, "WRITE");
}

void *mc_state_store_socket(const mc_state_store *store) {
    return zactor_resolve(store->writer);
}

void mc_state_store_collect(mc_state_store *store, int64_t now_ms) {
    assert(store->record);
    char *event = zstr_recv(store->writer);
    if (!event)
        return;
    zstr_free(&event);
    store->record = NULL;
    if (store->outcome.code)
        mc_error_prefix(&store->outcome, "state_dir");
    mc_core_written(store->core, store->outcome.code ? &store->outcome : NULL, now_ms);
}
