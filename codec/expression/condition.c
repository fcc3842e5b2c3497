/* Every term is evaluated, in order. One that fails passes its failure on as its value, so that
 * `and`, `or` and `where` can leave it unused, as Python would by never evaluating it. */
#include "codec/expression/condition.h"

#include "codec/base/text.h"
#include "codec/value/coerce.h"

#include <math.h>

/* ---- Checking ---- */

static bool is_comparison(mc_term_kind kind) {
    return kind >= MC_TERM_EQUAL && kind <= MC_TERM_GREATER_EQUAL;
}

static bool needs_tensors(mc_term_kind kind) {
    return kind == MC_TERM_IMAGINARY || kind >= MC_TERM_REAL;
}

static mc_status check_term(const mc_expression *condition, const mc_term *term, mc_error *err) {
    const char *name =
        term->kind == MC_TERM_CONVERT ? mc_dtype_name(term->dtype) : mc_terms[term->kind].spelling;
    if (needs_tensors(term->kind))
        return mc_fail(err, MC_BAD_ARGUMENT,
                       "%s is for tensors, and a condition reads the plain values of meta; compute "
                       "it in a step that has `into`",
                       name ? name : "a complex number");
    for (int32_t i = 0; i < mc_terms[term->kind].arity; i++) {
        bool may_be_text = is_comparison(term->kind) || (term->kind == MC_TERM_WHERE && i > 0);
        if (condition->terms[term->args[i]].kind == MC_TERM_TEXT && !may_be_text)
            return mc_fail(err, MC_BAD_ARGUMENT, "'%s' cannot take text, which is only compared",
                           name);
    }
    return MC_OK;
}

mc_status mc_condition_parse(mc_arena *arena, const char *text, mc_expression *out, mc_error *err) {
    MC_TRY(mc_expression_parse_with_text(arena, text, out, err));
    for (const mc_term *term = out->terms; term < out->terms + out->count; term++)
        if (check_term(out, term, err))
            return mc_expression_locate(text, term->at, err);
    if (out->terms[out->result].kind != MC_TERM_TEXT)
        return MC_OK;
    mc_error_set(err, MC_BAD_ARGUMENT, "this is text, not a condition; leave out the quotes");
    return mc_expression_locate(text, out->terms[out->result].at, err);
}

/* ---- Values ---- */

typedef __int128 wide; /* holds every int64 and uint64 */

static bool is_whole(mc_value value) {
    return value.kind == MC_BOOLEAN || value.kind == MC_INT || value.kind == MC_BIG;
}

static bool is_number(mc_value value) {
    return is_whole(value) || value.kind == MC_REAL || value.kind == MC_SINGLE;
}

static bool is_text(mc_value value) {
    return value.kind == MC_STR || value.kind == MC_BIN;
}

static wide whole_of(mc_value value) {
    if (value.kind == MC_BOOLEAN)
        return value.boolean;
    return value.kind == MC_BIG ? (wide)value.big : value.integer;
}

static double real_of(mc_value value) {
    return is_whole(value) ? (double)whole_of(value) : value.real;
}

static bool is_true(mc_value value) {
    return is_number(value) ? real_of(value) != 0 : is_text(value) && value.size > 0;
}

static mc_status fail_overflow(mc_error *err) {
    return mc_fail(err, MC_BAD_ARGUMENT, "the result needs more than 64 bits");
}

static mc_status give_whole(wide number, mc_value *out, mc_error *err) {
    if (number < INT64_MIN || number > UINT64_MAX)
        return fail_overflow(err);
    *out = number < 0 ? mc_int((int64_t)number) : mc_unsigned((uint64_t)number);
    return MC_OK;
}

/* A key may have dots itself, as Karabo's do. Otherwise a dot leads into a map. */
static const mc_value *find(mc_value map, const char *name) {
    const mc_value *nested = NULL;
    size_t size = strlen(name);
    for (uint32_t i = 0; map.kind == MC_MAP && i < map.size; i++) {
        mc_value key = map.pairs[i].key;
        if (!is_text(key) || key.size > size || memcmp(key.bytes, name, key.size) != 0)
            continue;
        if (key.size == size)
            return &map.pairs[i].value;
        if (!nested && name[key.size] == '.')
            nested = find(map.pairs[i].value, name + key.size + 1);
    }
    return nested;
}

static mc_status read_name(mc_value meta, const char *name, mc_value *out, mc_error *err) {
    enum { MOST_LISTED = 64 };
    const mc_value *found = find(meta, name);
    if (!found) {
        char known[300] = "";
        for (uint32_t i = 0; meta.kind == MC_MAP && i < meta.size && i < MOST_LISTED; i++)
            if (meta.pairs[i].key.kind == MC_STR)
                mc_text_list(known, sizeof known, meta.pairs[i].key.bytes);
        return mc_fail(err, MC_NOT_FOUND, "meta has no '%.60s' (it has: %s)", name,
                       *known ? known : "nothing");
    }
    *out = mc_coerce(NULL, *found, MC_INT);
    if (!out->kind || is_number(*out) || is_text(*out))
        return MC_OK;
    return mc_fail(err, MC_BAD_ARGUMENT, "%.60s must be a number or text, not %s", name,
                   out->kind == MC_TENSOR ? mc_tensor_text(out->tensor).text
                                          : mc_value_kind_name(*out));
}

/* ---- Operations ---- */

/* Negative, zero or positive; or NaN if either is. A long double holds any 64-bit integer. */
static double difference(mc_value a, mc_value b) {
    if (is_text(a)) {
        size_t common = a.size < b.size ? a.size : b.size;
        int order = common ? memcmp(a.bytes, b.bytes, common) : 0;
        return order ? order : (double)a.size - b.size;
    }
    long double left = is_whole(a) ? (long double)whole_of(a) : a.real;
    long double right = is_whole(b) ? (long double)whole_of(b) : b.real;
    return isnan(left) || isnan(right) ? NAN : (left > right) - (left < right);
}

static mc_status compare(mc_term_kind kind, mc_value a, mc_value b, mc_value *out, mc_error *err) {
    bool are_alike = (is_number(a) && is_number(b)) || (is_text(a) && is_text(b));
    double order = are_alike ? difference(a, b) : NAN;
    if (kind == MC_TERM_EQUAL || kind == MC_TERM_NOT_EQUAL) {
        bool are_equal = order == 0 || (!a.kind && !b.kind);
        *out = mc_bool(are_equal == (kind == MC_TERM_EQUAL));
        return MC_OK;
    }
    if (!are_alike)
        return mc_fail(err, MC_BAD_ARGUMENT, "'%s' cannot compare %s with %s",
                       mc_terms[kind].spelling, mc_value_kind_name(a), mc_value_kind_name(b));
    bool is_less = kind == MC_TERM_LESS || kind == MC_TERM_LESS_EQUAL;
    bool or_equal = kind == MC_TERM_LESS_EQUAL || kind == MC_TERM_GREATER_EQUAL;
    *out = mc_bool((is_less ? order < 0 : order > 0) || (or_equal && order == 0));
    return MC_OK;
}

/* As in NumPy, NaN wins. */
static mc_value extreme(mc_value a, mc_value b, bool is_largest) {
    double order = difference(a, b);
    if (isnan(order))
        return mc_real(NAN);
    return (order > 0) == is_largest ? a : b;
}

/* These round down, and by zero give 0, as in an expression over tensors. */
static wide whole_remainder(wide a, wide b) {
    wide rest = b ? a % b : 0;
    return rest && (rest < 0) != (b < 0) ? rest + b : rest;
}

static wide whole_quotient(wide a, wide b) {
    return b ? (a - whole_remainder(a, b)) / b : 0;
}

static double real_remainder(double a, double b) {
    double rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static double real_quotient(double a, double b) {
    return b != 0 ? nearbyint((a - real_remainder(a, b)) / b) : a / b;
}

/* A result that does not fit comes back as TOO_WIDE. */
#define TOO_WIDE ((wide)1 << 100)

static wide whole_product(wide a, wide b) {
    wide product;
    return __builtin_mul_overflow(a, b, &product) ? TOO_WIDE : product;
}

static wide whole_power(wide base, wide exponent) {
    enum { ENOUGH = 66 }; /* to overflow, unless the base is -1, 0 or 1 */
    wide power = 1;
    for (wide left = exponent > ENOUGH ? ENOUGH + exponent % 2 : exponent; left > 0; left--) {
        power = whole_product(power, base);
        if (power > UINT64_MAX || power < INT64_MIN)
            return TOO_WIDE;
    }
    return power;
}

/* False unless the operation gives an integer for these integers. */
static bool compute_whole(mc_term_kind kind, wide a, wide b, wide *out) {
    /* clang-format off */
    if (kind == MC_TERM_ADD)                        *out = a + b;
    else if (kind == MC_TERM_SUBTRACT)              *out = a - b;
    else if (kind == MC_TERM_MULTIPLY)              *out = whole_product(a, b);
    else if (kind == MC_TERM_FLOOR_DIVIDE)          *out = whole_quotient(a, b);
    else if (kind == MC_TERM_REMAINDER)             *out = whole_remainder(a, b);
    else if (kind == MC_TERM_POWER && b >= 0)       *out = whole_power(a, b);
    else if (kind == MC_TERM_NEGATIVE)              *out = -a;
    else if (kind == MC_TERM_ABS)                   *out = a < 0 ? -a : a;
    else if (kind == MC_TERM_BIT_AND)               *out = a & b;
    else if (kind == MC_TERM_BIT_OR)                *out = a | b;
    else if (kind == MC_TERM_BIT_XOR)               *out = a ^ b;
    else if (kind == MC_TERM_INVERT)                *out = ~a;
    else if (kind == MC_TERM_SHIFT_LEFT && b >= 0)  *out = whole_product(a, whole_power(2, b));
    else if (kind == MC_TERM_SHIFT_RIGHT && b >= 0) *out = whole_quotient(a, whole_power(2, b));
    else if (kind == MC_TERM_FLOOR || kind == MC_TERM_CEIL || kind == MC_TERM_ROUND) *out = a;
    else return false;
    /* clang-format on */
    return true;
}

/* False unless the operation takes floats. */
static bool compute_real(mc_term_kind kind, double a, double b, double *out) {
    static double (*const functions[MC_TERM_KINDS])(double) = {
        [MC_TERM_ABS] = fabs,  [MC_TERM_SQRT] = sqrt,      [MC_TERM_EXP] = exp,
        [MC_TERM_LOG] = log,   [MC_TERM_LOG10] = log10,    [MC_TERM_SIN] = sin,
        [MC_TERM_COS] = cos,   [MC_TERM_TANH] = tanh,      [MC_TERM_FLOOR] = floor,
        [MC_TERM_CEIL] = ceil, [MC_TERM_ROUND] = nearbyint};
    /* clang-format off */
    if (functions[kind])                    *out = functions[kind](a);
    else if (kind == MC_TERM_ADD)           *out = a + b;
    else if (kind == MC_TERM_SUBTRACT)      *out = a - b;
    else if (kind == MC_TERM_MULTIPLY)      *out = a * b;
    else if (kind == MC_TERM_DIVIDE)        *out = a / b;
    else if (kind == MC_TERM_FLOOR_DIVIDE)  *out = real_quotient(a, b);
    else if (kind == MC_TERM_REMAINDER)     *out = real_remainder(a, b);
    else if (kind == MC_TERM_POWER)         *out = pow(a, b);
    else if (kind == MC_TERM_NEGATIVE)      *out = -a;
    else if (kind == MC_TERM_RSQRT)         *out = 1 / sqrt(a);
    else if (kind == MC_TERM_ATAN2)         *out = atan2(a, b);
    else if (kind == MC_TERM_SIGMOID)       *out = 1 / (1 + exp(-a));
    else return false;
    /* clang-format on */
    return true;
}

static mc_status compute_number(mc_term_kind kind, mc_value a, mc_value b, mc_value *out,
                                mc_error *err) {
    bool is_logic = a.kind == MC_BOOLEAN && b.kind == MC_BOOLEAN && kind >= MC_TERM_BIT_AND &&
                    kind <= MC_TERM_INVERT;
    wide whole;
    if (is_whole(a) && is_whole(b) && compute_whole(kind, whole_of(a), whole_of(b), &whole)) {
        *out = mc_bool(whole & 1);
        return is_logic ? MC_OK : give_whole(whole, out, err);
    }
    *out = mc_real(0);
    if (compute_real(kind, real_of(a), real_of(b), &out->real))
        return MC_OK;
    return mc_fail(err, MC_BAD_ARGUMENT, "'%s' takes integers%s", mc_terms[kind].spelling,
                   is_whole(a) && is_whole(b) ? ", and no negative count" : "");
}

static mc_status compute(mc_term_kind kind, const mc_value *args, mc_value *out, mc_error *err) {
    int32_t arity = mc_terms[kind].arity;
    for (int32_t i = 0; i < arity; i++)
        if (!is_number(args[i]))
            return mc_fail(err, MC_BAD_ARGUMENT, "'%s' takes numbers, not %s",
                           mc_terms[kind].spelling, mc_value_kind_name(args[i]));
    if (kind == MC_TERM_MINIMUM || kind == MC_TERM_MAXIMUM)
        *out = extreme(args[0], args[1], kind == MC_TERM_MAXIMUM);
    else if (kind == MC_TERM_CLIP)
        *out = extreme(extreme(args[0], args[1], true), args[2], false);
    else if (kind == MC_TERM_ISNAN)
        *out = mc_bool(isnan(real_of(args[0])));
    else if (kind == MC_TERM_ISFINITE)
        *out = mc_bool(isfinite(real_of(args[0])));
    else
        return compute_number(kind, args[0], args[arity - 1], out, err);
    return MC_OK;
}

/* ---- Terms ---- */

typedef struct {
    mc_value value;
    const mc_term *failed; /* the term whose failure it has instead, or NULL */
} outcome;

/* For a term that needs all of its operands, none of which has failed. */
static mc_status evaluate(const mc_term *term, const outcome *earlier, mc_value meta, mc_value *out,
                          mc_error *err) {
    mc_value args[MC_COUNT(term->args)] = {0};
    for (int32_t i = 0; i < mc_terms[term->kind].arity; i++)
        args[i] = earlier[term->args[i]].value;
    if (term->kind == MC_TERM_NAME || term->kind == MC_TERM_META)
        return read_name(meta, term->value.bytes, out, err);
    if (is_comparison(term->kind))
        return compare(term->kind, args[0], args[1], out, err);
    if (term->kind == MC_TERM_NUMBER || term->kind == MC_TERM_TEXT)
        *out = term->value;
    else if (term->kind == MC_TERM_NOT)
        *out = mc_bool(!is_true(args[0]));
    else
        return compute(term->kind, args, out, err);
    return MC_OK;
}

/* `where`, `and` and `or`, whose first operand says which other one is needed. */
static outcome choose(const mc_term *term, const outcome *earlier) {
    outcome first = earlier[term->args[0]];
    if (first.failed)
        return first;
    bool holds = is_true(first.value);
    if (term->kind == MC_TERM_WHERE)
        return earlier[term->args[holds ? 1 : 2]];
    outcome chosen = holds == (term->kind == MC_TERM_OR) ? first : earlier[term->args[1]];
    chosen.value = mc_bool(is_true(chosen.value));
    return chosen;
}

static outcome outcome_of(const mc_term *term, const outcome *earlier, mc_value meta) {
    if (term->kind == MC_TERM_WHERE || term->kind == MC_TERM_AND || term->kind == MC_TERM_OR)
        return choose(term, earlier);
    for (int32_t i = 0; i < mc_terms[term->kind].arity; i++)
        if (earlier[term->args[i]].failed)
            return earlier[term->args[i]];
    mc_value value;
    mc_error perhaps_unused;
    if (evaluate(term, earlier, meta, &value, &perhaps_unused))
        return (outcome){.failed = term};
    return (outcome){.value = value};
}

mc_status mc_condition_test(const mc_expression *condition, mc_value meta, bool *holds,
                            mc_error *err) {
    outcome outcomes[MC_EXPRESSION_TERMS];
    assert(condition->result < condition->count);
    for (int32_t i = 0; i < condition->count; i++)
        outcomes[i] = outcome_of(&condition->terms[i], outcomes, meta);
    outcome result = outcomes[condition->result];
    *holds = is_true(result.value);
    if (!result.failed)
        return MC_OK;
    evaluate(result.failed, outcomes, meta, &result.value, err); /* again, for its error */
    return mc_expression_locate(condition->text, result.failed->at, err);
}
