/* Precedence climbing, with Python's precedence. Each `read_` function starts at its first token,
 * leaves the one after its last, and gives the index of a term. */
#include "codec/base/text.h"
#include "codec/expression/expression.h"
#include "codec/expression/tokens.h"

enum { MOST_STATEMENTS = 64, MOST_SHOWN = 60 };

/* From the loosest to the tightest. */
typedef enum {
    OR = 1,
    AND,
    NOT,
    COMPARE,
    BIT_OR,
    BIT_XOR,
    BIT_AND,
    SHIFT,
    SUM,
    PRODUCT,
    SIGN,
    POWER
} level;

static const level infix_levels[MC_TERM_KINDS] = {
    [MC_TERM_OR] = OR,
    [MC_TERM_AND] = AND,
    [MC_TERM_EQUAL] = COMPARE,
    [MC_TERM_NOT_EQUAL] = COMPARE,
    [MC_TERM_LESS] = COMPARE,
    [MC_TERM_LESS_EQUAL] = COMPARE,
    [MC_TERM_GREATER] = COMPARE,
    [MC_TERM_GREATER_EQUAL] = COMPARE,
    [MC_TERM_BIT_OR] = BIT_OR,
    [MC_TERM_BIT_XOR] = BIT_XOR,
    [MC_TERM_BIT_AND] = BIT_AND,
    [MC_TERM_SHIFT_LEFT] = SHIFT,
    [MC_TERM_SHIFT_RIGHT] = SHIFT,
    [MC_TERM_ADD] = SUM,
    [MC_TERM_SUBTRACT] = SUM,
    [MC_TERM_MULTIPLY] = PRODUCT,
    [MC_TERM_DIVIDE] = PRODUCT,
    [MC_TERM_FLOOR_DIVIDE] = PRODUCT,
    [MC_TERM_REMAINDER] = PRODUCT,
    [MC_TERM_POWER] = POWER,
};

typedef struct {
    const char *name;
    int32_t term;
} assignment;

typedef struct {
    mc_arena *arena;
    const char *text;
    mc_error *err;
    mc_token token;
    int32_t depth, count, assigned;
    mc_term terms[MC_EXPRESSION_TERMS];
    assignment assignments[MOST_STATEMENTS];
} parser;

#define fail_at(in, at, ...)                                                                       \
    (mc_error_set((in)->err, MC_BAD_ARGUMENT, __VA_ARGS__),                                        \
     mc_expression_locate((in)->text, at, (in)->err), MC_BAD_ARGUMENT)

/* ---- Tokens ---- */

static mc_status advance(parser *in) {
    if (mc_token_next(in->text, &in->token, in->err))
        return mc_expression_locate(in->text, in->token.at, in->err);
    return MC_OK;
}

static bool is_at(const parser *in, const char *spelling) {
    return mc_token_is(in->text, &in->token, spelling);
}

/* Whether the token is a word that `=` follows. */
static bool is_assigned(const parser *in) {
    mc_token next = in->token;
    mc_error comes_again;
    return in->token.kind == MC_TOKEN_WORD && !mc_token_next(in->text, &next, &comes_again) &&
           mc_token_is(in->text, &next, "=");
}

static mc_status fail_expecting(parser *in, const char *expected) {
    const mc_token *token = &in->token;
    if (token->kind == MC_TOKEN_END || in->text[token->at] == '\n')
        return fail_at(in, token->at, "expected %s, but the %s ends", expected,
                       token->kind == MC_TOKEN_END ? "expression" : "line");
    if (is_at(in, "if"))
        return fail_at(in, token->at, "there is no 'if'; use where(condition, a, b)");
    return fail_at(in, token->at, "expected %s, not '%.*s'", expected,
                   token->size < MOST_SHOWN ? token->size : MOST_SHOWN, in->text + token->at);
}

static mc_status skip(parser *in, const char *spelling, const char *expected) {
    return is_at(in, spelling) ? advance(in) : fail_expecting(in, expected);
}

static bool is_keyword(const parser *in) {
    return is_at(in, "and") || is_at(in, "or") || is_at(in, "not") || is_at(in, "True") ||
           is_at(in, "False") || is_at(in, "None");
}

static mc_status take_word(parser *in, const char **out) {
    *out = mc_arena_text(in->arena, in->text + in->token.at, (size_t)in->token.size);
    return *out ? advance(in) : mc_fail_memory(in->err);
}

/* ---- Terms ---- */

static bool same_term(const mc_term *a, const mc_term *b) {
    return a->kind == b->kind && memcmp(a->args, b->args, sizeof a->args) == 0 &&
           a->value.kind == b->value.kind && mc_value_equal(a->value, b->value) &&
           a->dtype == b->dtype && a->keepdims == b->keepdims && a->axis_count == b->axis_count &&
           memcmp(a->axes, b->axes, sizeof a->axes) == 0;
}

static mc_status add_term(parser *in, mc_term term, int32_t *out) {
    for (*out = 0; *out < in->count; ++*out)
        if (same_term(&in->terms[*out], &term))
            return MC_OK;
    if (in->count == MC_EXPRESSION_TERMS)
        return fail_at(in, term.at, "an expression has at most %d names, numbers and operations",
                       MC_EXPRESSION_TERMS);
    in->terms[in->count++] = term;
    return MC_OK;
}

static mc_status read_expression(parser *in, level loosest, int32_t *out);

/* ---- Calls ---- */

static mc_status read_axis(parser *in, mc_term *term) {
    int32_t at = in->token.at;
    bool is_negative = is_at(in, "-");
    if (is_negative)
        MC_TRY(advance(in));
    if (in->token.kind != MC_TOKEN_NUMBER || in->token.number.kind != MC_INT)
        return fail_expecting(in, "an axis, written as an integer");
    int64_t axis = is_negative ? -in->token.number.integer : in->token.number.integer;
    if (axis < -MC_TENSOR_DIMS || axis >= MC_TENSOR_DIMS || term->axis_count == MC_TENSOR_DIMS)
        return fail_at(in, at, "a tensor has at most %d axes", MC_TENSOR_DIMS);
    if (memchr(term->axes, (int)axis, (size_t)term->axis_count))
        return fail_at(in, at, "axis %d is listed twice", (int)axis);
    term->axes[term->axis_count++] = (int8_t)axis;
    return advance(in);
}

static mc_status read_axes(parser *in, mc_term *term) {
    if (is_at(in, "None"))
        return advance(in);
    term->axis_count = 0;
    if (!is_at(in, "("))
        return read_axis(in, term);
    if (term->kind == MC_TERM_ARGMAX || term->kind == MC_TERM_ARGMIN)
        return fail_at(in, in->token.at, "%s takes one axis, or none",
                       mc_terms[term->kind].spelling);
    MC_TRY(advance(in));
    while (!is_at(in, ")")) {
        MC_TRY(read_axis(in, term));
        if (!is_at(in, ")"))
            MC_TRY(skip(in, ",", "',' or ')'"));
    }
    return advance(in);
}

/* One of a reduction's arguments after the first. `given` notes axis and keepdims. */
static mc_status read_option(parser *in, mc_term *term, bool given[2]) {
    int32_t at = in->token.at;
    bool is_named = is_assigned(in), is_keepdims = is_named && is_at(in, "keepdims");
    if (is_named && !is_keepdims && !is_at(in, "axis"))
        return fail_expecting(in, "axis or keepdims");
    if (!is_named && (given[0] || given[1]))
        return fail_expecting(in, "axis= or keepdims=");
    if (!is_named && (term->kind == MC_TERM_MAX || term->kind == MC_TERM_MIN) &&
        in->token.kind == MC_TOKEN_WORD && !is_at(in, "None"))
        return fail_at(in, at, "%s reduces one tensor; for two, use %simum",
                       mc_terms[term->kind].spelling, mc_terms[term->kind].spelling);
    if (given[is_keepdims])
        return fail_at(in, at, "%s is given twice", is_keepdims ? "keepdims" : "axis");
    given[is_keepdims] = true;
    if (is_named) {
        MC_TRY(advance(in));
        MC_TRY(advance(in));
    }
    if (!is_keepdims)
        return read_axes(in, term);
    term->keepdims = is_at(in, "True");
    return skip(in, term->keepdims ? "True" : "False", "True or False");
}

static mc_status find_function(parser *in, const char *name, mc_term *term) {
    char known[400] = "";
    for (term->kind = 0; term->kind < MC_TERM_KINDS; term->kind++) {
        const mc_term_traits *traits = &mc_terms[term->kind];
        if (!traits->spelling || traits->form == MC_FORM_OPERATOR)
            continue;
        if (strcmp(name, traits->spelling) == 0)
            return MC_OK;
        mc_text_list(known, sizeof known, traits->spelling);
    }
    term->kind = MC_TERM_CONVERT;
    for (term->dtype = 0; term->dtype < MC_DTYPE_COUNT; term->dtype++)
        if (strcmp(name, mc_dtype_name(term->dtype)) == 0)
            return MC_OK;
    if (strchr(name, '.'))
        return fail_at(in, term->at,
                       "unknown function '%.60s'; there are no modules or methods, so write it "
                       "as in sum(x)",
                       name);
    return fail_at(in, term->at, "unknown function '%.60s' (known: %s, and the dtypes)", name,
                   known);
}

static mc_status read_call(parser *in, const char *name, int32_t at, int32_t *out) {
    mc_term term = {.at = at, .axis_count = -1};
    MC_TRY(find_function(in, name, &term));
    const mc_term_traits *traits = &mc_terms[term.kind];
    bool options[2] = {false, false};
    int32_t given = 0;
    MC_TRY(advance(in));
    while (!is_at(in, ")")) {
        if (given < traits->arity && is_assigned(in))
            return fail_at(in, in->token.at, "%s takes this argument without a name", name);
        if (given < traits->arity)
            MC_TRY(read_expression(in, OR, &term.args[given++]));
        else if (traits->form == MC_FORM_REDUCTION)
            MC_TRY(read_option(in, &term, options));
        else
            break;
        if (!is_at(in, ")"))
            MC_TRY(skip(in, ",", "an operator, ',' or ')'"));
    }
    if (given < traits->arity || !is_at(in, ")"))
        return fail_at(in, in->token.at, "%s takes %d argument%s", name, traits->arity,
                       traits->arity == 1 ? "" : "s");
    MC_TRY(advance(in));
    return add_term(in, term, out);
}

/* ---- Operands and operators ---- */

static mc_status read_word(parser *in, int32_t *out) {
    static const char meta[] = "meta.";
    const char *name;
    int32_t at = in->token.at;
    MC_TRY(take_word(in, &name));
    if (is_at(in, "("))
        return read_call(in, name, at, out);
    for (int32_t i = in->assigned - 1; i >= 0; i--) {
        *out = in->assignments[i].term;
        if (strcmp(name, in->assignments[i].name) == 0)
            return MC_OK;
    }
    bool is_meta = strncmp(name, meta, strlen(meta)) == 0;
    mc_term term = {.kind = is_meta ? MC_TERM_META : MC_TERM_NAME,
                    .at = at,
                    .value = mc_str(is_meta ? name + strlen(meta) : name)};
    return add_term(in, term, out);
}

static mc_status read_prefixed(parser *in, mc_term_kind kind, level reach, int32_t *out) {
    mc_term term = {.kind = kind, .at = in->token.at};
    MC_TRY(advance(in));
    MC_TRY(read_expression(in, reach, &term.args[0]));
    return add_term(in, term, out);
}

static mc_status read_literal(parser *in, mc_term_kind kind, mc_value value, int32_t *out) {
    MC_TRY(add_term(in, (mc_term){.kind = kind, .at = in->token.at, .value = value}, out));
    return advance(in);
}

static mc_status read_text(parser *in, int32_t *out) {
    const char *text =
        mc_arena_text(in->arena, in->text + in->token.at + 1, (size_t)in->token.size - 2);
    return text ? read_literal(in, MC_TERM_TEXT, mc_str(text), out) : mc_fail_memory(in->err);
}

static mc_status read_operand(parser *in, level loosest, int32_t *out) {
    if (in->token.kind == MC_TOKEN_NUMBER)
        return read_literal(in, MC_TERM_NUMBER, in->token.number, out);
    if (in->token.kind == MC_TOKEN_IMAGINARY)
        return read_literal(in, MC_TERM_IMAGINARY, in->token.number, out);
    if (in->token.kind == MC_TOKEN_TEXT)
        return read_text(in, out);
    if (is_at(in, "True") || is_at(in, "False"))
        return read_literal(in, MC_TERM_NUMBER, mc_bool(is_at(in, "True")), out);
    if (is_at(in, "not") && loosest <= NOT)
        return read_prefixed(in, MC_TERM_NOT, NOT, out);
    if (is_at(in, "-") || is_at(in, "~"))
        return read_prefixed(in, is_at(in, "-") ? MC_TERM_NEGATIVE : MC_TERM_INVERT, SIGN, out);
    if (is_at(in, "+")) {
        MC_TRY(advance(in));
        return read_expression(in, SIGN, out);
    }
    if (is_at(in, "None"))
        return fail_at(in, in->token.at,
                       "None is only an axis; for a bound on one side, use minimum or maximum");
    if (in->token.kind == MC_TOKEN_WORD && !is_keyword(in))
        return read_word(in, out);
    MC_TRY(skip(in, "(", "a number, a name or '('"));
    MC_TRY(read_expression(in, OR, out));
    return skip(in, ")", "an operator or ')'");
}

/* MC_TERM_KINDS unless the token is an infix operator of that level or a tighter one. */
static mc_term_kind find_infix(const parser *in, level loosest) {
    mc_term_kind kind = 0;
    while (kind < MC_TERM_KINDS &&
           !(infix_levels[kind] >= loosest && is_at(in, mc_terms[kind].spelling)))
        kind++;
    return kind;
}

static mc_status read_expression(parser *in, level loosest, int32_t *out) {
    if (in->depth++ > MC_EXPRESSION_DEPTH)
        return fail_at(in, in->token.at, "an expression nests at most %d deep",
                       MC_EXPRESSION_DEPTH);
    MC_TRY(read_operand(in, loosest, out));
    int32_t compared = -1; /* the right side of the last operator, if that was a comparison */
    for (mc_term_kind kind; (kind = find_infix(in, loosest)) != MC_TERM_KINDS;) {
        level own = infix_levels[kind];
        bool is_chained = own == COMPARE && compared >= 0; /* a < b < c is a < b and b < c */
        mc_term term = {.kind = kind, .at = in->token.at, .args = {is_chained ? compared : *out}};
        mc_term both = {.kind = MC_TERM_AND, .at = term.at, .args = {*out}};
        MC_TRY(advance(in));
        if (is_at(in, "=") && own > COMPARE)
            return fail_at(in, term.at, "there is no '%s='; write it out, as in y = y %s 1",
                           mc_terms[kind].spelling, mc_terms[kind].spelling);
        MC_TRY(read_expression(in, own == POWER ? SIGN : own + 1, &term.args[1]));
        MC_TRY(add_term(in, term, out));
        both.args[1] = *out;
        if (is_chained)
            MC_TRY(add_term(in, both, out));
        compared = own == COMPARE ? term.args[1] : -1;
    }
    in->depth--;
    return MC_OK;
}

/* ---- Statements ---- */

static mc_status read_assignment(parser *in, int32_t *out) {
    const char *name;
    int32_t at = in->token.at;
    if (is_keyword(in) || memchr(in->text + at, '.', (size_t)in->token.size))
        return fail_expecting(in, "a plain name before '='");
    if (in->assigned == MOST_STATEMENTS)
        return fail_at(in, at, "an expression has at most %d assignments", MOST_STATEMENTS);
    MC_TRY(take_word(in, &name));
    MC_TRY(advance(in));
    MC_TRY(read_expression(in, OR, out));
    in->assignments[in->assigned++] = (assignment){.name = name, .term = *out};
    return MC_OK;
}

static mc_status skip_separators(parser *in) {
    while (in->token.kind == MC_TOKEN_SEPARATOR)
        MC_TRY(advance(in));
    return MC_OK;
}

static mc_status read_statements(parser *in, int32_t *out) {
    MC_TRY(advance(in));
    MC_TRY(skip_separators(in));
    do {
        int32_t at = in->token.at;
        bool assigns = is_assigned(in);
        MC_TRY(assigns ? read_assignment(in, out) : read_expression(in, OR, out));
        if (in->token.kind != MC_TOKEN_END && in->token.kind != MC_TOKEN_SEPARATOR)
            return fail_expecting(in, "an operator");
        MC_TRY(skip_separators(in));
        if (!assigns && in->token.kind != MC_TOKEN_END)
            return fail_at(in, at,
                           "this value is not used; give it a name, or put brackets around a "
                           "statement that spans lines");
    } while (in->token.kind != MC_TOKEN_END);
    return MC_OK;
}

static mc_status parse(mc_arena *arena, const char *text, bool takes_text, mc_expression *out,
                       mc_error *err) {
    size_t size = strlen(text);
    if (size > MC_EXPRESSION_BYTES)
        return mc_fail(err, MC_BAD_ARGUMENT, "an expression has at most %d bytes, not %zu",
                       MC_EXPRESSION_BYTES, size);
    parser in = {.arena = arena, .text = text, .err = err, .token.takes_text = takes_text};
    MC_TRY(read_statements(&in, &out->result));
    mc_term *terms = mc_arena_alloc(arena, (size_t)in.count, sizeof *terms);
    out->text = mc_arena_text(arena, text, size);
    if (!terms || !out->text)
        return mc_fail_memory(err);
    out->terms = memcpy(terms, in.terms, (size_t)in.count * sizeof *terms);
    out->count = in.count;
    return MC_OK;
}

mc_status mc_expression_parse(mc_arena *arena, const char *text, mc_expression *out,
                              mc_error *err) {
    return parse(arena, text, false, out, err);
}

mc_status mc_expression_parse_with_text(mc_arena *arena, const char *text, mc_expression *out,
                                        mc_error *err) {
    return parse(arena, text, true, out, err);
}
