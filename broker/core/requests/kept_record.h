/* A kept request as `state_dir` holds it. This is a stored format: see broker/state/kept_table.h.
 *
 * The first frame is a msgpack map: `actor`, `op`, `mode`, `chosen` and `timed` as in a call; the
 * `slice`; the mesh's `shape`, as a slice too; the `bytes` that it counts against the limits; and
 * `frames`, how many the call of each cast rank has. The frames of those calls follow, exactly as
 * docs/workers.md has them. */
#ifndef MC_BROKER_CORE_REQUESTS_KEPT_RECORD_H
#define MC_BROKER_CORE_REQUESTS_KEPT_RECORD_H

#include "broker/core/requests/replay_log.h"

/* Sets the record's number and frames. mc_core_restore is its inverse. */
mc_status mc_kept_record_fill(mc_replay_entry *entry, mc_kept_record *record, mc_error *err);

#endif
