/* libcbor's streaming decoder reads one token at a time. Its tree would copy every byte string, and
 * allocate whatever a list's header asked for. */
#include "codec/value/cbor.h"

#include "codec/base/text.h"

#include <cbor.h>

enum { MOST_VALUES = 1 << 20, MOST_DEPTH = 24 /* leaves room for the message that carries it */ };

/* ---- Tokens ---- */

typedef enum {
    TOKEN_UNSUPPORTED,
    TOKEN_VALUE,
    TOKEN_BYTES,
    TOKEN_TEXT,
    TOKEN_LIST,
    TOKEN_MAP,
    TOKEN_TAG,
    TOKEN_BREAK
} token_kind;

typedef struct {
    token_kind kind;
    mc_value value;
    const uint8_t *data;
    uint64_t number; /* of bytes, items or pairs; or the tag */
    bool is_open;    /* a list or a map that a break will end */
} token;

static void on_value(void *out, mc_value value) {
    *(token *)out = (token){.kind = TOKEN_VALUE, .value = value};
}

static void on_uint64(void *out, uint64_t number) {
    on_value(out, mc_unsigned(number));
}

static void on_negint64(void *out, uint64_t number) {
    if (number <= INT64_MAX)
        on_value(out, mc_int(-1 - (int64_t)number));
}

#define NARROW_INTEGERS(bits)                                                                      \
    static void on_uint##bits(void *out, uint##bits##_t number) {                                  \
        on_uint64(out, number);                                                                    \
    }                                                                                              \
    static void on_negint##bits(void *out, uint##bits##_t number) {                                \
        on_negint64(out, number);                                                                  \
    }
NARROW_INTEGERS(8)
NARROW_INTEGERS(16)
NARROW_INTEGERS(32)

static void on_float(void *out, float number) {
    on_value(out, mc_real(number));
}

static void on_double(void *out, double number) {
    on_value(out, mc_real(number));
}

static void on_bool(void *out, bool truth) {
    on_value(out, mc_bool(truth));
}

static void on_nil(void *out) {
    on_value(out, mc_nil());
}

static void on_bytes(void *out, cbor_data data, size_t size) {
    *(token *)out = (token){.kind = TOKEN_BYTES, .data = data, .number = size};
}

static void on_text(void *out, cbor_data data, size_t size) {
    *(token *)out = (token){.kind = TOKEN_TEXT, .data = data, .number = size};
}

static void on_list(void *out, size_t count) {
    *(token *)out = (token){.kind = TOKEN_LIST, .number = count};
}

static void on_map(void *out, size_t count) {
    *(token *)out = (token){.kind = TOKEN_MAP, .number = count};
}

static void on_open_list(void *out) {
    *(token *)out = (token){.kind = TOKEN_LIST, .is_open = true};
}

static void on_open_map(void *out) {
    *(token *)out = (token){.kind = TOKEN_MAP, .is_open = true};
}

static void on_tag(void *out, uint64_t tag) {
    *(token *)out = (token){.kind = TOKEN_TAG, .number = tag};
}

static void on_break(void *out) {
    *(token *)out = (token){.kind = TOKEN_BREAK};
}

static void on_pieces(void *out) {
    *(token *)out = (token){.kind = TOKEN_UNSUPPORTED};
}

static const struct cbor_callbacks callbacks = {
    .uint8 = on_uint8,
    .uint16 = on_uint16,
    .uint32 = on_uint32,
    .uint64 = on_uint64,
    .negint8 = on_negint8,
    .negint16 = on_negint16,
    .negint32 = on_negint32,
    .negint64 = on_negint64,
    .byte_string = on_bytes,
    .byte_string_start = on_pieces,
    .string = on_text,
    .string_start = on_pieces,
    .array_start = on_list,
    .indef_array_start = on_open_list,
    .map_start = on_map,
    .indef_map_start = on_open_map,
    .tag = on_tag,
    .float2 = on_float,
    .float4 = on_float,
    .float8 = on_double,
    .undefined = on_nil,
    .null = on_nil,
    .boolean = on_bool,
    .indef_break = on_break,
};

/* ---- Values ---- */

typedef struct {
    mc_arena *arena;
    mc_bytes frame;
    mc_cbor_tag_reader *read_tag;
    size_t at;
    size_t values_left;
    int depth;
} reader;

static mc_status fail_at(const reader *in, const char *fault, mc_error *err) {
    return mc_fail(err, MC_BAD_REQUEST, "at byte %zu, the CBOR %s", in->at, fault);
}

static mc_status read_token(reader *in, token *out, mc_error *err) {
    size_t left = in->frame.size - in->at;
    *out = (token){.kind = TOKEN_UNSUPPORTED};
    if (left == 0)
        return fail_at(in, "is cut short", err);
    struct cbor_decoder_result result =
        cbor_stream_decode(in->frame.data + in->at, left, &callbacks, out);
    if (result.status == CBOR_DECODER_ERROR)
        return fail_at(in, "is malformed", err);
    /* A string's size is checked here too, in case an old libcbor's own sum has wrapped. */
    if (result.status != CBOR_DECODER_FINISHED || result.read > left ||
        (out->data && (out->number >= result.read || out->number > UINT32_MAX)))
        return fail_at(in, "is cut short", err);
    if (out->kind == TOKEN_UNSUPPORTED)
        return fail_at(in, "has a string in pieces, or an integer below -2^63", err);
    in->at += result.read;
    return MC_OK;
}

static mc_status read_value(reader *in, const token *first, mc_value *out, mc_error *err);

static mc_status read_next(reader *in, mc_value *out, mc_error *err) {
    token first;
    MC_TRY(read_token(in, &first, err));
    return read_value(in, &first, out, err);
}

/* The items of a list, or a map's keys and values in turn. They are held in an array that doubles,
 * so memory follows what has been read and not what a header claims. */
static mc_status read_items(reader *in, const token *head, mc_value *list, mc_error *err) {
    uint32_t per_entry = head->kind == TOKEN_MAP ? 2 : 1;
    *list = mc_list(in->arena, 4);
    while (head->is_open || list->size / per_entry < head->number) {
        token first;
        mc_value item;
        MC_TRY(read_token(in, &first, err));
        if (head->is_open && first.kind == TOKEN_BREAK && list->size % per_entry == 0)
            break;
        MC_TRY(read_value(in, &first, &item, err));
        if (list->room == 0) {
            mc_value larger = mc_list(in->arena, 2 * (size_t)list->size);
            for (uint32_t i = 0; i < list->size; i++)
                mc_list_add(&larger, list->items[i]);
            *list = larger;
        }
        mc_list_add(list, item);
        MC_TRY(mc_arena_check(in->arena, err));
    }
    return mc_arena_check(in->arena, err);
}

static mc_status read_map(reader *in, const token *head, mc_value *out, mc_error *err) {
    mc_value items;
    MC_TRY(read_items(in, head, &items, err));
    *out = mc_map(in->arena, items.size / 2);
    for (uint32_t i = 0; i < items.size; i += 2) {
        mc_value key = items.items[i];
        if (key.kind == MC_BIN) /* a key is terminated */
            key.bytes = mc_arena_text(in->arena, key.bytes, key.size);
        mc_map_add_pair(out, (mc_pair){.key = key, .value = items.items[i + 1]});
    }
    return mc_arena_check(in->arena, err);
}

static mc_status read_by_kind(reader *in, const token *first, mc_value *out, mc_error *err) {
    switch (first->kind) {
    case TOKEN_VALUE:
        *out = first->value;
        return MC_OK;
    case TOKEN_BYTES:
        *out = mc_bin(first->data, first->number);
        return MC_OK;
    case TOKEN_TEXT:
        if (!mc_text_is_utf8((const char *)first->data, first->number))
            return fail_at(in, "has had text that is not UTF-8", err);
        *out =
            (mc_value){.kind = MC_STR,
                       .size = (uint32_t)first->number,
                       .bytes = mc_arena_text(in->arena, (const char *)first->data, first->number)};
        return mc_arena_check(in->arena, err);
    case TOKEN_LIST:
        return read_items(in, first, out, err);
    case TOKEN_MAP:
        return read_map(in, first, out, err);
    case TOKEN_TAG:
        MC_TRY(read_next(in, out, err));
        MC_TRY(in->read_tag(in->arena, in->frame, first->number, out, err));
        return mc_arena_check(in->arena, err);
    case TOKEN_BREAK:
    case TOKEN_UNSUPPORTED:
        break;
    }
    return fail_at(in, "has had a break where a value was due", err);
}

static mc_status read_value(reader *in, const token *first, mc_value *out, mc_error *err) {
    if (in->depth == MOST_DEPTH)
        return mc_fail(err, MC_TOO_LARGE, "the CBOR nests more than %d deep", MOST_DEPTH);
    if (in->values_left == 0)
        return mc_fail(err, MC_TOO_LARGE, "the CBOR has more than %d values", MOST_VALUES);
    in->values_left--;
    in->depth++;
    mc_status status = read_by_kind(in, first, out, err);
    in->depth--;
    return status;
}

mc_status mc_cbor_decode(mc_arena *arena, mc_bytes frame, mc_cbor_tag_reader *read_tag,
                         mc_value *out, mc_error *err) {
    reader in = {.arena = arena, .frame = frame, .read_tag = read_tag, .values_left = MOST_VALUES};
    MC_TRY(read_next(&in, out, err));
    return in.at == frame.size ? MC_OK : fail_at(&in, "has ended, and more bytes follow", err);
}
