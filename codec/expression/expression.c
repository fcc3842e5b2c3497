#include "codec/expression/expression.h"

const mc_term_traits mc_terms[MC_TERM_KINDS] = {
    [MC_TERM_ADD] = {"+", MC_FORM_OPERATOR, 2},
    [MC_TERM_SUBTRACT] = {"-", MC_FORM_OPERATOR, 2},
    [MC_TERM_MULTIPLY] = {"*", MC_FORM_OPERATOR, 2},
    [MC_TERM_DIVIDE] = {"/", MC_FORM_OPERATOR, 2},
    [MC_TERM_FLOOR_DIVIDE] = {"//", MC_FORM_OPERATOR, 2},
    [MC_TERM_REMAINDER] = {"%", MC_FORM_OPERATOR, 2},
    [MC_TERM_POWER] = {"**", MC_FORM_OPERATOR, 2},
    [MC_TERM_NEGATIVE] = {"-", MC_FORM_OPERATOR, 1},
    [MC_TERM_EQUAL] = {"==", MC_FORM_OPERATOR, 2},
    [MC_TERM_NOT_EQUAL] = {"!=", MC_FORM_OPERATOR, 2},
    [MC_TERM_LESS] = {"<", MC_FORM_OPERATOR, 2},
    [MC_TERM_LESS_EQUAL] = {"<=", MC_FORM_OPERATOR, 2},
    [MC_TERM_GREATER] = {">", MC_FORM_OPERATOR, 2},
    [MC_TERM_GREATER_EQUAL] = {">=", MC_FORM_OPERATOR, 2},
    [MC_TERM_BIT_AND] = {"&", MC_FORM_OPERATOR, 2},
    [MC_TERM_BIT_OR] = {"|", MC_FORM_OPERATOR, 2},
    [MC_TERM_BIT_XOR] = {"^", MC_FORM_OPERATOR, 2},
    [MC_TERM_INVERT] = {"~", MC_FORM_OPERATOR, 1},
    [MC_TERM_SHIFT_LEFT] = {"<<", MC_FORM_OPERATOR, 2},
    [MC_TERM_SHIFT_RIGHT] = {">>", MC_FORM_OPERATOR, 2},
    [MC_TERM_AND] = {"and", MC_FORM_OPERATOR, 2},
    [MC_TERM_OR] = {"or", MC_FORM_OPERATOR, 2},
    [MC_TERM_NOT] = {"not", MC_FORM_OPERATOR, 1},

    [MC_TERM_WHERE] = {"where", MC_FORM_FUNCTION, 3},
    [MC_TERM_ABS] = {"abs", MC_FORM_FUNCTION, 1},
    [MC_TERM_MINIMUM] = {"minimum", MC_FORM_FUNCTION, 2},
    [MC_TERM_MAXIMUM] = {"maximum", MC_FORM_FUNCTION, 2},
    [MC_TERM_CLIP] = {"clip", MC_FORM_FUNCTION, 3},
    [MC_TERM_SQRT] = {"sqrt", MC_FORM_FUNCTION, 1},
    [MC_TERM_RSQRT] = {"rsqrt", MC_FORM_FUNCTION, 1},
    [MC_TERM_EXP] = {"exp", MC_FORM_FUNCTION, 1},
    [MC_TERM_LOG] = {"log", MC_FORM_FUNCTION, 1},
    [MC_TERM_LOG10] = {"log10", MC_FORM_FUNCTION, 1},
    [MC_TERM_SIN] = {"sin", MC_FORM_FUNCTION, 1},
    [MC_TERM_COS] = {"cos", MC_FORM_FUNCTION, 1},
    [MC_TERM_TANH] = {"tanh", MC_FORM_FUNCTION, 1},
    [MC_TERM_ATAN2] = {"atan2", MC_FORM_FUNCTION, 2},
    [MC_TERM_SIGMOID] = {"sigmoid", MC_FORM_FUNCTION, 1},
    [MC_TERM_FLOOR] = {"floor", MC_FORM_FUNCTION, 1},
    [MC_TERM_CEIL] = {"ceil", MC_FORM_FUNCTION, 1},
    [MC_TERM_ROUND] = {"round", MC_FORM_FUNCTION, 1},
    [MC_TERM_ISNAN] = {"isnan", MC_FORM_FUNCTION, 1},
    [MC_TERM_ISFINITE] = {"isfinite", MC_FORM_FUNCTION, 1},
    [MC_TERM_REAL] = {"real", MC_FORM_FUNCTION, 1},
    [MC_TERM_IMAG] = {"imag", MC_FORM_FUNCTION, 1},
    [MC_TERM_CONJ] = {"conj", MC_FORM_FUNCTION, 1},
    [MC_TERM_ANGLE] = {"angle", MC_FORM_FUNCTION, 1},
    [MC_TERM_COMPLEX] = {"complex", MC_FORM_FUNCTION, 2},
    [MC_TERM_CONVERT] = {NULL, MC_FORM_FUNCTION, 1},

    [MC_TERM_SUM] = {"sum", MC_FORM_REDUCTION, 1},
    [MC_TERM_MEAN] = {"mean", MC_FORM_REDUCTION, 1},
    [MC_TERM_MAX] = {"max", MC_FORM_REDUCTION, 1},
    [MC_TERM_MIN] = {"min", MC_FORM_REDUCTION, 1},
    [MC_TERM_ARGMAX] = {"argmax", MC_FORM_REDUCTION, 1},
    [MC_TERM_ARGMIN] = {"argmin", MC_FORM_REDUCTION, 1},
    [MC_TERM_ANY] = {"any", MC_FORM_REDUCTION, 1},
    [MC_TERM_ALL] = {"all", MC_FORM_REDUCTION, 1},
};

/* A column counts characters, so not the bytes that continue one in UTF-8. */
mc_status mc_expression_locate(const char *text, int32_t at, mc_error *err) {
    int32_t line = 1, column = 1;
    for (int32_t i = 0; i < at; i++) {
        column += (text[i] & 0xc0) != 0x80;
        if (text[i] == '\n') {
            line++;
            column = 1;
        }
    }
    const char *newline = strchr(text, '\n');
    if (line > 1 || (newline && newline[1]))
        mc_error_prefix(err, "line %d, column %d", line, column);
    else
        mc_error_prefix(err, "column %d", column);
    return err->code;
}
