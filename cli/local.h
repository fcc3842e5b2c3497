/* Configs and brokers of this process, for `up`, `check` and `--local`. */
#ifndef MC_CLI_LOCAL_H
#define MC_CLI_LOCAL_H

#include "broker/broker.h"
#include "clients/c/connection.h"

/* What later loads give a config that has no `listen`, and a mesh that has no `command`. Either may
 * be NULL. */
void mc_local_set_defaults(const char *listen, const char *command);

/* Those of mc_local_load, with these defaults. */
mc_config_checks mc_local_checks(void);

#define MC_NO_CONFIG_FILE "this broker was started without a config file, so it has none to read"

/* Loads a config, checking its plugins, its steps against the op tables, and its devices against
 * this host's. It may fork, so call it before any thread starts; the same holds for the next. */
mc_status mc_local_load(const char *path, mc_config **out, mc_error *err);

/* One mesh, `main`, of shape gpu=N. With 0 workers: one for each GPU, else up to 4 on the CPU. */
mc_status mc_local_default(int32_t workers, mc_config **out, mc_error *err);

/* That mesh at `endpoint`, for the length of one command, so its workers' starts are not logged. */
mc_status mc_local_temporary(int32_t workers, const char *endpoint, mc_config **out, mc_error *err);

/* Replaces the config's `listen`. */
mc_status mc_local_listen(mc_config *config, const char *endpoint, mc_error *err);

/* mc_broker_start, with this program as the workers. The first cannot reload. */
mc_status mc_local_start(const mc_config *config, mc_broker **out, mc_error *err);
mc_status mc_local_start_reloadable(const mc_config *config, const mc_reload_options *reload,
                                    mc_broker **out, mc_error *err);

/* How to reach a temporary mesh. It has no keys, whatever the flags and the environment say. */
mc_connect_options mc_local_connect_options(const mc_broker *broker);

#endif
