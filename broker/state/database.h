/* Opens the database in `state_dir`, and runs its statements. */
#ifndef MC_BROKER_STATE_DATABASE_H
#define MC_BROKER_STATE_DATABASE_H

#include "codec/value/value.h"

#include <sqlite3.h>

/* Makes the folder and the file if there are none, checks them, and locks out other brokers. Close
 * `*out` with sqlite3_close after a failure too. */
mc_status mc_database_open(const char *folder, sqlite3 **out, mc_error *err);

mc_status mc_database_fail_damaged(const char *cause, mc_error *err);

/* Binds `values`, a list of integers, strings and bytes that must outlive the statement. Finalize
 * `*out` after a failure too. */
mc_status mc_database_prepare(sqlite3 *db, const char *sql, mc_value values, sqlite3_stmt **out,
                              mc_error *err);

/* False after the last row, or a failure, which sets `status`. */
bool mc_database_next_row(sqlite3_stmt *rows, mc_status *status, mc_error *err);

/* One statement, whose rows are ignored. */
mc_status mc_database_run(sqlite3 *db, const char *sql, mc_value values, mc_error *err);

#endif
