/* The kept requests in the database of `state_dir`. Every call blocks.
 *
 * Format version 1, which is the database's user_version:
 *   kept    a row for each request: its number, mesh and name, and a CRC-32 of all that it holds;
 *   frames  for each of its frames, in order, the size and the position of the first frame that has
 *           the same bytes, so that a tensor which went to many ranks is stored once;
 *   chunks  the bytes of those first frames, in pieces, since SQLite limits a value to 1 GB.
 * broker/core/requests/kept_record.h says what the frames are. */
#ifndef MC_BROKER_STATE_KEPT_TABLE_H
#define MC_BROKER_STATE_KEPT_TABLE_H

#include "broker/core/core.h"
#include "broker/state/database.h"

/* Gives the core each stored request, oldest first. */
mc_status mc_kept_table_restore(sqlite3 *db, mc_core *core, mc_error *err);

/* When it returns, the change is on the disk, or nothing has changed. */
mc_status mc_kept_table_write(sqlite3 *db, mc_kept_record *record, mc_error *err);

#endif
