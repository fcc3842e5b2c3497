/* What the two ends of the worker link share. docs/workers.md describes its records. */
#ifndef MC_CODEC_PROTOCOL_WORKER_LINK_H
#define MC_CODEC_PROTOCOL_WORKER_LINK_H

#include "codec/msgpack/message.h"

/* A worker that offers heartbeats sends one this often. */
#define MC_HEARTBEAT_MS 1000

/* The least that all workers together are assumed to send in a beat. One that has announced a large
 * message, and has no control connection, may be silent for as long as all announced ones then
 * take. */
#define MC_BYTES_PER_HEARTBEAT (8 << 20)

/* A worker process names itself by this many random bytes, so that the broker knows it again. */
#define MC_INSTANCE_BYTES 16

/* {code, message}, in the caller's two pairs. It borrows the message. */
mc_value mc_error_to_value(mc_pair *pairs, mc_status code, const char *message);

/* Reads such a map. Whatever it holds, the result is an error. */
mc_status mc_error_from_value(mc_value error, mc_error *out);

/* An error may also have a `detail`: several lines, such as a traceback, of at most this size. */
#define MC_ERROR_DETAIL_BYTES (16 << 10)

/* {code, message, detail}, in the caller's three pairs. A NULL detail is left out. */
mc_value mc_error_with_detail(mc_pair *pairs, mc_status code, const char *message,
                              const char *detail);

/* The detail of such a map, borrowed and as it came; or NULL. */
const char *mc_error_detail_of(mc_value error);

/* A copy that is fit to send and to print: it has no control characters but line feeds and tabs,
 * and a text that is too long loses its middle. NULL for NULL or "", and without memory. */
char *mc_error_detail_copy(mc_arena *arena, const char *text);

#endif
