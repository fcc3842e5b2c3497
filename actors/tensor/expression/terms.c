/* What each term means: NumPy's rules for its dtypes, and the instructions that compute it. */
#include "actors/tensor/expression/graph.h"

#include <stdlib.h>

static mc_node *integer(mc_graph *graph, int64_t value) {
    return mc_graph_plain(graph, (mc_number){.dtype = MC_INT64, .bits = (uint64_t)value});
}

static mc_number truth(bool value) {
    return (mc_number){.dtype = MC_BOOL, .bits = value};
}

static bool is_complex(const mc_node *x) {
    return mc_node_dtype(x) == MC_COMPLEX64;
}

static bool is_integer(const mc_node *x) {
    return mc_is_integer(mc_node_dtype(x));
}

/* The value of a plain number that is real; otherwise NaN. */
static double plain_value(const mc_node *x) {
    return x->is_plain && !is_complex(x) ? mc_load_real(&x->bits, mc_node_dtype(x)) : NAN;
}

/* In the helpers below, `b` is NULL for an op of one argument. */

static bool are_plain(const mc_node *a, const mc_node *b) {
    return a->is_plain && (!b || b->is_plain);
}

static mc_node *promoted(mc_graph *graph, mc_pass_op op, mc_node *a, mc_node *b) {
    return mc_graph_apply(graph, op, mc_graph_promote(a, b ? b : a), a, b);
}

static mc_node *in_floats(mc_graph *graph, mc_pass_op op, mc_node *a, mc_node *b) {
    mc_dtype dtype = mc_graph_promote(a, b ? b : a);
    if (is_integer(a) && (!b || is_integer(b)))
        dtype = are_plain(a, b) ? MC_FLOAT64 : MC_FLOAT32;
    return mc_graph_apply(graph, op, dtype, a, b);
}

/* ---- Arithmetic ---- */

/* As in NumPy, two booleans add as `or` and multiply as `and`, and are otherwise int8. */
static mc_node *arithmetic(mc_graph *graph, mc_pass_op op, mc_node *a, mc_node *b) {
    if (mc_graph_promote(a, b ? b : a) != MC_BOOL)
        return promoted(graph, op, a, b);
    if (are_plain(a, b))
        return mc_graph_apply(graph, op, MC_INT64, a, b);
    if (op == MC_PASS_ADD || op == MC_PASS_MULTIPLY)
        return promoted(graph, op == MC_PASS_ADD ? MC_PASS_OR : MC_PASS_AND, a, b);
    if (op == MC_PASS_SUBTRACT || op == MC_PASS_NEGATIVE)
        return mc_graph_fail(graph, "'-' does not take booleans; use %s, or convert them first",
                             b ? "'^'" : "'~'");
    return mc_graph_apply(graph, op, MC_INT8, a, b);
}

/* The usual exponents need no call of pow. */
static mc_node *power(mc_graph *graph, mc_node *base, mc_node *exponent) {
    mc_dtype dtype = mc_graph_promote(base, exponent);
    double value = plain_value(exponent);
    if (base->is_plain && value < 0)
        return in_floats(graph, MC_PASS_POWER, base, exponent);
    if (mc_is_integer(dtype) && value < 0)
        return mc_graph_fail(graph, "an integer has no negative power; convert it first, as in "
                                    "float32(x)");
    if (base->is_plain || !(value == -1 || value == 0.5 || value == 2 || value == 3 || value == 4))
        return arithmetic(graph, MC_PASS_POWER, base, exponent);
    base = mc_graph_convert(graph, base, dtype);
    if (value == -1)
        return promoted(graph, MC_PASS_DIVIDE, integer(graph, 1), base);
    if (value == 0.5)
        return promoted(graph, MC_PASS_SQRT, base, NULL);
    mc_node *square = promoted(graph, MC_PASS_MULTIPLY, base, base);
    return value == 2 ? square
                      : promoted(graph, MC_PASS_MULTIPLY, square, value == 3 ? base : square);
}

static mc_node *bitwise(mc_graph *graph, mc_pass_op op, mc_node *a, mc_node *b) {
    if (!mc_is_integer(mc_graph_promote(a, b)))
        return mc_graph_fail(graph, "no integer dtype holds both %s and %s; convert one of them",
                             mc_dtype_name(mc_node_dtype(a)), mc_dtype_name(mc_node_dtype(b)));
    bool shifts = op == MC_PASS_SHIFT_LEFT || op == MC_PASS_SHIFT_RIGHT;
    return shifts ? arithmetic(graph, op, a, b) : promoted(graph, op, a, b);
}

static mc_node *invert(mc_graph *graph, mc_node *x) {
    mc_dtype dtype = mc_node_dtype(x);
    mc_node *ones = dtype == MC_BOOL ? mc_graph_plain(graph, truth(true)) : integer(graph, -1);
    return promoted(graph, MC_PASS_XOR, x,
                    x->is_plain ? ones : mc_graph_convert(graph, ones, dtype));
}

/* ---- Comparisons ---- */

static bool holds(mc_pass_op comparison, bool a_is_less) {
    return comparison == MC_PASS_NOT_EQUAL || (comparison != MC_PASS_EQUAL && a_is_less);
}

/* Integers compare by their values, even where no dtype holds both sides. */
static mc_node *compare(mc_graph *graph, mc_pass_op op, mc_node *a, mc_node *b) {
    mc_dtype dtype = mc_graph_promote(a, b);
    if (are_plain(a, b) || !is_integer(a) || !is_integer(b))
        return promoted(graph, op, a, b);
    int order = mc_graph_outside(a, dtype) - mc_graph_outside(b, dtype);
    if (order)
        return mc_graph_filled(graph, truth(holds(op, order < 0)), a->is_plain ? b : a);
    if (mc_is_integer(dtype))
        return promoted(graph, op, a, b);
    bool a_is_signed = mc_is_signed(mc_node_dtype(a)); /* and the other is a uint64 */
    mc_node *negative = promoted(graph, MC_PASS_LESS, a_is_signed ? a : b, integer(graph, 0));
    mc_node *otherwise = mc_graph_apply(graph, op, MC_UINT64, a, b);
    return mc_graph_where(graph, negative, mc_graph_plain(graph, truth(holds(op, a_is_signed))),
                          otherwise);
}

static mc_node *nonzero(mc_graph *graph, mc_node *x) {
    return x->is_plain ? promoted(graph, MC_PASS_NOT_EQUAL, x, integer(graph, 0))
                       : mc_graph_convert(graph, x, MC_BOOL);
}

static mc_node *logical(mc_graph *graph, mc_pass_op op, mc_node *a, mc_node *b) {
    a = nonzero(graph, a);
    return promoted(graph, op, a, nonzero(graph, b));
}

/* ---- Functions ---- */

static bool is_float64_tensor(const mc_node *x) {
    return !x->is_plain && mc_node_dtype(x) == MC_FLOAT64;
}

/* What x must become first, so that taking the bounds one by one is as if all three met at once. */
static mc_dtype dtype_for_clip(const mc_node *x, const mc_node *least, const mc_node *most) {
    if (is_float64_tensor(x) || is_float64_tensor(least) || is_float64_tensor(most))
        return MC_FLOAT64;
    if (!is_integer(x) || !is_integer(least) || !is_integer(most))
        return MC_FLOAT32;
    return least->is_plain ? mc_graph_promote(x, most) : mc_node_dtype(x);
}

/* A bound that an integer cannot pass is left out. */
static mc_node *clip(mc_graph *graph, mc_node *x, mc_node *least, mc_node *most) {
    bool is_typed_integer = !x->is_plain && is_integer(x) && mc_node_dtype(x) != MC_BOOL;
    bool skips_least = is_typed_integer && mc_graph_outside(least, mc_node_dtype(x)) < 0;
    bool skips_most = is_typed_integer && mc_graph_outside(most, mc_node_dtype(x)) > 0;
    if (!x->is_plain)
        x = mc_graph_convert(graph, x, dtype_for_clip(x, least, most));
    if (!skips_least)
        x = promoted(graph, MC_PASS_MAXIMUM, x, least);
    return skips_most ? x : promoted(graph, MC_PASS_MINIMUM, x, most);
}

static mc_node *reciprocal(mc_graph *graph, mc_node *x) {
    return promoted(graph, MC_PASS_DIVIDE, integer(graph, 1), x);
}

static mc_node *sigmoid(mc_graph *graph, mc_node *x) {
    mc_node *falling =
        promoted(graph, MC_PASS_EXP, in_floats(graph, MC_PASS_NEGATIVE, x, NULL), NULL);
    return reciprocal(graph, promoted(graph, MC_PASS_ADD, falling, integer(graph, 1)));
}

static mc_node *rounded(mc_graph *graph, mc_pass_op op, mc_node *x) {
    return is_integer(x) ? x : promoted(graph, op, x, NULL);
}

static mc_node *magnitude(mc_graph *graph, mc_node *x) {
    if (mc_node_dtype(x) == MC_BOOL)
        return x;
    return promoted(graph, is_complex(x) ? MC_PASS_MAGNITUDE : MC_PASS_ABS, x, NULL);
}

/* x - x is NaN for an infinity. */
static mc_node *is_finite(mc_graph *graph, mc_node *x) {
    mc_node *difference = is_integer(x) ? x : promoted(graph, MC_PASS_SUBTRACT, x, x);
    return promoted(graph, MC_PASS_EQUAL, difference, difference);
}

static mc_node *real_part(mc_graph *graph, mc_node *x) {
    return is_complex(x) ? promoted(graph, MC_PASS_REAL, x, NULL) : x;
}

static mc_node *imaginary_part(mc_graph *graph, mc_node *x) {
    if (is_complex(x))
        return promoted(graph, MC_PASS_IMAG, x, NULL);
    return x->is_plain ? integer(graph, 0)
                       : mc_graph_filled(graph, (mc_number){.dtype = mc_node_dtype(x)}, x);
}

static mc_node *make_complex(mc_graph *graph, mc_node *re, mc_node *im) {
    return mc_graph_apply(graph, MC_PASS_MAKE_COMPLEX, are_plain(re, im) ? MC_FLOAT64 : MC_FLOAT32,
                          re, im);
}

static mc_node *conjugate(mc_graph *graph, mc_node *x) {
    if (!is_complex(x))
        return x;
    mc_node *im = promoted(graph, MC_PASS_NEGATIVE, imaginary_part(graph, x), NULL);
    return make_complex(graph, real_part(graph, x), im);
}

static mc_node *angle(mc_graph *graph, mc_node *x) {
    mc_node *im = imaginary_part(graph, x);
    return in_floats(graph, MC_PASS_ATAN2, im, real_part(graph, x));
}

/* ---- Reductions ---- */

/* A plain number, in the dtype that NumPy gives it when it is alone. */
static mc_node *typed(mc_graph *graph, mc_node *x) {
    return mc_graph_convert(graph, x, mc_node_dtype(x));
}

static mc_node *sum(mc_graph *graph, mc_node *x, mc_dtype of_integers, int64_t *count) {
    const mc_number zero = truth(false);
    x = mc_graph_convert(graph, x, is_integer(x) ? of_integers : mc_node_dtype(x));
    return mc_graph_reduce(graph, MC_PASS_SUM, x, &zero, count);
}

static mc_node *mean(mc_graph *graph, mc_node *x) {
    int64_t count;
    mc_node *total = sum(graph, x, MC_FLOAT32, &count);
    return promoted(graph, MC_PASS_DIVIDE, total, integer(graph, count));
}

static mc_node *extreme(mc_graph *graph, mc_pass_reduction reduction, mc_node *x) {
    return mc_graph_reduce(graph, reduction, typed(graph, x), NULL, &(int64_t){0});
}

static mc_node *any_or_all(mc_graph *graph, bool is_all, mc_node *x) {
    const mc_number empty = truth(is_all);
    return mc_graph_reduce(graph, is_all ? MC_PASS_MIN : MC_PASS_MAX,
                           mc_graph_convert(graph, x, MC_BOOL), &empty, &(int64_t){0});
}

/* ---- Terms ---- */

/* NULL for nil. */
static mc_node *read_value(mc_graph *graph, mc_value value) {
    if (value.kind == MC_TENSOR)
        return mc_graph_load(graph, value.tensor);
    if (value.kind == MC_BOOLEAN)
        return mc_graph_plain(graph, truth(value.boolean));
    if (value.kind == MC_INT)
        return integer(graph, value.integer);
    if (value.kind == MC_BIG)
        return mc_graph_plain(graph, (mc_number){.dtype = MC_UINT64, .bits = value.big});
    if (value.kind == MC_REAL || value.kind == MC_SINGLE)
        return mc_graph_plain(graph, mc_number_real(value.real));
    if (value.kind == MC_NIL)
        return NULL;
    return mc_graph_fail(graph, "%s%.60s must be a tensor or a number, not %s",
                         graph->term->kind == MC_TERM_META ? "meta." : "", graph->term->value.bytes,
                         mc_value_kind_name(value));
}

static mc_node *evaluate(mc_graph *graph, mc_value operand, mc_node *a, mc_node *b, mc_node *c) {
    const mc_term *term = graph->term;
    /* clang-format off */
    switch (term->kind) {
    case MC_TERM_TEXT:          /* only in conditions */
    case MC_TERM_NUMBER:        return read_value(graph, term->value);
    case MC_TERM_IMAGINARY:     return mc_graph_plain(graph, mc_number_complex(0, term->value.real));
    case MC_TERM_NAME:
    case MC_TERM_META:          return read_value(graph, operand);

    case MC_TERM_ADD:           return arithmetic(graph, MC_PASS_ADD, a, b);
    case MC_TERM_SUBTRACT:      return arithmetic(graph, MC_PASS_SUBTRACT, a, b);
    case MC_TERM_MULTIPLY:      return arithmetic(graph, MC_PASS_MULTIPLY, a, b);
    case MC_TERM_DIVIDE:        return in_floats(graph, MC_PASS_DIVIDE, a, b);
    case MC_TERM_FLOOR_DIVIDE:  return arithmetic(graph, MC_PASS_FLOOR_DIVIDE, a, b);
    case MC_TERM_REMAINDER:     return arithmetic(graph, MC_PASS_REMAINDER, a, b);
    case MC_TERM_POWER:         return power(graph, a, b);
    case MC_TERM_NEGATIVE:      return arithmetic(graph, MC_PASS_NEGATIVE, a, NULL);
    case MC_TERM_EQUAL:         return compare(graph, MC_PASS_EQUAL, a, b);
    case MC_TERM_NOT_EQUAL:     return compare(graph, MC_PASS_NOT_EQUAL, a, b);
    case MC_TERM_LESS:          return compare(graph, MC_PASS_LESS, a, b);
    case MC_TERM_LESS_EQUAL:    return compare(graph, MC_PASS_LESS_EQUAL, a, b);
    case MC_TERM_GREATER:       return compare(graph, MC_PASS_LESS, b, a);
    case MC_TERM_GREATER_EQUAL: return compare(graph, MC_PASS_LESS_EQUAL, b, a);
    case MC_TERM_BIT_AND:       return bitwise(graph, MC_PASS_AND, a, b);
    case MC_TERM_BIT_OR:        return bitwise(graph, MC_PASS_OR, a, b);
    case MC_TERM_BIT_XOR:       return bitwise(graph, MC_PASS_XOR, a, b);
    case MC_TERM_INVERT:        return invert(graph, a);
    case MC_TERM_SHIFT_LEFT:    return bitwise(graph, MC_PASS_SHIFT_LEFT, a, b);
    case MC_TERM_SHIFT_RIGHT:   return bitwise(graph, MC_PASS_SHIFT_RIGHT, a, b);
    case MC_TERM_AND:           return logical(graph, MC_PASS_AND, a, b);
    case MC_TERM_OR:            return logical(graph, MC_PASS_OR, a, b);
    case MC_TERM_NOT:           return invert(graph, nonzero(graph, a));

    case MC_TERM_WHERE:         return mc_graph_where(graph, a, b, c);
    case MC_TERM_ABS:           return magnitude(graph, a);
    case MC_TERM_MINIMUM:       return promoted(graph, MC_PASS_MINIMUM, a, b);
    case MC_TERM_MAXIMUM:       return promoted(graph, MC_PASS_MAXIMUM, a, b);
    case MC_TERM_CLIP:          return clip(graph, a, b, c);
    case MC_TERM_SQRT:          return in_floats(graph, MC_PASS_SQRT, a, NULL);
    case MC_TERM_RSQRT:         return reciprocal(graph, in_floats(graph, MC_PASS_SQRT, a, NULL));
    case MC_TERM_EXP:           return in_floats(graph, MC_PASS_EXP, a, NULL);
    case MC_TERM_LOG:           return in_floats(graph, MC_PASS_LOG, a, NULL);
    case MC_TERM_LOG10:         return in_floats(graph, MC_PASS_LOG10, a, NULL);
    case MC_TERM_SIN:           return in_floats(graph, MC_PASS_SIN, a, NULL);
    case MC_TERM_COS:           return in_floats(graph, MC_PASS_COS, a, NULL);
    case MC_TERM_TANH:          return in_floats(graph, MC_PASS_TANH, a, NULL);
    case MC_TERM_ATAN2:         return in_floats(graph, MC_PASS_ATAN2, a, b);
    case MC_TERM_SIGMOID:       return sigmoid(graph, a);
    case MC_TERM_FLOOR:         return rounded(graph, MC_PASS_FLOOR, a);
    case MC_TERM_CEIL:          return rounded(graph, MC_PASS_CEIL, a);
    case MC_TERM_ROUND:         return rounded(graph, MC_PASS_ROUND, a);
    case MC_TERM_ISNAN:         return promoted(graph, MC_PASS_NOT_EQUAL, a, a);
    case MC_TERM_ISFINITE:      return is_finite(graph, a);
    case MC_TERM_REAL:          return real_part(graph, a);
    case MC_TERM_IMAG:          return imaginary_part(graph, a);
    case MC_TERM_CONJ:          return conjugate(graph, a);
    case MC_TERM_ANGLE:         return angle(graph, a);
    case MC_TERM_COMPLEX:       return make_complex(graph, a, b);
    case MC_TERM_CONVERT:       return mc_graph_convert(graph, a, term->dtype);

    case MC_TERM_SUM:           return sum(graph, a, MC_INT64, &(int64_t){0});
    case MC_TERM_MEAN:          return mean(graph, a);
    case MC_TERM_MAX:           return extreme(graph, MC_PASS_MAX, a);
    case MC_TERM_MIN:           return extreme(graph, MC_PASS_MIN, a);
    case MC_TERM_ARGMAX:        return extreme(graph, MC_PASS_ARGMAX, a);
    case MC_TERM_ARGMIN:        return extreme(graph, MC_PASS_ARGMIN, a);
    case MC_TERM_ANY:           return any_or_all(graph, false, a);
    case MC_TERM_ALL:           return any_or_all(graph, true, a);
    case MC_TERM_KINDS:         break;
    }
    /* clang-format on */
    abort();
}

typedef enum { ANY_DTYPE, NO_COMPLEX, NO_FLOATS } dtype_rule;

static const dtype_rule rules[MC_TERM_KINDS] = {
    [MC_TERM_FLOOR_DIVIDE] = NO_COMPLEX, [MC_TERM_REMAINDER] = NO_COMPLEX,
    [MC_TERM_LESS] = NO_COMPLEX,         [MC_TERM_LESS_EQUAL] = NO_COMPLEX,
    [MC_TERM_GREATER] = NO_COMPLEX,      [MC_TERM_GREATER_EQUAL] = NO_COMPLEX,
    [MC_TERM_BIT_AND] = NO_FLOATS,       [MC_TERM_BIT_OR] = NO_FLOATS,
    [MC_TERM_BIT_XOR] = NO_FLOATS,       [MC_TERM_INVERT] = NO_FLOATS,
    [MC_TERM_SHIFT_LEFT] = NO_FLOATS,    [MC_TERM_SHIFT_RIGHT] = NO_FLOATS,
    [MC_TERM_MINIMUM] = NO_COMPLEX,      [MC_TERM_MAXIMUM] = NO_COMPLEX,
    [MC_TERM_CLIP] = NO_COMPLEX,         [MC_TERM_ATAN2] = NO_COMPLEX,
    [MC_TERM_FLOOR] = NO_COMPLEX,        [MC_TERM_CEIL] = NO_COMPLEX,
    [MC_TERM_ROUND] = NO_COMPLEX,        [MC_TERM_COMPLEX] = NO_COMPLEX,
    [MC_TERM_MAX] = NO_COMPLEX,          [MC_TERM_MIN] = NO_COMPLEX,
    [MC_TERM_ARGMAX] = NO_COMPLEX,       [MC_TERM_ARGMIN] = NO_COMPLEX,
};

static void check_argument(mc_graph *graph, const mc_node *x) {
    mc_term_kind kind = graph->term->kind;
    if (rules[kind] == NO_FLOATS && !is_integer(x))
        mc_graph_fail(
            graph, "'%s' takes integers and booleans, not %s%s", mc_terms[kind].spelling,
            x->is_plain ? "a float" : mc_dtype_name(mc_node_dtype(x)),
            kind == MC_TERM_BIT_AND || kind == MC_TERM_BIT_OR
                ? "; it binds tighter than a comparison, so use brackets, or 'and' and 'or'"
                : "");
    if (rules[kind] == NO_COMPLEX && is_complex(x))
        mc_graph_fail(graph, "'%s' takes no complex numbers; take real, imag or abs",
                      mc_terms[kind].spelling);
}

static mc_node *build_term(mc_graph *graph, mc_value operand) {
    const mc_term *term = graph->term;
    mc_node *args[3] = {&graph->spare, &graph->spare, &graph->spare};
    bool is_known = true;
    for (int32_t i = 0; i < mc_terms[term->kind].arity; i++) {
        mc_node *arg = graph->terms[term->args[i]];
        is_known &= arg != NULL;
        if (!arg)
            continue;
        args[i] = mc_graph_widen(graph, arg);
        check_argument(graph, args[i]);
    }
    if (is_known && !graph->status)
        return evaluate(graph, operand, args[0], args[1], args[2]);
    if (term->kind == MC_TERM_CONVERT)
        return mc_graph_convert(graph, mc_graph_unknown(graph, MC_FLOAT32), term->dtype);
    return NULL;
}

mc_status mc_graph_build(mc_graph *graph, mc_arena *arena, const mc_expression *expression,
                         const mc_value *operands, const mc_dtype *dtype, mc_error *err) {
    *graph = (mc_graph){.arena = arena, .expression = expression, .err = err};
    graph->terms = mc_arena_alloc(arena, (size_t)expression->count, sizeof(mc_node *));
    if (!graph->terms)
        return mc_fail_memory(err);
    for (int32_t i = 0; i < expression->count; i++) {
        graph->term = &expression->terms[i];
        graph->terms[i] = build_term(graph, operands[i]);
        MC_TRY(graph->status);
    }
    graph->term = &expression->terms[expression->result];
    mc_node *result = graph->terms[expression->result];
    if (result)
        graph->result = dtype ? mc_graph_convert(graph, result, *dtype) : typed(graph, result);
    return graph->status;
}
