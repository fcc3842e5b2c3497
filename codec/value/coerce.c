#include "codec/value/coerce.h"

#include "codec/base/text.h"
#include "codec/tensor/element.h"

static mc_value to_text(mc_arena *arena, mc_value value) {
    if (value.kind != MC_BIN || !mc_text_is_utf8(value.bytes, value.size))
        return value;
    const char *text = mc_arena_text(arena, value.bytes, value.size);
    return text ? (mc_value){.kind = MC_STR, .size = value.size, .bytes = text} : value;
}

/* A bool tensor gives a boolean. */
static mc_value to_scalar(mc_value value) {
    if (value.kind != MC_TENSOR)
        return value;
    const mc_tensor *tensor = value.tensor;
    if (tensor->ndim || tensor->on_device || tensor->scaling || tensor->dtype == MC_COMPLEX64)
        return value;
    if (!mc_is_integer(tensor->dtype))
        return mc_real(mc_load_real(tensor->data.data, tensor->dtype));
    uint64_t bits = mc_load_integer(tensor->data.data, tensor->dtype);
    if (tensor->dtype == MC_BOOL)
        return mc_bool(bits);
    return mc_is_signed(tensor->dtype) ? mc_int((int64_t)bits) : mc_unsigned(bits);
}

static mc_value to_flag(mc_value value) {
    value = to_scalar(value);
    if (mc_value_equal(value, mc_int(1)) || mc_value_is(value, "1"))
        return mc_bool(true);
    if (mc_value_equal(value, mc_int(0)) || mc_value_is(value, "0") || mc_value_is(value, ""))
        return mc_bool(false);
    return value;
}

mc_value mc_coerce_other_kind(mc_arena *arena, mc_value value, mc_kind wanted) {
    if (wanted == MC_STR)
        return to_text(arena, value);
    if (wanted == MC_INT)
        return to_scalar(value);
    if (wanted == MC_BOOLEAN)
        return to_flag(value);
    assert(wanted == MC_MAP || wanted == MC_LIST);
    bool is_empty = (value.kind == MC_MAP || value.kind == MC_LIST) && value.size == 0;
    return is_empty ? (mc_value){.kind = wanted} : value;
}

mc_value mc_coerce_numbers(mc_arena *arena, mc_value value) {
    if (value.kind != MC_LIST)
        return mc_coerce(arena, value, MC_LIST);
    mc_value numbers = mc_list(arena, value.size);
    for (uint32_t i = 0; i < value.size; i++)
        mc_list_add(&numbers, to_scalar(value.items[i]));
    return numbers.kind ? numbers : value;
}

static bool is_zero_struct(mc_value map) {
    for (uint32_t i = 0; i < map.size; i++) {
        mc_value field = map.pairs[i].value;
        if (!mc_is_zero_value(field, field.kind))
            return false;
    }
    return true;
}

bool mc_is_zero_value(mc_value value, mc_kind kind) {
    switch (value.kind) {
    case MC_NIL:
        return true;
    case MC_BOOLEAN:
        return kind == MC_BOOLEAN && !value.boolean;
    case MC_INT:
        return kind == MC_INT && value.integer == 0;
    case MC_REAL:
    case MC_SINGLE:
        return kind == MC_INT && value.real == 0;
    case MC_MAP:
        if (kind == MC_TENSOR)
            return is_zero_struct(value);
        return kind == MC_MAP && value.size == 0;
    case MC_STR:
    case MC_BIN:
    case MC_LIST:
        return kind == value.kind && value.size == 0;
    case MC_BIG:
    case MC_EXT:
    case MC_PACKED:
    case MC_TENSOR:
        break;
    }
    return false;
}
