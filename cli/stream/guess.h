/* The keys of a `from` that reads some messages. A guess is only given once a real reader, made
 * from that very text, has read them. */
#ifndef MC_CLI_STREAM_GUESS_H
#define MC_CLI_STREAM_GUESS_H

#include "broker/pipeline/formats/format.h"

/* All of it lives in the arena. */
typedef struct {
    const char *keys; /* as YAML: `format: karabo, pick: "image.data"` */
    const char *note; /* what the user must still check, or NULL */
    mc_value choices; /* as in mc_format_guess_result */
    size_t shown;     /* the first message that has an `x`, or else 0 */
    mc_value x, meta; /* of that message; `x` is text, such as "uint16[4, 4]" */
    int64_t vlen;     /* the values in each of the items that offsets count, or 0 */
} mc_stream_guess;

mc_status mc_stream_guess_keys(mc_arena *arena, mc_msg *messages, size_t count,
                               mc_stream_guess *out, mc_error *err);

/* `keys`, and then `, KEY: "VALUE"` unless the value is nil. */
const char *mc_yaml_with_key(mc_arena *arena, const char *keys, const char *key, mc_value value);

#endif
