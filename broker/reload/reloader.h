/* Leads a reload, on the routing thread: core/reload/reload.h has its stages. What the core cannot
 * do is done here: reading the file, the pipelines' sockets, and the lists of keys. */
#ifndef MC_BROKER_RELOAD_RELOADER_H
#define MC_BROKER_RELOAD_RELOADER_H

#include "broker/core/core.h"
#include "broker/reload/options.h"
#include "broker/reload/pipeline_changes.h"

struct mc_event_loop;

typedef enum {
    MC_RELOAD_IDLE,
    MC_RELOAD_STARTING_WORKERS,
    MC_RELOAD_DRAINING_PIPELINES /* only the broker's stop can end it now */
} mc_reload_stage;

typedef struct {
    mc_reload_options options;
    mc_config_reader_job reader;
    bool has_read; /* the reader has ended, and its config has not been looked at */
    mc_reload_stage stage;
    mc_pipeline_changes pipelines;
    const mc_config *next; /* unless it is idle; the core holds it */
} mc_reloader;

/* The first comes before the sockets are bound, and the second after the core is made. */
void mc_reloader_init(mc_reloader *reloader, const mc_reload_options *options,
                      const mc_config *config);
void mc_reloader_attach(const mc_reloader *reloader, mc_core *core);

/* Waits for a read in progress. Call it before the pipelines go. */
void mc_reloader_clear(mc_reloader *reloader);

/* The one descriptor to poll, or -1; call the second when it is readable. */
int mc_reloader_fd(const mc_reloader *reloader);
void mc_reloader_readable(mc_reloader *reloader, mc_core *core);

/* Does what can be done now, and gives the time by which to call again. The core must have no
 * actions before, and needs a tick after. */
int64_t mc_reloader_advance(struct mc_event_loop *loop);

/* The broker is stopping: ends the reload under way. */
void mc_reloader_stop(struct mc_event_loop *loop);

static inline bool mc_reloader_is_busy(const mc_reloader *reloader) {
    return reloader->reader.is_running || reloader->stage != MC_RELOAD_IDLE;
}

#endif
