#include "codec/base/text.h"

#include <assert.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* The C library keeps one object for this locale, so nothing is allocated or needs freeing. */
locale_t mc_c_locale(void) {
    return newlocale(LC_ALL_MASK, "C", (locale_t)0);
}

void mc_text_format(char *out, size_t capacity, const char *format, va_list args) {
    locale_t callers = uselocale(mc_c_locale());
    vsnprintf(out, capacity, format, args);
    uselocale(callers);
}

bool mc_text_same_letters(const char *a, const char *b) {
    return strcasecmp_l(a, b, mc_c_locale()) == 0;
}

/* The length of the character at `at`, or 0 if it is cut short, overlong or no Unicode scalar. */
static size_t character(const uint8_t *at, size_t left, uint32_t *code) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    *code = *at;
    if (*at < 0x80)
        return 1;
    size_t length = *at >= 0xF8 ? 0 : *at >= 0xF0 ? 4 : *at >= 0xE0 ? 3 : *at >= 0xC0 ? 2 : 0;
    if (length == 0 || length > left)
        return 0;
    *code &= 0x7FU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xC0) != 0x80)
            return 0;
        *code = *code << 6 | (at[i] & 0x3FU);
    }
    bool surrogate = *code >= 0xD800 && *code <= 0xDFFF;
    return *code < least[length] || *code > 0x10FFFF || surrogate ? 0 : length;
}

bool mc_text_ends_with(const char *text, const char *ending) {
    size_t size = strlen(text), wanted = strlen(ending);
    return size >= wanted && strcmp(text + size - wanted, ending) == 0;
}

bool mc_text_is_utf8(const char *text, size_t size) {
    uint32_t code;
    for (size_t at = 0, length; at < size; at += length) {
        length = character((const uint8_t *)text + at, size - at, &code);
        if (length == 0)
            return false;
    }
    return true;
}

static void clean(char *text, const char *kept) {
    uint32_t code;
    for (size_t at = 0, size = strlen(text), length; at < size; at += length) {
        length = character((const uint8_t *)text + at, size - at, &code);
        bool is_control = code < 0x20 || (code >= 0x7F && code < 0xA0);
        if (length == 0 || (is_control && !strchr(kept, text[at]))) {
            text[at] = '?';
            length = 1;
        }
    }
}

void mc_text_clean(char *text) {
    clean(text, "");
}

void mc_text_clean_lines(char *text) {
    clean(text, "\n\t");
}

bool mc_text_consists_of(const char *text, const char *characters) {
    return *text && !text[strspn(text, characters)];
}

void mc_text_list(char *list, size_t capacity, const char *item) {
    size_t used = strlen(list);
    assert(used < capacity && capacity >= sizeof "...");
    int wanted = snprintf(list + used, capacity - used, "%s%s", used ? ", " : "", item);
    if ((size_t)wanted >= capacity - used)
        memcpy(list + capacity - sizeof "...", "...", sizeof "...");
}
