/* What the HTTP server answers at each path. docs/monitoring.md lists them. */
#ifndef MC_BROKER_METRICS_ROUTES_H
#define MC_BROKER_METRICS_ROUTES_H

#include "broker/config/config.h"
#include "broker/metrics/broker_link.h"
#include "broker/metrics/page/history.h"

/* Only the server's thread uses it while that runs. */
typedef struct {
    const mc_status_page_config *page;
    mc_broker_link link;
    mc_history *history; /* NULL if the page is off */
} mc_routes;

typedef struct {
    const char *method, *path, *host;
} mc_http_request;

typedef struct {
    unsigned code;
    const char *type;
    mc_short_text tensor; /* of a preview, its dtype and shape; else empty */
    FILE *body;
} mc_http_response;

/* Writes to the response's body, and sets the rest. */
void mc_routes_answer(mc_routes *routes, const mc_http_request *request,
                      mc_http_response *response);

#endif
