#include "codec/expression/tokens.h"

#include "codec/base/text.h"

#include <errno.h>
#include <stdlib.h>

enum { MOST_DIGITS = 80 };

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

static bool starts_word(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

static int32_t word_size(const char *start) {
    const char *end = start;
    while (starts_word(*end) || is_digit(*end) || (*end == '.' && starts_word(end[1])))
        end++;
    return (int32_t)(end - start);
}

/* ---- Numbers ---- */

static int base_of(const char *start) {
    if (start[0] != '0')
        return 10;
    int letter = start[1] | ' ';
    return letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
}

/* It takes in any letters that follow, so that 2x is one bad number. */
static int32_t number_size(const char *start) {
    const char *end = start + 1;
    for (;; end++) {
        bool signs_exponent =
            (*end == '+' || *end == '-') && (end[-1] | ' ') == 'e' && base_of(start) == 10;
        if (!starts_word(*end) && !is_digit(*end) && *end != '.' && !signs_exponent)
            return (int32_t)(end - start);
    }
}

static mc_status fail_number(const char *start, const mc_token *token, mc_error *err) {
    return mc_fail(err, MC_BAD_ARGUMENT, "'%.*s' is not a number",
                   token->size < MOST_DIGITS ? token->size : MOST_DIGITS, start);
}

static mc_status read_number(const char *start, mc_token *token, mc_error *err) {
    static const char *const digits_in[] = {
        [2] = "01", [8] = "01234567", [10] = "0123456789", [16] = "0123456789abcdefABCDEF"};
    int base = base_of(start);
    token->size = number_size(start);
    bool is_imaginary = base == 10 && (start[token->size - 1] | ' ') == 'j';
    token->kind = is_imaginary ? MC_TOKEN_IMAGINARY : MC_TOKEN_NUMBER;
    if (token->size > MOST_DIGITS)
        return mc_fail(err, MC_BAD_ARGUMENT, "a number has at most %d characters", MOST_DIGITS);

    char digits[MOST_DIGITS + 1] = "", *end = digits;
    for (int32_t i = base == 10 ? 0 : 2; i < token->size - is_imaginary; i++)
        if (start[i] != '_')
            *end++ = start[i];
    if (is_imaginary || !mc_text_consists_of(digits, digits_in[base])) {
        if (base != 10 || !mc_text_consists_of(digits, "0123456789.eE+-"))
            return fail_number(start, token, err);
        token->number = mc_real(strtod_l(digits, &end, mc_c_locale()));
        return *end ? fail_number(start, token, err) : MC_OK;
    }
    errno = 0;
    uint64_t whole = strtoull(digits, NULL, base);
    if (errno)
        return mc_fail(err, MC_BAD_ARGUMENT, "the integer %.*s needs more than 64 bits",
                       token->size, start);
    token->number = mc_unsigned(whole);
    return MC_OK;
}

/* ---- The rest ---- */

static mc_status fail_character(char c, mc_error *err) {
    if (c == '[')
        return mc_fail(err, MC_BAD_ARGUMENT, "there are no lists or indexing; use the op slice");
    if (c == '@')
        return mc_fail(err, MC_BAD_ARGUMENT, "there is no matrix product; use the op linear");
    if (c < ' ' || c > '~')
        return mc_fail(err, MC_BAD_ARGUMENT, "only printable ASCII may stand outside a comment");
    return mc_fail(err, MC_BAD_ARGUMENT, "'%c' has no meaning here", c);
}

static mc_status read_symbol(const char *start, mc_token *token, mc_error *err) {
    if (!strchr("+-*/%&|^~<>=(),", *start) && strncmp(start, "!=", 2) != 0)
        return fail_character(*start, err);
    bool is_doubled = start[1] == *start && strchr("*/<>", *start);
    bool compares = start[1] == '=' && strchr("=!<>", *start);
    token->kind = MC_TOKEN_SYMBOL;
    token->size = is_doubled || compares ? 2 : 1;
    token->brackets += (*start == '(') - (*start == ')');
    return MC_OK;
}

static mc_status read_text(const char *start, mc_token *token, mc_error *err) {
    const char *end = start + 1 + strcspn(start + 1, *start == '"' ? "\"\\\n" : "'\\\n");
    if (*end == '\\')
        return mc_fail(err, MC_BAD_ARGUMENT, "text takes no backslash; use the other quotes");
    if (*end != *start)
        return mc_fail(err, MC_BAD_ARGUMENT, "this text has no closing quote");
    token->kind = MC_TOKEN_TEXT;
    token->size = (int32_t)(end + 1 - start);
    return MC_OK;
}

static const char *skip_blanks(const char *at, bool in_brackets) {
    for (;;) {
        at += strspn(at, in_brackets ? " \t\r\n" : " \t\r");
        if (*at != '#')
            return at;
        at += strcspn(at, "\n");
    }
}

mc_status mc_token_next(const char *text, mc_token *token, mc_error *err) {
    const char *start = skip_blanks(text + token->at + token->size, token->brackets > 0);
    *token = (mc_token){.at = (int32_t)(start - text),
                        .brackets = token->brackets,
                        .takes_text = token->takes_text};
    if (*start == ';' || *start == '\n') {
        token->kind = MC_TOKEN_SEPARATOR;
        token->size = 1;
    } else if (starts_word(*start)) {
        token->kind = MC_TOKEN_WORD;
        token->size = word_size(start);
    } else if (is_digit(*start) || (*start == '.' && is_digit(start[1]))) {
        return read_number(start, token, err);
    } else if (token->takes_text && (*start == '"' || *start == '\'')) {
        return read_text(start, token, err);
    } else if (*start) {
        return read_symbol(start, token, err);
    }
    return MC_OK;
}
