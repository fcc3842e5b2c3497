#include "broker/config/path_template.h"

#include "codec/base/text.h"
#include "codec/value/json.h"

#include <stdio.h>

enum { MOST_KEY_BYTES = 200 };

mc_status mc_path_template_check(const char *pattern, mc_error *err) {
    for (const char *at = strpbrk(pattern, "{}"); at; at = strpbrk(at + 1, "{}")) {
        size_t size = strcspn(at + 1, "{}");
        if (*at != '{' || at[1 + size] != '}' || size == 0 || size > MOST_KEY_BYTES)
            return mc_fail(err, MC_BAD_ARGUMENT, "braces must hold a name from meta, as in {id}");
        at += 1 + size;
    }
    if (strncmp(pattern, "../", 3) == 0 || strstr(pattern, "/../"))
        return mc_fail(err, MC_BAD_ARGUMENT, "it must lie in data_dir, and so cannot have `..`");
    return MC_OK;
}

typedef struct {
    char *text;
    size_t used; /* PATH_MAX or more once it is too long */
} path;

static void add_byte(path *to, char byte, bool escapes) {
    if (to->used < PATH_MAX)
        to->used += (size_t)snprintf(to->text + to->used, PATH_MAX - to->used,
                                     escapes ? "%%%02X" : "%c", (uint8_t)byte);
}

static void add_escaped(path *to, const char *text, size_t size) {
    for (size_t i = 0; i < size && to->used < PATH_MAX; i++) {
        char byte = text[i];
        bool is_control = (uint8_t)byte < ' ' || byte == '\x7F';
        add_byte(to, byte, is_control || byte == '/' || byte == '%' || (byte == '.' && i == 0));
    }
}

static mc_status fail_absent(mc_value meta, const char *key, mc_error *err) {
    char known[200] = "";
    for (uint32_t i = 0; meta.kind == MC_MAP && i < meta.size; i++)
        if (meta.pairs[i].key.kind == MC_STR && meta.pairs[i].value.kind)
            mc_text_list(known, sizeof known, meta.pairs[i].key.bytes);
    return mc_fail(err, MC_NOT_FOUND, "meta has no '%s' (it has: %s)", key,
                   *known ? known : "nothing");
}

static mc_status add_value(path *to, mc_value meta, const char *key, mc_error *err) {
    mc_value value = mc_map_get(meta, key);
    if (value.kind == MC_NIL)
        return fail_absent(meta, key, err);
    if (value.kind == MC_STR && value.size == 0)
        return mc_fail(err, MC_BAD_ARGUMENT, "'%s' in meta is empty", key);
    if (value.kind == MC_STR) {
        add_escaped(to, value.bytes, value.size);
        return MC_OK;
    }
    mc_bytes number = {0};
    if (value.kind == MC_LIST || value.kind == MC_MAP || mc_json_encode(value, &number, err))
        return mc_fail(err, MC_BAD_ARGUMENT, "'%s' in meta is %s, not text or a number", key,
                       mc_value_kind_name(value));
    add_escaped(to, (const char *)number.data, number.size);
    mc_bytes_unref(&number);
    return MC_OK;
}

mc_status mc_path_template_fill(const char *pattern, mc_value meta, char out[PATH_MAX],
                                mc_error *err) {
    path to = {.text = out};
    for (const char *at = pattern; *at; at++) {
        char key[MOST_KEY_BYTES + 1];
        if (*at != '{') {
            add_byte(&to, *at, false);
            continue;
        }
        int size = (int)strcspn(at + 1, "}");
        snprintf(key, sizeof key, "%.*s", size, at + 1);
        MC_TRY(add_value(&to, meta, key, err));
        at += 1 + size;
    }
    if (to.used >= PATH_MAX)
        return mc_fail(err, MC_TOO_LARGE, "the path is longer than %d bytes", PATH_MAX - 1);
    return MC_OK;
}
