/* Cuts an expression's text into tokens, for the parser. */
#ifndef MC_CODEC_EXPRESSION_TOKENS_H
#define MC_CODEC_EXPRESSION_TOKENS_H

#include "codec/value/value.h"

typedef enum {
    MC_TOKEN_END,
    MC_TOKEN_SEPARATOR, /* `;`, or a newline outside brackets */
    MC_TOKEN_NUMBER,
    MC_TOKEN_IMAGINARY,
    MC_TOKEN_TEXT, /* with its quotes */
    MC_TOKEN_WORD, /* a name, which may have dots inside, or a keyword */
    MC_TOKEN_SYMBOL
} mc_token_kind;

typedef struct {
    mc_token_kind kind;
    int32_t at, size; /* in bytes */
    int32_t brackets; /* open after it */
    bool takes_text;  /* set it in the zeroed token */
    mc_value number;
} mc_token;

/* Replaces a token by the next; a zeroed one comes before the first. The error has no column yet,
 * and is about token->at. */
mc_status mc_token_next(const char *text, mc_token *token, mc_error *err);

static inline bool mc_token_is(const char *text, const mc_token *token, const char *spelling) {
    return strncmp(text + token->at, spelling, (size_t)token->size) == 0 && !spelling[token->size];
}

#endif
