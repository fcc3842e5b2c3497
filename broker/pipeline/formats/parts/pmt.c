/* A PMT is a type byte and then big-endian fields. */
#include "broker/pipeline/formats/parts/pmt.h"

#include "broker/pipeline/formats/parts/fields.h"

enum {
    PMT_TRUE,
    PMT_FALSE,
    PMT_SYMBOL,
    PMT_INT32,
    PMT_REAL,
    PMT_COMPLEX,
    PMT_NIL,
    PMT_PAIR,
    PMT_VECTOR,
    PMT_DICT, /* one cell: a pair of key and value, then the next cell or nil */
    PMT_TYPED_VECTOR,
    PMT_UINT64,
    PMT_TUPLE,
    PMT_INT64
};

/* The elements of typed vectors. */
typedef enum { U8, S8, U16, S16, U32, S32, U64, S64, F32, F64, C32, C64, ELEMENT_TYPES } element;

static const uint8_t element_bytes[ELEMENT_TYPES] = {1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 8, 16};

enum { MOST_DEPTH = 10 }; /* a level may give two, and the message that carries it needs some */

/* ---- Reading. After a fault each function does nothing, and gives nil or 0. ---- */

typedef struct {
    mc_arena *arena;
    mc_bytes bytes;
    size_t at;
    size_t promised; /* bytes that the unread items of open lists will take at least */
    int depth;
    const char *fault;
} reader;

static bool fail(reader *in, const char *fault) {
    if (!in->fault)
        in->fault = fault;
    return false;
}

static bool has(reader *in, uint64_t bytes) {
    return !in->fault && (bytes <= in->bytes.size - in->at || fail(in, "it is cut short"));
}

static uint64_t read_number(reader *in, size_t bytes) {
    uint64_t number = 0;
    if (!has(in, bytes))
        return 0;
    for (size_t i = 0; i < bytes; i++)
        number = number << 8 | in->bytes.data[in->at++];
    return number;
}

/* Passes the type byte if it comes next. */
static bool take(reader *in, uint8_t type) {
    bool is_next = has(in, 1) && in->bytes.data[in->at] == type;
    in->at += is_next;
    return is_next;
}

static mc_value list_of_two(reader *in, mc_value first, mc_value second) {
    mc_value list = mc_list(in->arena, 2);
    mc_list_add(&list, first);
    mc_list_add(&list, second);
    return list;
}

static mc_value read_element(reader *in, element type) {
    if (type == C32 || type == C64) {
        mc_value real = read_element(in, type == C32 ? F32 : F64);
        return list_of_two(in, real, read_element(in, type == C32 ? F32 : F64));
    }
    uint64_t bits = read_number(in, element_bytes[type]);
    union {
        uint32_t bits;
        float real;
    } single = {.bits = (uint32_t)bits};
    union {
        uint64_t bits;
        double real;
    } wide = {.bits = bits};
    if (type == F32 || type == F64)
        return mc_real(type == F32 ? single.real : wide.real);
    if (type == U8 || type == U16 || type == U32 || type == U64)
        return mc_unsigned(bits);
    uint64_t sign = UINT64_C(1) << (8 * element_bytes[type] - 1);
    return (mc_value){.kind = MC_INT, .big = (bits ^ sign) - sign};
}

static mc_value read_typed_vector(reader *in) {
    uint64_t type = read_number(in, 1), count = read_number(in, 4), padding = read_number(in, 1);
    if (type >= ELEMENT_TYPES)
        fail(in, "a vector has an unknown type");
    if (in->fault || !has(in, padding + count * element_bytes[type]))
        return mc_nil();
    in->at += padding;
    mc_value list = mc_list(in->arena, count);
    for (uint64_t i = 0; i < count; i++)
        mc_list_add(&list, read_element(in, (element)type));
    return list;
}

static mc_value read_value(reader *in);

static mc_value read_list(reader *in) {
    uint64_t count = read_number(in, 4);
    if (!has(in, in->promised + count))
        return mc_nil();
    mc_value list = mc_list(in->arena, count);
    in->promised += count;
    for (uint64_t i = 0; i < count; i++) {
        in->promised--;
        mc_list_add(&list, read_value(in));
    }
    return list;
}

static void append(reader *in, mc_value *list, mc_value item) {
    if (list->room == 0) {
        mc_value larger = mc_list(in->arena, 2 * (size_t)list->size + 2);
        for (uint32_t i = 0; i < list->size; i++)
            mc_list_add(&larger, list->items[i]);
        *list = larger;
    }
    mc_list_add(list, item);
}

/* A pair's second half may be the next pair, as in Lisp. Such a chain is one list, however long. */
static mc_value read_pairs(reader *in) {
    mc_value list = mc_nil();
    do
        append(in, &list, read_value(in));
    while (take(in, PMT_PAIR));
    if (!take(in, PMT_NIL))
        append(in, &list, read_value(in));
    return list;
}

/* With a key that is not text, it is a list of [key, value]. */
static mc_value read_dict(reader *in) {
    mc_value cells = mc_nil();
    bool is_map = true;
    do {
        if (!take(in, PMT_PAIR))
            fail(in, "a dict has an entry that is no pair");
        mc_value key = read_value(in);
        is_map = is_map && key.kind == MC_STR;
        append(in, &cells, list_of_two(in, key, read_value(in)));
    } while (take(in, PMT_DICT));
    if (!take(in, PMT_NIL))
        fail(in, "a dict does not end with nil");
    if (!is_map || in->fault || mc_arena_check(in->arena, &(mc_error){0}))
        return cells;
    mc_value map = mc_map(in->arena, cells.size);
    for (const mc_value *cell = cells.items; cell < cells.items + cells.size; cell++)
        mc_map_add_pair(&map, (mc_pair){.key = cell->items[0], .value = cell->items[1]});
    return map;
}

static mc_value read_symbol(reader *in) {
    size_t size = read_number(in, 2);
    if (!has(in, size))
        return mc_nil();
    in->at += size;
    return mc_text_or_bytes(in->arena, in->bytes.data + in->at - size, size);
}

static mc_value read_by_type(reader *in, uint64_t type) {
    switch (type) {
    case PMT_TRUE:
    case PMT_FALSE:
        return mc_bool(type == PMT_TRUE);
    case PMT_NIL:
        return mc_nil();
    case PMT_SYMBOL:
        return read_symbol(in);
    case PMT_INT32:
        return read_element(in, S32);
    case PMT_INT64:
        return read_element(in, S64);
    case PMT_UINT64:
        return read_element(in, U64);
    case PMT_REAL:
        return read_element(in, F64);
    case PMT_COMPLEX:
        return read_element(in, C64);
    case PMT_PAIR:
        return read_pairs(in);
    case PMT_DICT:
        return read_dict(in);
    case PMT_VECTOR:
    case PMT_TUPLE:
        return read_list(in);
    case PMT_TYPED_VECTOR:
        return read_typed_vector(in);
    default:
        fail(in, "a value has an unknown type");
        return mc_nil();
    }
}

static mc_value read_value(reader *in) {
    uint64_t type = read_number(in, 1);
    if (in->depth == MOST_DEPTH)
        fail(in, "its values nest more than 10 deep");
    if (in->fault)
        return mc_nil();
    in->depth++;
    mc_value value = read_by_type(in, type);
    in->depth--;
    return value;
}

mc_status mc_pmt_read(mc_arena *arena, mc_bytes bytes, size_t *at, mc_value *out, mc_error *err) {
    assert(*at <= bytes.size);
    reader in = {.arena = arena, .bytes = bytes, .at = *at};
    *out = read_value(&in);
    *at = in.at;
    if (in.fault)
        return mc_fail(err, MC_BAD_REQUEST, "at byte %zu, %s", in.at, in.fault);
    return mc_arena_check(arena, err);
}

/* ---- Writing ---- */

/* A type byte, and a field of `bytes`, which may be 0. */
static void put(mc_pmt_writer *to, uint8_t type, uint64_t field, size_t bytes) {
    if (to->data) {
        to->data[to->size] = type;
        for (size_t i = 1; i <= bytes; i++)
            to->data[to->size + i] = (uint8_t)(field >> 8 * (bytes - i));
    }
    to->size += 1 + bytes;
}

static mc_status write_symbol(mc_pmt_writer *to, mc_value text, mc_error *err) {
    if (text.size > UINT16_MAX)
        return mc_fail(err, MC_UNSUPPORTED, "GNU Radio's text has at most %d bytes", UINT16_MAX);
    put(to, PMT_SYMBOL, text.size, 2);
    if (to->data && text.size)
        memcpy(to->data + to->size, text.bytes, text.size);
    to->size += text.size;
    return MC_OK;
}

static mc_status write_dict(mc_pmt_writer *to, mc_value map, mc_error *err) {
    for (uint32_t i = 0; i < map.size; i++) {
        put(to, PMT_DICT, 0, 0);
        put(to, PMT_PAIR, 0, 0);
        MC_TRY(mc_pmt_write(to, map.pairs[i].key, err));
        MC_TRY(mc_pmt_write(to, map.pairs[i].value, err));
    }
    put(to, PMT_NIL, 0, 0);
    return MC_OK;
}

mc_status mc_pmt_write(mc_pmt_writer *to, mc_value value, mc_error *err) {
    bool is_narrow = value.kind == MC_INT && value.integer == (int32_t)value.integer;
    switch (value.kind) {
    case MC_NIL:
        put(to, PMT_NIL, 0, 0);
        return MC_OK;
    case MC_BOOLEAN:
        put(to, value.boolean ? PMT_TRUE : PMT_FALSE, 0, 0);
        return MC_OK;
    case MC_INT:
        put(to, is_narrow ? PMT_INT32 : PMT_INT64, value.big, is_narrow ? 4 : 8);
        return MC_OK;
    case MC_BIG:
        put(to, PMT_UINT64, value.big, 8);
        return MC_OK;
    case MC_REAL:
    case MC_SINGLE:
        put(to, PMT_REAL, value.big, 8); /* the same bits */
        return MC_OK;
    case MC_STR:
    case MC_BIN:
        return write_symbol(to, value, err);
    case MC_LIST:
        put(to, PMT_TUPLE, value.size, 4);
        for (uint32_t i = 0; i < value.size; i++)
            MC_TRY(mc_pmt_write(to, value.items[i], err));
        return MC_OK;
    case MC_MAP:
        return write_dict(to, value, err);
    case MC_EXT:
    case MC_PACKED:
    case MC_TENSOR:
        break;
    }
    return mc_fail(err, MC_UNSUPPORTED, "a tag cannot hold %s", mc_value_kind_name(value));
}
