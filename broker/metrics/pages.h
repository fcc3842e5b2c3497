/* The HTTP server's pages, each made from a result of `broker.status`. A page writes its body, and
 * gives true for HTTP status 200 or false for 503. docs/monitoring.md describes them. */
#ifndef MC_BROKER_METRICS_PAGES_H
#define MC_BROKER_METRICS_PAGES_H

#include "codec/value/value.h"

#include <stdio.h>

typedef bool mc_page(mc_value status, FILE *to);

/* Prometheus's text format, version 0.0.4. */
bool mc_page_metrics(mc_value status, FILE *to);

/* True if every worker is up and the broker is not draining. Otherwise a line for each reason. */
bool mc_page_health(mc_value status, FILE *to);

/* True unless a pipeline is stopped. Otherwise a line for each that is. */
bool mc_page_pipelines_health(mc_value status, FILE *to);

/* Always true: that there is a status shows that the routing thread runs. */
bool mc_page_live(mc_value status, FILE *to);

#endif
