#include "broker/state/database.h"

#include "codec/files/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_NAME "kept.sqlite"

enum { APPLICATION_ID = 0x4d435354 /* "MCST" */, FORMAT_VERSION = 1 };

/* Enough to delete a request of 100 MiB. */
enum { JOURNAL_RESERVE_BYTES = 1 << 20 };

static const char schema[] =
    "BEGIN;"
    "CREATE TABLE kept (number INTEGER PRIMARY KEY, mesh TEXT NOT NULL, name TEXT NOT NULL,"
    "  crc INTEGER NOT NULL);"
    "CREATE TABLE frames (number INTEGER NOT NULL REFERENCES kept ON DELETE CASCADE,"
    "  position INTEGER NOT NULL, size INTEGER NOT NULL, same_as INTEGER NOT NULL,"
    "  PRIMARY KEY (number, position));"
    "CREATE TABLE chunks (number INTEGER NOT NULL REFERENCES kept ON DELETE CASCADE,"
    "  position INTEGER NOT NULL, start INTEGER NOT NULL, data BLOB NOT NULL,"
    "  PRIMARY KEY (number, position, start));"
    "PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT";

/* A rollback journal, unlike a write-ahead log, writes a new tensor once. One that stays in place,
 * and no overwriting of what is deleted, leave `forget` working on a full disk. The lock that the
 * first transaction takes is then held. */
static const char settings[] =
    "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = PERSIST; PRAGMA synchronous = FULL;"
    "PRAGMA secure_delete = OFF; PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY;"
    "BEGIN EXCLUSIVE";

static mc_status fail(sqlite3 *db, mc_error *err) {
    int code = sqlite3_errcode(db), cause = sqlite3_system_errno(db);
    if (code == SQLITE_BUSY)
        return mc_fail(err, MC_UNAVAILABLE, "another broker is using it");
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
        return mc_database_fail_damaged(sqlite3_errmsg(db), err);
    if (cause && (code == SQLITE_IOERR || code == SQLITE_CANTOPEN))
        return mc_fail(err, MC_FAILED, "%s: %s", sqlite3_errmsg(db), strerror(cause));
    return mc_fail(err, MC_FAILED, "%s", sqlite3_errmsg(db));
}

mc_status mc_database_fail_damaged(const char *cause, mc_error *err) {
    return mc_fail(err, MC_FAILED,
                   FILE_NAME " is damaged: %.200s; put back a copy, or move it away to start with "
                             "nothing kept",
                   cause);
}

/* ---- Statements ---- */

static int bind(sqlite3_stmt *statement, int at, mc_value value) {
    if (value.kind == MC_INT)
        return sqlite3_bind_int64(statement, at, value.integer);
    if (value.kind == MC_STR)
        return sqlite3_bind_text(statement, at, value.bytes, (int)value.size, SQLITE_STATIC);
    assert(value.kind == MC_BIN);
    return sqlite3_bind_blob(statement, at, value.bytes, (int)value.size, SQLITE_STATIC);
}

mc_status mc_database_prepare(sqlite3 *db, const char *sql, mc_value values, sqlite3_stmt **out,
                              mc_error *err) {
    int code = sqlite3_prepare_v2(db, sql, -1, out, NULL);
    for (uint32_t i = 0; code == SQLITE_OK && i < values.size; i++)
        code = bind(*out, (int)i + 1, values.items[i]);
    return code == SQLITE_OK ? MC_OK : fail(db, err);
}

bool mc_database_next_row(sqlite3_stmt *rows, mc_status *status, mc_error *err) {
    if (*status)
        return false;
    int code = sqlite3_step(rows);
    if (code != SQLITE_ROW && code != SQLITE_DONE)
        *status = fail(sqlite3_db_handle(rows), err);
    return code == SQLITE_ROW;
}

mc_status mc_database_run(sqlite3 *db, const char *sql, mc_value values, mc_error *err) {
    sqlite3_stmt *statement;
    mc_status status = mc_database_prepare(db, sql, values, &statement, err);
    mc_database_next_row(statement, &status, err);
    sqlite3_finalize(statement);
    return status;
}

/* ---- Opening ---- */

static mc_status open_and_run(const char *path, const char *script, sqlite3 **db, mc_error *err) {
    bool ok = sqlite3_open_v2(path, db, SQLITE_OPEN_READWRITE, NULL) == SQLITE_OK &&
              sqlite3_exec(*db, script, NULL, NULL, NULL) == SQLITE_OK;
    return ok ? MC_OK : fail(*db, err);
}

/* SQLite syncs the file and its folder, but not the folders above, which may be new too. */
static mc_status sync_file_system(const char *folder, mc_error *err) {
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    mc_status status = fd < 0 || syncfs(fd) ? mc_fail(err, MC_FAILED, "cannot sync: %m") : MC_OK;
    if (fd >= 0)
        close(fd);
    return status;
}

/* The file gets its name only once it is whole, so an empty one is known to be damaged. A journal
 * without its database belongs to one that was moved away. */
static mc_status create(const char *folder, const char *path, mc_error *err) {
    char draft[PATH_MAX + 16], journal[PATH_MAX + 16], script[sizeof schema + 32];
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    snprintf(journal, sizeof journal, "%s-journal", path);
    snprintf(script, sizeof script, schema, APPLICATION_ID, FORMAT_VERSION);
    int fd = mkostemp(draft, O_CLOEXEC); /* with mode 0600, which the journal inherits */
    if (fd < 0)
        return mc_fail(err, MC_FAILED, "cannot make a file there: %m");
    close(fd);
    unlink(journal);
    sqlite3 *db;
    mc_status status = open_and_run(draft, script, &db, err);
    sqlite3_close(db);
    if (status == MC_OK && link(draft, path) && errno != EEXIST)
        status = mc_fail(err, MC_FAILED, "cannot make " FILE_NAME ": %m");
    unlink(draft);
    return status ? status : sync_file_system(folder, err);
}

/* Workers run what the file holds, so whoever could replace it could send any request. */
static mc_status check_owner(const char *path, const char *what, mode_t forbidden, mc_error *err) {
    struct stat info;
    if (stat(path, &info))
        return mc_fail(err, MC_FAILED, "cannot reach %s: %m", what);
    if (info.st_uid != geteuid() && info.st_uid != 0)
        return mc_fail(err, MC_DENIED, "%s belongs to another user", what);
    if (info.st_mode & forbidden)
        return mc_fail(err, MC_DENIED, "%s is open to other users; run chmod go-rwx on it", what);
    return MC_OK;
}

static mc_status check_contents(sqlite3 *db, mc_error *err) {
    sqlite3_stmt *row;
    mc_status status = mc_database_prepare(
        db, "SELECT * FROM pragma_application_id, pragma_user_version, pragma_quick_check(1)",
        mc_nil(), &row, err);
    if (mc_database_next_row(row, &status, err)) {
        const char *verdict = (const char *)sqlite3_column_text(row, 2);
        if (sqlite3_column_int(row, 0) != APPLICATION_ID)
            status = mc_database_fail_damaged("it is empty, or another program's", err);
        else if (sqlite3_column_int(row, 1) != FORMAT_VERSION)
            status = mc_fail(err, MC_UNSUPPORTED,
                             FILE_NAME " has format version %d, and this meshcast reads version %d",
                             sqlite3_column_int(row, 1), FORMAT_VERSION);
        else if (!verdict || strcmp(verdict, "ok") != 0)
            status = mc_database_fail_damaged(verdict ? verdict : "it cannot be checked", err);
    }
    sqlite3_finalize(row);
    return status;
}

/* On a disk that is full already the broker must still start, so this may fail. */
static void reserve_journal(sqlite3 *db) {
    const char *path = sqlite3_filename_journal(sqlite3_db_filename(db, "main"));
    int fd = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd < 0)
        return;
    posix_fallocate(fd, 0, JOURNAL_RESERVE_BYTES);
    close(fd);
}

mc_status mc_database_open(const char *folder, sqlite3 **out, mc_error *err) {
    char path[PATH_MAX];
    *out = NULL;
    MC_TRY(mc_path_join(folder, FILE_NAME, path, err));
    bool is_new = access(folder, F_OK) != 0;
    MC_TRY(mc_path_make_folders(path, err));
    if (is_new && chmod(folder, S_IRWXU))
        return mc_fail(err, MC_FAILED, "cannot make the folder private: %m");
    MC_TRY(check_owner(folder, "the folder", S_IWGRP | S_IWOTH, err));
    if (access(path, F_OK) != 0)
        MC_TRY(create(folder, path, err));
    MC_TRY(check_owner(path, FILE_NAME, S_IRWXG | S_IRWXO, err));
    MC_TRY(open_and_run(path, settings, out, err));
    MC_TRY(check_contents(*out, err));
    MC_TRY(mc_database_run(*out, "COMMIT", mc_nil(), err));
    reserve_journal(*out);
    return MC_OK;
}
