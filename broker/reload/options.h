/* What a broker's owner tells it about reloads. */
#ifndef MC_BROKER_RELOAD_OPTIONS_H
#define MC_BROKER_RELOAD_OPTIONS_H

#include "broker/reload/config_reader.h"

typedef struct {
    const char *path;       /* of the config; NULL if it cannot be read again, */
    const char *why_not;    /* and then this answers every reload */
    mc_config_loader *load; /* runs on a thread of its own, so it must not fork without exec */
    const int *signal_fd;   /* NULL, or a signalfd whose every signal asks for a reload */
    void (*on_state)(bool is_reloading); /* or NULL. It runs in the owner's calls that wait */
} mc_reload_options;

#endif
