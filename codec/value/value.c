#include "codec/value/value.h"

#include "codec/base/text.h"
#include "codec/tensor/dtype.h"

#include <inttypes.h>

mc_value mc_str_copy(mc_arena *arena, const char *text) {
    return mc_str(mc_arena_text(arena, text, strlen(text)));
}

mc_value mc_str_clean(mc_arena *arena, const char *text) {
    char *copy = text ? mc_arena_text(arena, text, strlen(text)) : NULL;
    if (copy)
        mc_text_clean(copy);
    return mc_str(copy);
}

mc_value mc_tensor_value(mc_arena *arena, const mc_tensor *tensor) {
    mc_tensor *copy = mc_arena_alloc(arena, 1, sizeof *copy);
    if (!copy)
        return mc_nil();
    *copy = *tensor;
    return (mc_value){.kind = MC_TENSOR, .tensor = copy};
}

static void *allocate_room(mc_arena *arena, size_t capacity, size_t size) {
    size_t too_many = SIZE_MAX; /* which the arena refuses, and remembers */
    return mc_arena_alloc(arena, capacity <= MC_MAX_CAPACITY ? capacity : too_many, size);
}

mc_value mc_list(mc_arena *arena, size_t capacity) {
    mc_value *items = allocate_room(arena, capacity, sizeof *items);
    return items ? (mc_value){.kind = MC_LIST, .room = capacity, .items = items} : mc_nil();
}

mc_value mc_map(mc_arena *arena, size_t capacity) {
    mc_pair *pairs = allocate_room(arena, capacity, sizeof *pairs);
    return pairs ? (mc_value){.kind = MC_MAP, .room = capacity, .pairs = pairs} : mc_nil();
}

mc_value mc_int_list(mc_arena *arena, const int64_t *items, size_t count) {
    mc_value list = mc_list(arena, count);
    for (size_t i = 0; i < count; i++)
        mc_list_add(&list, mc_int(items[i]));
    return list;
}

mc_value mc_map_with(mc_arena *arena, mc_value map, const char *key, mc_value value) {
    mc_value copy = mc_map(arena, (size_t)map.size + 1);
    for (uint32_t i = 0; i < map.size; i++)
        if (!mc_value_is(map.pairs[i].key, key))
            mc_map_add_pair(&copy, map.pairs[i]);
    mc_map_add(&copy, key, value);
    return copy;
}

static mc_value copy_tensor(mc_arena *arena, const mc_tensor *tensor) {
    mc_error err; /* the arena remembers */
    if (mc_arena_adopt(arena, mc_bytes_ref(tensor->data), &err) ||
        mc_arena_adopt(arena, mc_bytes_ref(tensor->scales), &err))
        return mc_nil();
    return mc_tensor_value(arena, tensor);
}

mc_value mc_value_copy(mc_arena *arena, mc_value value) {
    mc_value copy = value;
    switch (value.kind) {
    case MC_STR:
    case MC_BIN:
    case MC_EXT:
    case MC_PACKED:
        copy.bytes = mc_arena_text(arena, value.bytes, value.size);
        return copy.bytes ? copy : mc_nil();
    case MC_LIST:
        copy = mc_list(arena, value.size);
        for (uint32_t i = 0; i < value.size; i++)
            mc_list_add(&copy, mc_value_copy(arena, value.items[i]));
        return copy;
    case MC_MAP:
        copy = mc_map(arena, value.size);
        for (uint32_t i = 0; i < value.size; i++)
            mc_map_add_pair(&copy, (mc_pair){.key = mc_value_copy(arena, value.pairs[i].key),
                                             .value = mc_value_copy(arena, value.pairs[i].value)});
        return copy;
    case MC_TENSOR:
        return copy_tensor(arena, value.tensor);
    case MC_NIL:
    case MC_BOOLEAN:
    case MC_INT:
    case MC_BIG:
    case MC_REAL:
    case MC_SINGLE:
        break;
    }
    return copy;
}

bool mc_map_has_key(mc_value map, const char *key) {
    for (uint32_t i = 0; map.kind == MC_MAP && i < map.size; i++)
        if (mc_value_is(map.pairs[i].key, key))
            return true;
    return false;
}

static bool is_textual(mc_value value) {
    return value.kind == MC_STR || value.kind == MC_BIN;
}

static mc_status fail_unknown(mc_value key, const char *const *keys, size_t count, const char *noun,
                              mc_error *err) {
    if (!is_textual(key))
        return mc_fail(err, MC_BAD_ARGUMENT, "each %s is named by a string, not by %s", noun,
                       mc_value_kind_name(key));
    char known[256] = "";
    for (size_t i = 0; i < count; i++)
        mc_text_list(known, sizeof known, keys[i]);
    return mc_fail(err, MC_BAD_ARGUMENT, "unknown %s '%.80s' (known: %s)", noun, key.bytes,
                   count ? known : "none");
}

mc_status mc_map_pick(mc_value map, const char *const *keys, size_t count, const char *noun,
                      mc_value *out, mc_error *err) {
    for (size_t i = 0; i < count; i++)
        out[i] = mc_nil();
    if (map.kind != MC_MAP && map.kind != MC_NIL)
        return mc_fail(err, MC_BAD_ARGUMENT, "expected a map, not %s", mc_value_kind_name(map));
    uint64_t seen = 0;
    for (uint32_t at = 0; at < map.size; at++) {
        const mc_pair *pair = &map.pairs[at];
        size_t i = 0;
        while (i < count && !(is_textual(pair->key) && *pair->key.bytes == *keys[i] &&
                              mc_value_is(pair->key, keys[i])))
            i++;
        if (i == count)
            return fail_unknown(pair->key, keys, count, noun, err);
        if (seen >> i & 1)
            return mc_fail(err, MC_BAD_ARGUMENT, "%s '%s' is given twice", noun, keys[i]);
        seen |= 1ULL << i;
        out[i] = pair->value;
    }
    return MC_OK;
}

static bool same_bytes(mc_bytes a, mc_bytes b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static bool same_tensor(const mc_tensor *a, const mc_tensor *b) {
    if (a->dtype != b->dtype || a->ndim != b->ndim || a->scaling != b->scaling ||
        memcmp(a->shape, b->shape, (size_t)a->ndim * sizeof *a->shape) != 0)
        return false;
    if (a->scaling && (a->block[0] != b->block[0] || a->block[1] != b->block[1] ||
                       !same_bytes(a->scales, b->scales)))
        return false;
    return same_bytes(a->data, b->data);
}

bool mc_value_equal(mc_value a, mc_value b) {
    if (a.kind != b.kind || a.size != b.size)
        return false;
    switch (a.kind) {
    case MC_NIL:
        return true;
    case MC_BOOLEAN:
        return a.boolean == b.boolean;
    case MC_STR:
    case MC_BIN:
    case MC_EXT:
    case MC_PACKED:
        return a.size == 0 || memcmp(a.bytes, b.bytes, a.size) == 0;
    case MC_LIST:
        for (uint32_t i = 0; i < a.size; i++)
            if (!mc_value_equal(a.items[i], b.items[i]))
                return false;
        return true;
    case MC_MAP:
        for (uint32_t i = 0; i < a.size; i++)
            if (!mc_value_equal(a.pairs[i].key, b.pairs[i].key) ||
                !mc_value_equal(a.pairs[i].value, b.pairs[i].value))
                return false;
        return true;
    case MC_TENSOR:
        return same_tensor(a.tensor, b.tensor);
    case MC_INT:
    case MC_BIG:
    case MC_REAL:
    case MC_SINGLE:
        break;
    }
    return a.big == b.big; /* numbers, by their bits */
}

const char *mc_value_kind_name(mc_value value) {
    static const char *const names[] = {
        [MC_NIL] = "nil",         [MC_BOOLEAN] = "a boolean", [MC_INT] = "an integer",
        [MC_BIG] = "an integer",  [MC_REAL] = "a float",      [MC_SINGLE] = "a float",
        [MC_STR] = "a string",    [MC_BIN] = "bytes",         [MC_EXT] = "a msgpack extension",
        [MC_PACKED] = "msgpack",  [MC_LIST] = "a list",       [MC_MAP] = "a map",
        [MC_TENSOR] = "a tensor",
    };
    return names[value.kind];
}

static mc_status fail_kind(mc_value value, const char *name, const char *wanted, mc_error *err) {
    if (value.kind == MC_NIL)
        return mc_fail(err, MC_BAD_ARGUMENT, "%s is missing; it must be %s", name, wanted);
    return mc_fail(err, MC_BAD_ARGUMENT, "%s must be %s, not %s", name, wanted,
                   mc_value_kind_name(value));
}

mc_status mc_as_kind(mc_value value, const char *name, mc_kind kind, mc_error *err) {
    if (value.kind != kind)
        return fail_kind(value, name, mc_value_kind_name((mc_value){.kind = kind}), err);
    return MC_OK;
}

mc_status mc_as_bool(mc_value value, const char *name, bool *out, mc_error *err) {
    if (value.kind != MC_BOOLEAN)
        return fail_kind(value, name, "true or false", err);
    *out = value.boolean;
    return MC_OK;
}

mc_status mc_as_unsigned(mc_value value, const char *name, uint64_t *out, mc_error *err) {
    int64_t small = 0;
    if (value.kind != MC_BIG)
        MC_TRY(mc_as_int(value, name, 0, INT64_MAX, &small, err));
    *out = value.kind == MC_BIG ? value.big : (uint64_t)small;
    return MC_OK;
}

mc_status mc_as_real(mc_value value, const char *name, double *out, mc_error *err) {
    if (value.kind != MC_INT && value.kind != MC_BIG && value.kind != MC_REAL &&
        value.kind != MC_SINGLE)
        return fail_kind(value, name, "a number", err);
    *out = value.kind == MC_INT   ? (double)value.integer
           : value.kind == MC_BIG ? (double)value.big
                                  : value.real;
    return MC_OK;
}

mc_status mc_as_int(mc_value value, const char *name, int64_t min, int64_t max, int64_t *out,
                    mc_error *err) {
    if (value.kind != MC_INT) {
        double real;
        if (mc_as_real(value, name, &real, err))
            return fail_kind(value, name, "an integer", err);
        if (!(real >= -0x1p63 && real < 0x1p63) || (double)(int64_t)real != real)
            return mc_fail(err, MC_BAD_ARGUMENT, "%s must be a 64-bit integer, not %g", name, real);
        value = mc_int((int64_t)real);
    }
    if (value.integer < min && max == INT64_MAX)
        return mc_fail(err, MC_BAD_ARGUMENT, "%s must be at least %" PRId64 ", not %" PRId64, name,
                       min, value.integer);
    if (value.integer < min || value.integer > max)
        return mc_fail(err, MC_BAD_ARGUMENT,
                       "%s must be between %" PRId64 " and %" PRId64 ", not %" PRId64, name, min,
                       max, value.integer);
    *out = value.integer;
    return MC_OK;
}

mc_status mc_as_text(mc_value value, const char *name, const char **out, mc_error *err) {
    MC_TRY(mc_as_kind(value, name, MC_STR, err));
    if (strlen(value.bytes) != value.size)
        return mc_fail(err, MC_BAD_ARGUMENT, "%s holds a NUL character", name);
    *out = value.bytes;
    return MC_OK;
}

mc_status mc_as_dtype(mc_value value, const char *name, mc_dtype *out, mc_error *err) {
    const char *text;
    MC_TRY(mc_as_text(value, name, &text, err));
    if (mc_dtype_parse(text, out) || mc_dtype_parse_alias(text, out))
        return MC_OK;
    if (strcmp(text, "float") == 0 || strcmp(text, "int") == 0)
        return mc_fail(
            err, MC_BAD_ARGUMENT,
            "unknown %s '%s': it has 32 bits in PyTorch and 64 in NumPy; write %s32 or %s64", name,
            text, text, text);
    if (strcmp(text, "object") == 0 || strcmp(text + (*text == '|'), "O") == 0)
        return mc_fail(err, MC_BAD_ARGUMENT, "object arrays are refused: they hold pickles");
    if (*text == '>')
        return mc_fail(err, MC_BAD_ARGUMENT, "%s '%.40s' is big-endian; convert to little-endian",
                       name, text);
    char known[256] = "";
    for (int i = 0; i < MC_DTYPE_COUNT; i++)
        mc_text_list(known, sizeof known, mc_dtype_name((mc_dtype)i));
    return mc_fail(err, MC_BAD_ARGUMENT, "unknown %s '%.40s' (known: %s)", name, text, known);
}

mc_status mc_as_choice(mc_value value, const char *name, const char *const *choices, int *out,
                       mc_error *err) {
    const char *text;
    MC_TRY(mc_as_text(value, name, &text, err));
    for (*out = 0; choices[*out]; ++*out)
        if (strcmp(text, choices[*out]) == 0)
            return MC_OK;
    char known[256] = "";
    for (; *choices; choices++)
        mc_text_list(known, sizeof known, *choices);
    return mc_fail(err, MC_BAD_ARGUMENT, "%s must be one of %s, not '%.40s'", name, known, text);
}

mc_status mc_as_ints(mc_value value, const char *name, int32_t capacity, int64_t *out,
                     int32_t *count, mc_error *err) {
    if (value.kind != MC_LIST)
        return fail_kind(value, name, "a list of integers", err);
    if (value.size > (uint32_t)capacity)
        return mc_fail(err, MC_BAD_ARGUMENT, "%s has %u items, and at most %d are allowed", name,
                       value.size, capacity);
    for (uint32_t i = 0; i < value.size; i++)
        if (mc_as_int(value.items[i], "each item", INT64_MIN, INT64_MAX, &out[i], err))
            return mc_fail(err, MC_BAD_ARGUMENT, "%s: %s", name, err->text);
    *count = (int32_t)value.size;
    return MC_OK;
}

mc_status mc_as_block(mc_value value, int64_t out[2], mc_error *err) {
    int32_t count;
    if (mc_as_ints(value, "block", 2, out, &count, err) || count != 2 || out[0] < 0 || out[1] < 0)
        return mc_fail(err, MC_BAD_ARGUMENT,
                       "block must be [rows, columns], each a size or 0 for the whole extent");
    return MC_OK;
}
