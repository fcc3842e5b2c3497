/* Loading a config in a broker that already runs. */
#ifndef MC_CLI_UP_REREAD_H
#define MC_CLI_UP_REREAD_H

#include "broker/config/config.h"

/* As mc_local_load, for a process that has threads. It may take as long as plugins take to load. */
mc_status mc_reread_config(const char *path, mc_config **out, mc_error *err);

#endif
