/* Text from users: checking it, and making it safe to print. */
#ifndef MC_CODEC_BASE_TEXT_H
#define MC_CODEC_BASE_TEXT_H

#include <locale.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* For uselocale. An embedding program's own locale may write 1.5 as 1,5, or pair letters' cases
 * differently. */
locale_t mc_c_locale(void);

/* vsnprintf in that locale. */
void mc_text_format(char *out, size_t capacity, const char *format, va_list args)
    __attribute__((format(printf, 3, 0)));

/* Whether they are equal but for case, in that locale. */
bool mc_text_same_letters(const char *a, const char *b);

bool mc_text_ends_with(const char *text, const char *ending);

bool mc_text_is_utf8(const char *text, size_t size);

/* Whether the text is not empty, and has only these characters. */
bool mc_text_consists_of(const char *text, const char *characters);

/* Replaces control characters and broken UTF-8 with '?', so that the text stays one inert line. */
void mc_text_clean(char *text);

/* The same, but line feeds and tabs stay. */
void mc_text_clean_lines(char *text);

/* Appends an item to a comma-separated list, which ends in "..." once it is full. */
void mc_text_list(char *list, size_t capacity, const char *item);

#ifdef __cplusplus
}
#endif
#endif
