/* Values from CBOR (RFC 8949). */
#ifndef MC_CODEC_VALUE_CBOR_H
#define MC_CODEC_VALUE_CBOR_H

#include "codec/value/value.h"

/* May replace a value that has the tag. Inner tags come first. Any bytes lie in `frame`. */
typedef mc_status mc_cbor_tag_reader(mc_arena *arena, mc_bytes frame, uint64_t tag, mc_value *value,
                                     mc_error *err);

/* The frame must be exactly one value. Byte strings are views of it, and the rest is in `arena`.
 * Fails with MC_BAD_REQUEST on what is malformed, a string in pieces or an integer below INT64_MIN,
 * and with MC_TOO_LARGE past 2^20 values or 24 levels. */
mc_status mc_cbor_decode(mc_arena *arena, mc_bytes frame, mc_cbor_tag_reader *read_tag,
                         mc_value *out, mc_error *err);

#endif
