/* The routing thread's wait. */
#ifndef MC_BROKER_IO_POLL_SOURCES_H
#define MC_BROKER_IO_POLL_SOURCES_H

#include <poll.h>
#include <stdbool.h>
#include <zmq.h>

/* As zmq_poll, with `descriptors` as room for `count` of them. False if no source is ready, which
 * it may also say before the time has passed.
 *
 * Asking a socket for its events costs two system calls. zmq_poll asks every socket again after the
 * wait, and this asks only those whose descriptors ended it. With zmq_poll, the benchmark's row
 * latency-process takes 6% longer. */
bool mc_poll_sources(zmq_pollitem_t *sources, struct pollfd *descriptors, size_t count,
                     int wait_ms);

#endif
