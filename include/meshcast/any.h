/* The values that requests and replies hold, for clients and plugins alike. A value borrows all
 * that it points to. Nothing here needs the library. */
#ifndef MESHCAST_ANY_H
#define MESHCAST_ANY_H

#include "meshcast/dtype.h"

#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MC_ARRAY_DIMS 8

/* A dense, row-major tensor. To pass your own, zero it and set the first four fields. */
typedef struct {
    mc_dtype dtype;
    int32_t ndim;
    int64_t shape[MC_ARRAY_DIMS];
    void *data; /* in one that you were given: aligned for the dtype, and not to be written */

    /* With NULL, meshcast copies your data. Otherwise it borrows the data and scales, and calls
     * this when it is done with them: once each time the array is passed, on any thread, and also
     * if the call fails. */
    void (*release)(void *context);
    void *context;

    /* A scaled float8 tensor has a row-major matrix of scales, one per block. */
    void *scales;
    int64_t block[2];     /* rows and columns; 0 is the whole extent */
    mc_dtype scale_dtype; /* MC_FLOAT32, or with `inverse` also MC_E8M0 */
    bool inverse;         /* x = q * scale, rather than q / scale */

    /* Set in the arrays that meshcast gives you. Those are passed back without a copy. */
    bool on_device; /* `data` and `scales` are GPU memory */
    int64_t count;  /* of elements */
    size_t bytes;   /* of `data` */
    const void *origin;
} mc_array;

/* Public: never renumbered. */
typedef enum {
    MC_ANY_NIL = 0, /* also what is absent */
    MC_ANY_BOOL = 1,
    MC_ANY_INT = 2,
    MC_ANY_BIG = 3, /* an integer above INT64_MAX */
    MC_ANY_REAL = 4,
    MC_ANY_TEXT = 5, /* UTF-8; terminated in the values that you are given */
    MC_ANY_BYTES = 6,
    MC_ANY_EXT = 7, /* a msgpack extension: its type byte, then its payload */
    MC_ANY_LIST = 8,
    MC_ANY_MAP = 9,
    MC_ANY_ARRAY = 10
} mc_any_kind;

/* Zeroed, it is nil. */
typedef struct mc_any {
    mc_any_kind kind;
    size_t size; /* bytes, items or pairs */
    union {
        bool boolean;
        int64_t integer;
        uint64_t big;
        double real;
        const char *text; /* of TEXT, BYTES and EXT */
        const struct mc_any *items;
        const struct mc_any_pair *pairs;
        const mc_array *array;
    };
} mc_any;

typedef struct mc_any_pair {
    mc_any key, value;
} mc_any_pair;

/* ---- Building ---- */

static inline mc_any mc_any_of(mc_any_kind kind, size_t size) {
    mc_any any;
    any.kind = kind;
    any.size = size;
    any.big = 0;
    return any;
}

static inline mc_any mc_any_nil(void) {
    return mc_any_of(MC_ANY_NIL, 0);
}

static inline mc_any mc_any_bool(bool boolean) {
    mc_any any = mc_any_of(MC_ANY_BOOL, 0);
    any.boolean = boolean;
    return any;
}

static inline mc_any mc_any_int(int64_t integer) {
    mc_any any = mc_any_of(MC_ANY_INT, 0);
    any.integer = integer;
    return any;
}

static inline mc_any mc_any_real(double real) {
    mc_any any = mc_any_of(MC_ANY_REAL, 0);
    any.real = real;
    return any;
}

/* NULL gives nil. */
static inline mc_any mc_any_text(const char *text) {
    mc_any any = text ? mc_any_of(MC_ANY_TEXT, strlen(text)) : mc_any_nil();
    any.text = text;
    return any;
}

static inline mc_any mc_any_bytes(const void *bytes, size_t size) {
    mc_any any = mc_any_of(MC_ANY_BYTES, size);
    any.text = (const char *)bytes;
    return any;
}

static inline mc_any mc_any_array(const mc_array *array) {
    mc_any any = mc_any_of(MC_ANY_ARRAY, 0);
    any.array = array;
    return any;
}

static inline mc_any mc_any_list(const mc_any *items, size_t count) {
    mc_any any = mc_any_of(MC_ANY_LIST, count);
    any.items = items;
    return any;
}

static inline mc_any mc_any_map(const mc_any_pair *pairs, size_t count) {
    mc_any any = mc_any_of(MC_ANY_MAP, count);
    any.pairs = pairs;
    return any;
}

static inline mc_any_pair mc_key(const char *key, mc_any value) {
    mc_any_pair pair = {mc_any_text(key), value};
    return pair;
}

/* For C: MC_MAP_FROM(mc_key("ms", mc_any_int(5))). They last until the enclosing block ends. */
#define MC_LIST_FROM(...)                                                                          \
    mc_any_list((mc_any[]){__VA_ARGS__}, sizeof((mc_any[]){__VA_ARGS__}) / sizeof(mc_any))
#define MC_MAP_FROM(...)                                                                           \
    mc_any_map((mc_any_pair[]){__VA_ARGS__},                                                       \
               sizeof((mc_any_pair[]){__VA_ARGS__}) / sizeof(mc_any_pair))

/* ---- Reading ---- */

/* Nil if the key is absent, or `map` is no map. */
static inline mc_any mc_any_get(mc_any map, const char *key) {
    for (size_t i = 0; map.kind == MC_ANY_MAP && i < map.size; i++) {
        mc_any name = map.pairs[i].key;
        if ((name.kind == MC_ANY_TEXT || name.kind == MC_ANY_BYTES) && name.size == strlen(key) &&
            memcmp(name.text, key, name.size) == 0)
            return map.pairs[i].value;
    }
    return mc_any_nil();
}

/* Nil past the end, or if `list` is no list. */
static inline mc_any mc_any_at(mc_any list, size_t index) {
    return list.kind == MC_ANY_LIST && index < list.size ? list.items[index] : mc_any_nil();
}

#ifdef __cplusplus
}
#endif
#endif
