#include "codec/base/text.h"
#include "codec/msgpack/message.h"
#include "codec/msgpack/scan.h"
#include "codec/msgpack/tensor_map.h"

/* The scan has checked every size, and counted the values and the text, so one allocation holds
 * them all. Decoding goes on past a fault, and keeps the first. msgpack-c's reader would build a
 * second tree first, which took a fifth of a worker's time for a small call. */
typedef struct {
    mc_arena *arena;
    mc_frame_set frames;
    mc_status status;
    mc_error *err;
    const uint8_t *at;
    mc_value *values;
    char *text;
} decoder;

static mc_value read_other(decoder *d, uint8_t tag);

static mc_value fail_text(decoder *d) {
    if (!d->status)
        d->status = mc_fail(d->err, MC_BAD_REQUEST, "a string is not UTF-8; send bytes as bin");
    return mc_nil();
}

static inline mc_value copy_text(decoder *d, const uint8_t *bytes, uint32_t size) {
    char *copy = d->text;
    uint32_t all_bits = 0;
    for (uint32_t i = 0; i < size; i++) {
        all_bits |= bytes[i];
        copy[i] = (char)bytes[i];
    }
    d->text += (size_t)size + 1;
    if (all_bits >= 0x80 && !mc_text_is_utf8(copy, size))
        return fail_text(d);
    return (mc_value){.kind = MC_STR, .size = size, .bytes = copy};
}

static inline mc_value read_text(decoder *d, uint32_t size) {
    d->at += size;
    return copy_text(d, d->at - size, size);
}

static inline mc_value read_value(decoder *d) {
    uint8_t tag = *d->at++;
    return (tag & 0xE0) == 0xA0 ? read_text(d, tag & 31U) : read_other(d, tag);
}

static mc_value read_list(decoder *d, uint32_t size) {
    mc_value *items = d->values;
    d->values += size;
    for (uint32_t i = 0; i < size; i++) {
        mc_status before = d->status;
        items[i] = read_value(d);
        if (d->status != before)
            mc_error_prefix(d->err, "item %u", i);
    }
    return mc_list_over(items, size);
}

static mc_value read_key(decoder *d) {
    mc_value key = read_value(d);
    if (key.kind == MC_BIN && !(key.bytes = mc_arena_text(d->arena, key.bytes, key.size)))
        return mc_nil();
    return key;
}

/* Big-endian, of 2^order bytes. */
static uint64_t read_number(decoder *d, int order) {
    uint64_t number = 0;
    for (int i = 0; i < 1 << order; i++)
        number = number << 8 | *d->at++;
    return number;
}

static mc_value read_bytes(decoder *d, mc_kind kind, uint64_t size) {
    d->at += size;
    return (mc_value){.kind = kind, .size = (uint32_t)size, .bytes = (const char *)d->at - size};
}

/* Many libraries send bytes as str. So a str under the key `data` stays in the frame, unchecked and
 * unterminated, until it is known whether its map is a tensor. */
static mc_value read_data(decoder *d) {
    if (!mc_is_str_tag(*d->at))
        return read_value(d);
    uint8_t tag = *d->at++;
    return read_bytes(d, MC_STR, tag < 0xC0 ? tag & 31U : read_number(d, tag - 0xD9));
}

static mc_value finish_map_with_data(decoder *d, mc_value map) {
    mc_value tensor = map;
    if (!d->status) {
        d->status = mc_tensor_from_map(d->arena, &d->frames, &tensor, d->err);
        if (d->status || tensor.kind != MC_MAP)
            return d->status ? mc_nil() : tensor;
    }
    for (mc_pair *pair = map.pairs; pair < map.pairs + map.size; pair++) {
        mc_status before = d->status;
        if (pair->value.kind == MC_STR && mc_value_is(pair->key, "data"))
            pair->value = copy_text(d, (const uint8_t *)pair->value.bytes, pair->value.size);
        if (d->status != before)
            mc_error_prefix(d->err, "data");
    }
    return map;
}

static mc_value read_map(decoder *d, uint32_t size) {
    mc_value map = mc_map_over((mc_pair *)d->values, size);
    bool has_data = false;
    d->values += 2 * (size_t)size;
    for (uint32_t i = 0; i < size; i++) {
        mc_value key = read_key(d);
        mc_status before = d->status;
        bool is_data = mc_value_is(key, "data");
        map.pairs[i] = (mc_pair){key, is_data ? read_data(d) : read_value(d)};
        if (d->status != before && (key.kind == MC_STR || key.kind == MC_BIN))
            mc_error_prefix(d->err, "%.40s", key.bytes);
        has_data |= is_data;
    }
    return has_data ? finish_map_with_data(d, map) : map;
}

static mc_value read_real(decoder *d, bool is_single) {
    union {
        uint64_t bits;
        double real;
    } wide = {read_number(d, is_single ? 2 : 3)};
    union {
        uint32_t bits;
        float real;
    } single = {(uint32_t)wide.bits};
    return is_single ? (mc_value){.kind = MC_SINGLE, .real = single.real} : mc_real(wide.real);
}

static mc_value read_other(decoder *d, uint8_t tag) {
    uint64_t number, sign;
    switch (tag) {
    case 0x00 ... 0x7F:
        return mc_int(tag);
    case 0x80 ... 0x8F:
        return read_map(d, tag & 15U);
    case 0x90 ... 0x9F:
        return read_list(d, tag & 15U);
    case 0xC2 ... 0xC3:
        return mc_bool(tag & 1);
    case 0xC4 ... 0xC6:
        return read_bytes(d, MC_BIN, read_number(d, tag - 0xC4));
    case 0xC7 ... 0xC9:
        return read_bytes(d, MC_EXT, read_number(d, tag - 0xC7) + 1);
    case 0xCA ... 0xCB:
        return read_real(d, tag == 0xCA);
    case 0xCC ... 0xCF:
        number = read_number(d, tag - 0xCC);
        return mc_unsigned(number);
    case 0xD0 ... 0xD3:
        sign = UINT64_C(1) << ((8 << (tag - 0xD0)) - 1);
        return (mc_value){.kind = MC_INT, .big = (read_number(d, tag - 0xD0) ^ sign) - sign};
    case 0xD4 ... 0xD8:
        return read_bytes(d, MC_EXT, (1U << (tag - 0xD4)) + 1);
    case 0xD9 ... 0xDB:
        return read_text(d, (uint32_t)read_number(d, tag - 0xD9));
    case 0xDC ... 0xDD:
        return read_list(d, (uint32_t)read_number(d, tag - 0xDB));
    case 0xDE ... 0xDF:
        return read_map(d, (uint32_t)read_number(d, tag - 0xDD));
    case 0xE0 ... 0xFF:
        return mc_int(tag - 256);
    default:
        return mc_nil();
    }
}

static mc_status unpack(decoder *d, const uint8_t *data, mc_extent extent, mc_value *out) {
    for (size_t i = 0; i < d->frames.count; i++)
        if (d->frames.frames[i].owner)
            MC_TRY(mc_arena_adopt(d->arena, mc_bytes_ref(d->frames.frames[i]), d->err));
    d->values = mc_arena_alloc(d->arena, 1, (extent.values - 1) * sizeof(mc_value) + extent.text);
    if (!d->values)
        return mc_fail_memory(d->err);
    d->text = (char *)(d->values + extent.values - 1);
    d->at = data;
    *out = read_value(d);
    MC_TRY(mc_arena_check(d->arena, d->err));
    return d->status;
}

mc_status mc_decode(mc_arena *arena, const mc_bytes *frames, size_t count, mc_value *out,
                    mc_error *err) {
    mc_extent extent;
    *out = mc_nil();
    MC_TRY(mc_scan(frames[0].data, frames[0].size, MC_MAX_VALUES, &extent, err));
    decoder d = {arena, {frames, count, mc_arena_alloc(arena, count, sizeof(bool))}, MC_OK, err};
    if (!d.frames.named)
        return mc_fail_memory(err);
    MC_TRY(unpack(&d, frames[0].data, extent, out));
    if (extent.bytes < frames[0].size && out->kind != MC_MAP)
        return mc_fail(err, MC_BAD_REQUEST, "the frame is not a msgpack map%s",
                       frames[0].data[0] == '{' ? "; it looks like JSON" : "");
    if (extent.bytes < frames[0].size)
        return mc_fail(err, MC_BAD_REQUEST, "%zu trailing bytes follow the msgpack map",
                       frames[0].size - extent.bytes);
    /* A NumPy scalar gains a shape when it is sent on, and whoever got it could not read that. */
    if (extent.at_depth_limit && mc_value_depth(*out) > MC_MAX_DEPTH)
        return mc_fail(err, MC_TOO_LARGE, "lists, maps and tensors' shapes nest more than %d deep",
                       MC_MAX_DEPTH);
    for (size_t i = 1; i < count; i++)
        if (frames[i].size && !d.frames.named[i])
            return mc_fail(err, MC_BAD_REQUEST, "no tensor's data names frame %zu (%zu bytes)", i,
                           frames[i].size);
    return MC_OK;
}

mc_status mc_decode_next(mc_arena *arena, const mc_bytes *frames, size_t count, size_t *offset,
                         mc_value *out, mc_error *err) {
    const uint8_t *data = frames[0].data + *offset;
    size_t left = frames[0].size - *offset;
    mc_extent extent;
    *out = mc_nil();
    *offset = frames[0].size;
    MC_TRY(mc_scan(data, left, MC_MAX_RECORD_VALUES, &extent, err));
    *offset -= left - extent.bytes;
    decoder d = {arena, {frames, count, NULL}, MC_OK, err};
    return unpack(&d, data, extent, out);
}
