/* A worker's `hello`: which rank it asks for, and what it says of itself. */
#ifndef MC_BROKER_CORE_WORKERS_HELLO_H
#define MC_BROKER_CORE_WORKERS_HELLO_H

#include "broker/core/core.h"
#include "codec/protocol/worker_link.h"

struct mc_worker;

typedef struct {
    mc_bytes address;
    mc_bytes pulse;   /* the address of a second socket that echoes, or empty */
    mc_bytes control; /* the address of its control connection, or empty; watchdog.c sets it */
    uint8_t instance[MC_INSTANCE_BYTES];
    bool has_instance;
    bool encrypted; /* its connection uses CURVE */
    struct mc_op_list *ops;
    char device[32], kernels[96];
    int64_t pid, credits;
    bool names_credits; /* it did not leave them to the default */
    bool batches, heartbeats, repeats, times, batch_calls; /* its capabilities */
} mc_worker_hello;

/* Gives the peer its rank and welcomes it, or says why not. */
mc_status mc_hello_accept(mc_core *core, mc_bytes address, mc_value hello, mc_error *err);

/* Whether the record comes from the process that sent this hello. */
bool mc_hello_same_instance(const mc_worker_hello *hello, mc_value record);

/* Drops its addresses and its ops. */
void mc_hello_clear(struct mc_worker *worker);

#endif
