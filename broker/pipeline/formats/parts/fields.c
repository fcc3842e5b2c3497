#include "broker/pipeline/formats/parts/fields.h"

#include "codec/base/text.h"
#include "codec/compression/decompress.h"
#include "codec/value/json.h"

mc_status mc_read_json_map(mc_arena *arena, mc_bytes text, mc_value *out, mc_error *err) {
    if (text.size > MC_MOST_JSON_BYTES)
        return mc_fail(err, MC_TOO_LARGE, "its JSON has more than %d bytes", MC_MOST_JSON_BYTES);
    MC_TRY(mc_json_decode(arena, text, out, err));
    return mc_as_kind(*out, "its JSON", MC_MAP, err);
}

/* ---- Arrays ---- */

mc_status mc_read_layout(mc_value dtype_name, mc_value shape, mc_axis_order order, mc_tensor *out,
                         mc_error *err) {
    mc_dtype dtype;
    int64_t given[MC_TENSOR_DIMS], sizes[MC_TENSOR_DIMS];
    int32_t ndim;
    MC_TRY(mc_as_dtype(dtype_name, "dtype", &dtype, err));
    MC_TRY(mc_as_ints(shape, "shape", MC_TENSOR_DIMS, given, &ndim, err));
    for (int32_t i = 0; i < ndim; i++)
        sizes[i] = given[order == MC_FASTEST_AXIS_FIRST ? ndim - 1 - i : i];
    return mc_tensor_init(out, dtype, ndim, sizes, err);
}

static mc_status check_plain_size(const mc_tensor *layout, mc_bytes bytes, mc_error *err) {
    if (bytes.size == layout->data.size)
        return MC_OK;
    return mc_fail(err, MC_BAD_REQUEST, "%s needs %zu bytes, and there are %zu",
                   mc_tensor_text(layout).text, layout->data.size, bytes.size);
}

mc_status mc_view_array(mc_arena *arena, mc_tensor layout, mc_bytes bytes, mc_value *out,
                        mc_error *err) {
    MC_TRY(check_plain_size(&layout, bytes, err));
    layout.data = bytes;
    *out = mc_tensor_value(arena, &layout);
    return mc_arena_check(arena, err);
}

mc_value mc_view_bytes(mc_arena *arena, mc_bytes bytes) {
    mc_tensor view = {.dtype = MC_UINT8, .ndim = 1, .shape = {(int64_t)bytes.size}, .data = bytes};
    return mc_tensor_value(arena, &view);
}

/* It reads only the header, so that a worker is not asked for memory that nothing could fill. */
static mc_status check_compressed(const mc_format_reader *reader, const mc_wire_array *array,
                                  mc_error *err) {
    const mc_tensor *layout = &array->layout;
    if (layout->data.size > reader->message_bytes)
        return mc_fail(err, MC_TOO_LARGE,
                       "%s has %zu bytes once decompressed; limits.message_bytes is %zu",
                       mc_tensor_text(layout).text, layout->data.size, reader->message_bytes);
    mc_compressed input = {.compression = strcmp(array->codec, "bslz4") == 0 ? MC_BSLZ4 : MC_LZ4,
                           .data = array->bytes.data,
                           .size = array->bytes.size,
                           .array_bytes = layout->data.size,
                           .element_bytes = mc_dtype_bytes(layout->dtype)};
    mc_status status = mc_compressed_check(&input, err);
    if (status)
        mc_error_prefix(err, "it is not %s of %s", array->codec, mc_tensor_text(layout).text);
    return status;
}

mc_status mc_take_array(const mc_format_reader *reader, mc_arena *arena, const mc_wire_array *array,
                        mc_stream_message *message, mc_error *err) {
    const mc_tensor *layout = &array->layout;
    bool needs_swap = array->is_big_endian && mc_dtype_bytes(layout->dtype) > 1;
    if (!array->codec && !needs_swap)
        return mc_view_array(arena, *layout, array->bytes, &message->x, err);

    assert(reader->format->may_be_compressed);
    MC_TRY(array->codec ? check_compressed(reader, array, err)
                        : check_plain_size(layout, array->bytes, err));
    mc_value args = mc_map(arena, 4);
    mc_map_add(&args, "codec", mc_str(array->codec ? array->codec : "none"));
    mc_map_add(&args, "dtype", mc_str(mc_dtype_name(layout->dtype)));
    mc_map_add(&args, "shape", mc_int_list(arena, layout->shape, (size_t)layout->ndim));
    if (needs_swap)
        mc_map_add(&args, "big_endian", mc_bool(true));
    message->x = mc_view_bytes(arena, array->bytes);
    message->decompress = args;
    return mc_arena_check(arena, err);
}

/* ---- Meta ---- */

mc_value mc_text_or_bytes(mc_arena *arena, const void *bytes, size_t size) {
    assert(size <= UINT32_MAX);
    const char *copy = mc_arena_text(arena, size ? bytes : "", size);
    if (!copy)
        return mc_nil();
    return (mc_value){.kind = mc_text_is_utf8(copy, size) ? MC_STR : MC_BIN,
                      .size = (uint32_t)size,
                      .bytes = copy};
}

static bool is_replaced(mc_value key, mc_value first, const char *const *left_out) {
    for (uint32_t i = 0; i < first.size; i++)
        if (mc_value_is(key, first.pairs[i].key.bytes))
            return true;
    for (; left_out && *left_out; left_out++)
        if (mc_value_is(key, *left_out))
            return true;
    return false;
}

mc_value mc_merge_maps(mc_arena *arena, mc_value first, mc_value rest,
                       const char *const *left_out) {
    uint32_t rest_size = rest.kind == MC_MAP ? rest.size : 0;
    mc_value merged = mc_map(arena, (size_t)first.size + rest_size);
    for (uint32_t i = 0; i < first.size; i++)
        mc_map_add_pair(&merged, first.pairs[i]);
    for (uint32_t i = 0; i < rest_size; i++)
        if (!is_replaced(rest.pairs[i].key, first, left_out))
            mc_map_add_pair(&merged, rest.pairs[i]);
    return merged;
}

/* ---- Choices ---- */

mc_value mc_choice_value(mc_arena *arena, mc_value source, mc_value pick, const mc_tensor *layout) {
    mc_value choice = mc_map(arena, 4);
    if (source.kind != MC_NIL)
        mc_map_add(&choice, "source", source);
    mc_map_add(&choice, "pick", pick);
    mc_map_add(&choice, "dtype", mc_str(mc_dtype_name(layout->dtype)));
    mc_map_add(&choice, "shape", mc_int_list(arena, layout->shape, (size_t)layout->ndim));
    return choice;
}

mc_status mc_find_choice(mc_value names, const char *wanted, const char *key, const char *noun,
                         uint32_t *index, mc_error *err) {
    *index = 0;
    if (!wanted && names.size == 1)
        return MC_OK;
    for (; wanted && *index < names.size; ++*index)
        if (mc_value_is(names.items[*index], wanted))
            return MC_OK;
    char list[340] = "";
    for (uint32_t i = 0; i < names.size; i++)
        mc_text_list(list, sizeof list, names.items[i].kind == MC_STR ? names.items[i].bytes : "?");
    if (wanted)
        return mc_fail(err, MC_BAD_REQUEST, "%s: the message has no %s '%.80s'; it has %s", key,
                       noun, wanted, names.size ? list : "none");
    if (names.size == 0)
        return mc_fail(err, MC_BAD_REQUEST, "the message has no %s", noun);
    return mc_fail(err, MC_BAD_REQUEST, "the message has %u %ss, so %s must name one: %s",
                   names.size, noun, key, list);
}
