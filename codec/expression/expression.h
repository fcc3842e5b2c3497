/* The syntax of expressions (docs/expressions.md), which is a subset of Python's. This part knows
 * nothing of tensors, so the broker can use it as well as the workers.
 *
 * A parsed expression is a list of terms in which each refers only to earlier ones, so one loop
 * evaluates it. Statements are already substituted, and a term that is written twice is listed
 * once. */
#ifndef MC_CODEC_EXPRESSION_EXPRESSION_H
#define MC_CODEC_EXPRESSION_EXPRESSION_H

#include "codec/value/value.h"

enum { MC_EXPRESSION_BYTES = 4096, MC_EXPRESSION_TERMS = 256, MC_EXPRESSION_DEPTH = 32 };

/* clang-format off */
typedef enum {
    MC_TERM_NUMBER, MC_TERM_IMAGINARY, MC_TERM_TEXT, MC_TERM_NAME, MC_TERM_META,

    MC_TERM_ADD, MC_TERM_SUBTRACT, MC_TERM_MULTIPLY, MC_TERM_DIVIDE, MC_TERM_FLOOR_DIVIDE,
    MC_TERM_REMAINDER, MC_TERM_POWER, MC_TERM_NEGATIVE,
    MC_TERM_EQUAL, MC_TERM_NOT_EQUAL, MC_TERM_LESS, MC_TERM_LESS_EQUAL, MC_TERM_GREATER,
    MC_TERM_GREATER_EQUAL,
    MC_TERM_BIT_AND, MC_TERM_BIT_OR, MC_TERM_BIT_XOR, MC_TERM_INVERT, MC_TERM_SHIFT_LEFT,
    MC_TERM_SHIFT_RIGHT, MC_TERM_AND, MC_TERM_OR, MC_TERM_NOT,

    MC_TERM_WHERE, MC_TERM_ABS, MC_TERM_MINIMUM, MC_TERM_MAXIMUM, MC_TERM_CLIP, MC_TERM_SQRT,
    MC_TERM_RSQRT, MC_TERM_EXP, MC_TERM_LOG, MC_TERM_LOG10, MC_TERM_SIN, MC_TERM_COS, MC_TERM_TANH,
    MC_TERM_ATAN2, MC_TERM_SIGMOID, MC_TERM_FLOOR, MC_TERM_CEIL, MC_TERM_ROUND, MC_TERM_ISNAN,
    MC_TERM_ISFINITE, MC_TERM_REAL, MC_TERM_IMAG, MC_TERM_CONJ, MC_TERM_ANGLE, MC_TERM_COMPLEX,
    MC_TERM_CONVERT,

    MC_TERM_SUM, MC_TERM_MEAN, MC_TERM_MAX, MC_TERM_MIN, MC_TERM_ARGMAX, MC_TERM_ARGMIN,
    MC_TERM_ANY, MC_TERM_ALL,
    MC_TERM_KINDS
} mc_term_kind;
/* clang-format on */

typedef enum { MC_FORM_VALUE, MC_FORM_OPERATOR, MC_FORM_FUNCTION, MC_FORM_REDUCTION } mc_term_form;

typedef struct {
    const char *spelling; /* NULL for a value, and for a conversion, which a dtype names */
    mc_term_form form;
    int32_t arity;
} mc_term_traits;

extern const mc_term_traits mc_terms[MC_TERM_KINDS];

typedef struct {
    mc_term_kind kind;
    int32_t at;      /* where it is first written, in bytes from the start */
    int32_t args[3]; /* earlier terms */
    /* A number, which is a boolean or is not negative; text; or a name, without any "meta.". */
    mc_value value;
    mc_dtype dtype; /* of a conversion */

    /* Of a reduction. */
    bool keepdims;
    int8_t axis_count; /* -1 for all axes */
    int8_t axes[MC_TENSOR_DIMS];
} mc_term;

typedef struct {
    const char *text;
    const mc_term *terms;
    int32_t count;
    int32_t result; /* the term that the last statement gives */
} mc_expression;

/* `out` and a copy of the text lie in the arena. A fault is MC_BAD_ARGUMENT, with its column. */
mc_status mc_expression_parse(mc_arena *arena, const char *text, mc_expression *out, mc_error *err);

/* The same for a condition, in which text may stand between quotes. */
mc_status mc_expression_parse_with_text(mc_arena *arena, const char *text, mc_expression *out,
                                        mc_error *err);

/* Puts the place of byte `at` before the error's text, as in "column 7: ". Returns its code. */
mc_status mc_expression_locate(const char *text, int32_t at, mc_error *err);

#endif
