/* Which values of the Host header the status page answers.
 *
 * Any web site can make its own name point at 127.0.0.1, and then read from this server through a
 * visitor's browser. The browser still sends that site's name, which is how it is refused. */
#ifndef MC_BROKER_METRICS_PAGE_HOSTS_H
#define MC_BROKER_METRICS_PAGE_HOSTS_H

#include "broker/config/config.h"

/* `header` may be NULL, and may have a port. */
bool mc_is_own_host(const mc_status_page_config *page, const char *header);

#endif
