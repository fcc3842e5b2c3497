#include "codec/message.h"
#include "codec/scan.h"
#include "codec/tensor_map.h"
#include "codec/text.h"

#include <msgpack.h>

/* The scan has counted the values and the text, so one allocation holds them all. Decoding goes on
 * past a fault, and keeps the first. */
typedef struct {
    mc_arena *arena;
    mc_frame_set frames;
    mc_status status;
    mc_error *err;
    mc_value *values;
    char *text;
} decoder;

static mc_value convert_other(decoder *d, const msgpack_object *from);

static mc_value fail_text(decoder *d) {
    if (!d->status)
        d->status = mc_fail(d->err, MC_BAD_REQUEST, "a string is not UTF-8; send bytes as bin");
    return mc_nil();
}

static inline mc_value convert(decoder *d, const msgpack_object *from) {
    if (from->type != MSGPACK_OBJECT_STR)
        return convert_other(d, from);
    const char *bytes = from->via.str.ptr;
    char *copy = d->text;
    uint32_t size = from->via.str.size, all_bits = 0;
    for (uint32_t i = 0; i < size; i++)
        all_bits |= (uint8_t)(copy[i] = bytes[i]);
    d->text += (size_t)size + 1;
    if (all_bits >= 0x80 && !mc_text_is_utf8(copy, size))
        return fail_text(d);
    return (mc_value){MC_STR, size, .bytes = copy};
}

static mc_value convert_bin_key(decoder *d, const msgpack_object_bin *from) {
    const char *copy = mc_arena_text(d->arena, from->ptr, from->size);
    return copy ? (mc_value){MC_BIN, from->size, .bytes = copy} : mc_nil();
}

static mc_value convert_list(decoder *d, const msgpack_object_array *from) {
    mc_value *items = d->values;
    d->values += from->size;
    for (uint32_t i = 0; i < from->size; i++) {
        mc_status before = d->status;
        items[i] = convert(d, &from->ptr[i]);
        if (d->status != before)
            mc_error_prefix(d->err, "item %u", i);
    }
    return (mc_value){MC_LIST, from->size, .items = items};
}

static mc_value convert_map(decoder *d, const msgpack_object_map *from) {
    mc_value map = mc_map_over((mc_pair *)d->values, from->size);
    bool has_data = false;
    d->values += 2 * (size_t)from->size;
    for (uint32_t i = 0; i < from->size; i++) {
        const msgpack_object *name = &from->ptr[i].key;
        mc_value key = name->type == MSGPACK_OBJECT_BIN ? convert_bin_key(d, &name->via.bin)
                                                        : convert(d, name);
        mc_status before = d->status;
        map.pairs[i] = (mc_pair){key, convert(d, &from->ptr[i].val)};
        if (d->status != before && (key.kind == MC_STR || key.kind == MC_BIN))
            mc_error_prefix(d->err, "%.40s", key.bytes);
        has_data |= mc_value_is(key, "data");
    }
    if (d->status || !has_data)
        return map;
    d->status = mc_tensor_from_map(d->arena, &d->frames, &map, d->err);
    return d->status ? mc_nil() : map;
}

static mc_value convert_other(decoder *d, const msgpack_object *from) {
    switch (from->type) {
    case MSGPACK_OBJECT_BOOLEAN:
        return mc_bool(from->via.boolean);
    case MSGPACK_OBJECT_POSITIVE_INTEGER:
        return (mc_value){from->via.u64 > INT64_MAX ? MC_BIG : MC_INT, .big = from->via.u64};
    case MSGPACK_OBJECT_NEGATIVE_INTEGER:
        return mc_int(from->via.i64);
    case MSGPACK_OBJECT_FLOAT32:
        return (mc_value){MC_SINGLE, .real = from->via.f64};
    case MSGPACK_OBJECT_FLOAT64:
        return mc_real(from->via.f64);

    case MSGPACK_OBJECT_BIN:
        return (mc_value){MC_BIN, from->via.bin.size, .bytes = from->via.bin.ptr};
    case MSGPACK_OBJECT_EXT: /* on the wire, the type byte is just before the payload */
        return (mc_value){MC_EXT, from->via.ext.size + 1, .bytes = from->via.ext.ptr - 1};
    case MSGPACK_OBJECT_ARRAY:
        return convert_list(d, &from->via.array);
    case MSGPACK_OBJECT_MAP:
        return convert_map(d, &from->via.map);
    default:
        return mc_nil();
    }
}

static mc_status unpack(decoder *d, const uint8_t *data, mc_extent extent, mc_value *out) {
    for (size_t i = 0; i < d->frames.count; i++)
        MC_TRY(mc_arena_adopt(d->arena, mc_bytes_ref(d->frames.frames[i]), d->err));
    msgpack_zone zone;
    msgpack_object object;
    d->values = mc_arena_alloc(d->arena, 1, (extent.values - 1) * sizeof(mc_value) + extent.text);
    if (!d->values || !msgpack_zone_init(&zone, (extent.values + 1) * sizeof object))
        return mc_fail_memory(d->err);
    d->text = (char *)(d->values + extent.values - 1);
    /* The scan has passed, so only memory can fail. */
    if (msgpack_unpack((const char *)data, extent.bytes, NULL, &zone, &object) > 0)
        *out = convert(d, &object);
    else
        d->status = mc_fail_memory(d->err);
    msgpack_zone_destroy(&zone);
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
