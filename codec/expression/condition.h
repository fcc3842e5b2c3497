/* A condition is an expression over the plain values of a message's `meta`, for a pipeline's
 * `filter` and `when`. Its numbers are 64-bit, and it may compare text. It reads no tensor but a
 * 0-d one, so it is cheap enough for the routing thread. */
#ifndef MC_CODEC_EXPRESSION_CONDITION_H
#define MC_CODEC_EXPRESSION_CONDITION_H

#include "codec/expression/expression.h"

/* As mc_expression_parse. It also refuses what has a meaning only for tensors. */
mc_status mc_condition_parse(mc_arena *arena, const char *text, mc_expression *out, mc_error *err);

/* A name that `meta` lacks is MC_NOT_FOUND, and a value of the wrong type MC_BAD_ARGUMENT, unless
 * `and`, `or` or `where` has no need of that operand. The error has the column. */
mc_status mc_condition_test(const mc_expression *condition, mc_value meta, bool *holds,
                            mc_error *err);

#endif
