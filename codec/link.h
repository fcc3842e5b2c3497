/* What the two ends of the worker link share. docs/workers.md describes its records. */
#ifndef MC_CODEC_LINK_H
#define MC_CODEC_LINK_H

#include "codec/message.h"

/* A worker that offers heartbeats sends one this often. */
#define MC_HEARTBEAT_MS 1000

/* Who a worker is, and where its broker listens. */
typedef struct {
    const char *endpoint;
    const char *mesh; /* NULL: the broker's first */
    int32_t rank;
    const char *device; /* "auto", "cpu" or "cuda:N" */
    int stop_fd;        /* the worker ends once this is readable; -1 for none */
} mc_worker_options;

#endif
