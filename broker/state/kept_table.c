#include "broker/state/kept_table.h"

#include <endian.h>
#include <zlib.h>

enum { CHUNK_BYTES = 1 << 20 };

#define VALUES(...) mc_list_over((mc_value[]){__VA_ARGS__}, MC_COUNT(((mc_value[]){__VA_ARGS__})))

/* SQLite checks its own structure, but not the values in it. */
static uLong crc_with_number(uLong crc, uint64_t number) {
    uint64_t bytes = htole64(number);
    return crc32_z(crc, (const Bytef *)&bytes, sizeof bytes);
}

static uLong crc_of_key(const mc_kept_record *record) {
    uLong crc = crc_with_number(0, (uint64_t)record->number);
    crc = crc32_z(crc, (const Bytef *)record->mesh, strlen(record->mesh) + 1);
    return crc32_z(crc, (const Bytef *)record->name, strlen(record->name) + 1);
}

static uLong crc_with_frame(uLong crc, mc_bytes frame, uint32_t position, uint32_t same_as) {
    crc = crc_with_number(crc_with_number(crc, same_as), frame.size);
    return same_as == position && frame.size ? crc32_z(crc, frame.data, frame.size) : crc;
}

/* ---- Writing ---- */

/* Ranks that were sent the same bytes hold views of one buffer. */
static uint32_t first_alike(const mc_bytes *frames, uint32_t position) {
    uint32_t first = 0;
    while (frames[first].data != frames[position].data ||
           frames[first].size != frames[position].size)
        first++;
    return first;
}

static mc_status insert_frame(sqlite3 *db, mc_kept_record *record, uint32_t position, uLong *crc,
                              mc_error *err) {
    mc_bytes frame = mc_msg_frames(&record->frames)[position];
    uint32_t same_as = first_alike(mc_msg_frames(&record->frames), position);
    mc_value number = mc_int(record->number), at = mc_int(position);
    *crc = crc_with_frame(*crc, frame, position, same_as);
    MC_TRY(mc_database_run(db, "INSERT INTO frames VALUES (?, ?, ?, ?)",
                           VALUES(number, at, mc_int((int64_t)frame.size), mc_int(same_as)), err));
    for (size_t start = 0; same_as == position && start < frame.size; start += CHUNK_BYTES) {
        size_t size = frame.size - start < CHUNK_BYTES ? frame.size - start : CHUNK_BYTES;
        mc_value data = {
            .kind = MC_BIN, .bytes = (const char *)frame.data + start, .size = (uint32_t)size};
        MC_TRY(mc_database_run(db, "INSERT INTO chunks VALUES (?, ?, ?, ?)",
                               VALUES(number, at, mc_int((int64_t)start), data), err));
    }
    return MC_OK;
}

/* Requests of one name may end out of order. The one that ran last stays. */
static mc_status insert(sqlite3 *db, mc_kept_record *record, mc_error *err) {
    mc_value number = mc_int(record->number), mesh = mc_str(record->mesh);
    mc_value name = mc_str(record->name);
    uLong crc = crc_of_key(record);
    MC_TRY(mc_database_run(db, "INSERT INTO kept VALUES (?, ?, ?, 0)", VALUES(number, mesh, name),
                           err));
    for (uint32_t position = 0; position < record->frames.count; position++)
        MC_TRY(insert_frame(db, record, position, &crc, err));
    MC_TRY(mc_database_run(db, "UPDATE kept SET crc = ? WHERE number = ?",
                           VALUES(mc_int((int64_t)crc), number), err));
    return mc_database_run(db,
                           "DELETE FROM kept WHERE mesh = ?1 AND name = ?2 AND number <"
                           " (SELECT max(number) FROM kept WHERE mesh = ?1 AND name = ?2)",
                           VALUES(mesh, name), err);
}

static mc_status transact(sqlite3 *db, mc_kept_record *record, mc_error *err) {
    MC_TRY(mc_database_run(db, "BEGIN", mc_nil(), err));
    if (record->frames.count)
        MC_TRY(insert(db, record, err));
    else
        MC_TRY(mc_database_run(db, "DELETE FROM kept WHERE mesh = ? AND name = ?",
                               VALUES(mc_str(record->mesh), mc_str(record->name)), err));
    return mc_database_run(db, "COMMIT", mc_nil(), err);
}

mc_status mc_kept_table_write(sqlite3 *db, mc_kept_record *record, mc_error *err) {
    mc_status status = transact(db, record, err);
    mc_error already_rolled_back;
    if (status)
        mc_database_run(db, "ROLLBACK", mc_nil(), &already_rolled_back);
    return status;
}

/* ---- Reading ---- */

static mc_status read_chunks(sqlite3 *db, int64_t number, uint32_t position, mc_bytes frame,
                             mc_error *err) {
    sqlite3_stmt *rows;
    size_t filled = 0;
    mc_status status = mc_database_prepare(
        db, "SELECT data FROM chunks WHERE number = ? AND position = ? ORDER BY start",
        VALUES(mc_int(number), mc_int(position)), &rows, err);
    while (mc_database_next_row(rows, &status, err)) {
        const void *data = sqlite3_column_blob(rows, 0);
        size_t size = (size_t)sqlite3_column_bytes(rows, 0);
        if (!data || size > frame.size - filled)
            break;
        memcpy(frame.data + filled, data, size);
        filled += size;
    }
    sqlite3_finalize(rows);
    if (status == MC_OK && filled != frame.size)
        return mc_database_fail_damaged("some of that request's bytes are missing", err);
    return status;
}

static mc_status read_frame(sqlite3 *db, sqlite3_stmt *row, mc_kept_record *record, uLong *crc,
                            mc_error *err) {
    int64_t size = sqlite3_column_int64(row, 0), same_as = sqlite3_column_int64(row, 1);
    int64_t file_bytes = sqlite3_column_int64(row, 2);
    uint32_t position = record->frames.count;
    mc_bytes frame;
    if (size < 0 || size > file_bytes || same_as < 0 || same_as > position)
        return mc_database_fail_damaged("a frame of that request is impossible", err);
    if (same_as < position)
        frame = mc_bytes_ref(mc_msg_frames(&record->frames)[same_as]);
    else if (!mc_bytes_alloc((size_t)size, &frame))
        return mc_fail_memory(err);
    MC_TRY(mc_msg_add(&record->frames, frame, err));
    if (same_as == position)
        MC_TRY(read_chunks(db, record->number, position, frame, err));
    *crc = crc_with_frame(*crc, frame, position, (uint32_t)same_as);
    return MC_OK;
}

static mc_status read_frames(sqlite3 *db, mc_kept_record *record, int64_t stored_crc,
                             mc_error *err) {
    sqlite3_stmt *rows;
    uLong crc = crc_of_key(record);
    mc_status status = mc_database_prepare(db,
                                           "SELECT size, same_as, page_count * page_size"
                                           " FROM pragma_page_count, pragma_page_size, frames"
                                           " WHERE number = ? ORDER BY position",
                                           VALUES(mc_int(record->number)), &rows, err);
    while (mc_database_next_row(rows, &status, err))
        status = read_frame(db, rows, record, &crc, err);
    sqlite3_finalize(rows);
    if (status == MC_OK && (!record->frames.count || (int64_t)crc != stored_crc))
        return mc_database_fail_damaged("that request fails its checksum", err);
    return status;
}

static char *copy_column(sqlite3_stmt *row, int column) {
    const char *text = (const char *)sqlite3_column_text(row, column);
    return strdup(text ? text : "");
}

static mc_status restore_row(sqlite3 *db, sqlite3_stmt *row, mc_core *core, mc_kept_record *record,
                             mc_error *err) {
    *record = (mc_kept_record){.number = sqlite3_column_int64(row, 0),
                               .mesh = copy_column(row, 1),
                               .name = copy_column(row, 2)};
    if (!record->mesh || !record->name)
        return mc_fail_memory(err);
    if (read_frames(db, record, sqlite3_column_int64(row, 3), err) == MC_OK &&
        mc_core_restore(core, record, err) == MC_OK)
        return MC_OK;
    mc_error_prefix(err, "the kept request '%.60s' of mesh %.40s", record->name, record->mesh);
    return err->code;
}

mc_status mc_kept_table_restore(sqlite3 *db, mc_core *core, mc_error *err) {
    sqlite3_stmt *rows;
    mc_status status = mc_database_prepare(
        db, "SELECT number, mesh, name, crc FROM kept ORDER BY number", mc_nil(), &rows, err);
    while (mc_database_next_row(rows, &status, err)) {
        mc_kept_record record;
        status = restore_row(db, rows, core, &record, err);
        mc_kept_record_clear(&record);
    }
    sqlite3_finalize(rows);
    return status;
}
