/* What a message holds: msgpack's values, and tensors. A value borrows all that it points to,
 * usually from an arena. */
#ifndef MC_CODEC_VALUE_VALUE_H
#define MC_CODEC_VALUE_VALUE_H

#include "codec/tensor/tensor.h"

#include <assert.h>
#include <string.h>

typedef enum __attribute__((packed)) {
    MC_NIL,
    MC_BOOLEAN,
    MC_INT,
    MC_BIG,    /* an integer above INT64_MAX */
    MC_REAL,   /* a float64 on the wire */
    MC_SINGLE, /* a float32 on the wire; also held in `real` */
    MC_STR,    /* valid UTF-8, and terminated */
    MC_BIN,    /* terminated only when it is a map's key */
    MC_EXT,    /* the type byte, then the payload */
    MC_PACKED, /* msgpack that the broker passes on unread; never decoded to */
    MC_LIST,
    MC_MAP,
    MC_TENSOR
} mc_kind;

typedef struct mc_value {
    mc_kind kind;
    uint32_t room : 24; /* of a list or map being built: how many more it may be given */
    uint32_t size;      /* bytes, items or pairs */
    union {
        bool boolean;
        int64_t integer;
        uint64_t big;
        double real;
        const char *bytes;
        struct mc_value *items;
        struct mc_pair *pairs;
        mc_tensor *tensor;
    };
} mc_value;

typedef struct mc_pair {
    mc_value key, value;
} mc_pair;

#define MC_MAX_CAPACITY ((1 << 24) - 1) /* twice what a message may hold */

/* ---- Building. When the arena is out of memory these give nil or do nothing. ---- */

static inline mc_value mc_nil(void) {
    return (mc_value){.kind = MC_NIL};
}
static inline mc_value mc_bool(bool x) {
    return (mc_value){.kind = MC_BOOLEAN, .boolean = x};
}
static inline mc_value mc_int(int64_t x) {
    return (mc_value){.kind = MC_INT, .integer = x};
}
static inline mc_value mc_unsigned(uint64_t x) {
    return (mc_value){.kind = x > INT64_MAX ? MC_BIG : MC_INT, .big = x};
}
static inline mc_value mc_real(double x) {
    return (mc_value){.kind = MC_REAL, .real = x};
}
/* Borrows the text. NULL gives nil. */
static inline mc_value mc_str(const char *text) {
    return text ? (mc_value){.kind = MC_STR, .size = (uint32_t)strlen(text), .bytes = text}
                : mc_nil();
}
static inline mc_pair mc_entry(const char *key, mc_value value) {
    return (mc_pair){mc_str(key), value};
}

static inline mc_value mc_packed(const void *bytes, size_t size) {
    return (mc_value){.kind = MC_PACKED, .size = (uint32_t)size, .bytes = bytes};
}

/* These borrow too. */
static inline mc_value mc_bin(const void *bytes, size_t size) {
    return (mc_value){.kind = MC_BIN, .size = (uint32_t)size, .bytes = bytes};
}
static inline mc_value mc_tensor_over(mc_tensor *tensor) {
    return (mc_value){.kind = MC_TENSOR, .tensor = tensor};
}
static inline mc_value mc_list_over(mc_value *items, size_t count) {
    return (mc_value){.kind = MC_LIST, .size = (uint32_t)count, .items = items};
}

/* A map over the caller's pairs. MC_MAP_OF's last until the end of the enclosing block. */
static inline mc_value mc_map_over(mc_pair *pairs, size_t count) {
    return (mc_value){.kind = MC_MAP, .size = (uint32_t)count, .pairs = pairs};
}
#define MC_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MC_MAP_OF(...)                                                                             \
    mc_map_over((mc_pair[]){__VA_ARGS__}, sizeof((mc_pair[]){__VA_ARGS__}) / sizeof(mc_pair))

mc_value mc_str_copy(mc_arena *arena, const char *text);
/* A copy for showing, by mc_text_clean, of a path or another text that may not be UTF-8. NULL is
 * nil. */
mc_value mc_str_clean(mc_arena *arena, const char *text);
mc_value mc_tensor_value(mc_arena *arena, const mc_tensor *tensor);
mc_value mc_int_list(mc_arena *arena, const int64_t *items, size_t count);

/* Empty, with room for `capacity` calls of mc_list_add or mc_map_add. The key is borrowed. */
mc_value mc_list(mc_arena *arena, size_t capacity);
mc_value mc_map(mc_arena *arena, size_t capacity);

/* The same with its room on the stack, until the end of the enclosing block. */
#define MC_LOCAL_MAP(capacity)                                                                     \
    ((mc_value){                                                                                   \
        .kind = MC_MAP, .room = (capacity), .pairs = (mc_pair[capacity]){{{.kind = MC_NIL}}}})

static inline void mc_list_add(mc_value *list, mc_value item) {
    if (list->kind == MC_NIL)
        return;
    assert(list->kind == MC_LIST && list->room > 0);
    list->room--;
    list->items[list->size++] = item;
}

/* The place for one more pair; NULL for a nil map. */
static inline mc_pair *mc_map_extend(mc_value *map) {
    if (map->kind == MC_NIL)
        return NULL;
    assert(map->kind == MC_MAP && map->room > 0);
    map->room--;
    return &map->pairs[map->size++];
}
static inline void mc_map_add_pair(mc_value *map, mc_pair pair) {
    mc_pair *place = mc_map_extend(map);
    if (place)
        *place = pair;
}
static inline void mc_map_add(mc_value *map, const char *key, mc_value value) {
    mc_pair *place = mc_map_extend(map);
    if (place) {
        place->key = mc_str(key);
        place->value = value;
    }
}

/* A copy of the map in which `key` has this value. Nil counts as an empty map. */
mc_value mc_map_with(mc_arena *arena, mc_value map, const char *key, mc_value value);

/* A deep copy that lives as long as `arena`. Tensors share their buffers. */
mc_value mc_value_copy(mc_arena *arena, mc_value value);

/* ---- Reading. Keys may be str or bin, and a nil value means absent. ---- */

/* Whether a str or bin holds exactly this text. Inline, as with a literal it is a few compares. */
static inline bool mc_value_is(mc_value value, const char *text) {
    return (value.kind == MC_STR || value.kind == MC_BIN) && value.size == strlen(text) &&
           memcmp(value.bytes, text, strlen(text)) == 0;
}

/* Nil if the key is absent, or `map` is no map. */
__attribute__((always_inline)) static inline mc_value mc_map_get(mc_value map, const char *key) {
    for (uint32_t i = 0; map.kind == MC_MAP && i < map.size; i++)
        if (mc_value_is(map.pairs[i].key, key))
            return map.pairs[i].value;
    return mc_nil();
}

/* Whether the map has the key, even with a nil value. */
bool mc_map_has_key(mc_value map, const char *key);

/* Sorts a map's values into `out` by the position of their key in `keys`. Fails on a key that is
 * unknown or repeated; `noun` is what the error calls one ("key", "argument"). Nil is an empty map.
 * At most 64 keys. */
mc_status mc_map_pick(mc_value map, const char *const *keys, size_t count, const char *noun,
                      mc_value *out, mc_error *err);

bool mc_value_equal(mc_value a, mc_value b);

/* For messages: "a string", "a list". */
const char *mc_value_kind_name(mc_value value);

/* Each fails with MC_BAD_ARGUMENT and a text that uses `name`, on nil too. A whole float is an
 * integer, and an integer is a number. */
mc_status mc_as_bool(mc_value value, const char *name, bool *out, mc_error *err);
mc_status mc_as_int(mc_value value, const char *name, int64_t min, int64_t max, int64_t *out,
                    mc_error *err);
mc_status mc_as_unsigned(mc_value value, const char *name, uint64_t *out, mc_error *err);
mc_status mc_as_real(mc_value value, const char *name, double *out, mc_error *err);
mc_status mc_as_text(mc_value value, const char *name, const char **out, mc_error *err);
mc_status mc_as_dtype(mc_value value, const char *name, mc_dtype *out, mc_error *err);
mc_status mc_as_kind(mc_value value, const char *name, mc_kind kind, mc_error *err);

/* The position of the text in `choices`, which ends with NULL. */
mc_status mc_as_choice(mc_value value, const char *name, const char *const *choices, int *out,
                       mc_error *err);

/* A list of at most `capacity` integers. */
mc_status mc_as_ints(mc_value value, const char *name, int32_t capacity, int64_t *out,
                     int32_t *count, mc_error *err);

/* [rows, columns], neither negative. */
mc_status mc_as_block(mc_value value, int64_t out[2], mc_error *err);

#endif
