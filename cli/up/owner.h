/* `up --owner`: a broker that ends with the process that it serves. */
#ifndef MC_CLI_OWNER_H
#define MC_CLI_OWNER_H

#include "meshcast/error.h"

#include <sys/types.h>

/* When `owner` ends, this process gets SIGTERM and SIGINT, which must be blocked by now. If that
 * has not ended it some seconds later, it exits. Call it once. */
mc_status mc_owner_watch(pid_t owner, mc_error *err);

#endif
