/* A running broker: the core, its sockets and the workers that it launches, in one zactor. */
#ifndef MC_BROKER_BROKER_H
#define MC_BROKER_BROKER_H

#include "broker/config/config.h"
#include "broker/launch/launcher.h"
#include "broker/reload/options.h"

typedef struct mc_broker mc_broker;

/* Binds the endpoints and launches the workers, without waiting for them. `config` must outlive
 * the broker. Leaves signals alone; the caller has called zsys_handler_set(NULL).
 * MC_UNAVAILABLE means that libzmq found an endpoint in use. */
mc_status mc_broker_start(const mc_config *config, const mc_launcher_options *launcher,
                          const mc_reload_options *reload, mc_broker **out, mc_error *err);

/* The first `listen` endpoint, and `workers_listen` or NULL, with their ports resolved. */
const char *mc_broker_endpoint(const mc_broker *broker);
const char *mc_broker_workers_endpoint(const mc_broker *broker);

/* Blocks until every worker is up. Fails with the cause if a launched worker cannot start, and
 * with MC_CANCELLED as soon as `interrupt_fd` (or -1) is readable. */
mc_status mc_broker_wait_ready(mc_broker *broker, int interrupt_fd, mc_error *err);

/* Blocks until `interrupt_fd` is readable. */
void mc_broker_wait(mc_broker *broker, int interrupt_fd);

/* Refuses new requests, and blocks until the admitted ones have their replies. Once `interrupt_fd`
 * (or -1) is readable, it ends those that remain with `cancelled`. */
void mc_broker_drain(mc_broker *broker, int interrupt_fd);

/* Cancels what is pending, stops the workers that it launched, and waits for them. */
void mc_broker_destroy(mc_broker **broker);

#endif
