/* What a result does to its message: it replaces `x`, goes into `meta`, or ends the message. */
#include "broker/pipeline/internal.h"
#include "codec/value/coerce.h"

/* Changes lists and maps in place. JSON and conditions want numbers, which ops give as tensors. */
static mc_value with_plain_numbers(mc_value value) {
    for (uint32_t i = 0; value.kind == MC_LIST && i < value.size; i++)
        value.items[i] = with_plain_numbers(value.items[i]);
    for (uint32_t i = 0; value.kind == MC_MAP && i < value.size; i++)
        value.pairs[i].value = with_plain_numbers(value.pairs[i].value);
    return mc_coerce(NULL, value, MC_INT);
}

static mc_value merge(mc_arena *arena, mc_value meta, mc_value more) {
    if (meta.size == 0 || more.size == 0)
        return more.size ? more : meta;
    mc_value merged = mc_map(arena, (size_t)meta.size + more.size);
    for (uint32_t i = 0; i < meta.size; i++) {
        mc_value key = meta.pairs[i].key;
        if ((key.kind != MC_STR && key.kind != MC_BIN) || !mc_map_has_key(more, key.bytes))
            mc_map_add_pair(&merged, meta.pairs[i]);
    }
    for (uint32_t i = 0; i < more.size; i++)
        mc_map_add_pair(&merged, more.pairs[i]);
    return merged;
}

static mc_status add_meta(mc_pipeline_item *item, mc_value more, mc_error *err) {
    enum { MOST_COMPARISONS = 1 << 20 }; /* a few milliseconds of the routing thread */
    if ((uint64_t)item->message.meta.size * more.size > MOST_COMPARISONS)
        return mc_fail(err, MC_TOO_LARGE, "%u keys are too many to merge into a meta of %u",
                       more.size, item->message.meta.size);
    size_t arena_bytes = mc_arena_size(item->arena);
    more = mc_value_copy(item->arena, with_plain_numbers(more));
    mc_value merged = merge(item->arena, item->message.meta, more);
    MC_TRY(mc_arena_check(item->arena, err));
    item->message.meta = merged;
    item->meta_bytes += mc_value_bytes(more) + mc_arena_size(item->arena) - arena_bytes;
    return MC_OK;
}

static void replace_x(mc_pipeline_item *item, mc_value x, mc_arena **arena) {
    item->message.x = x;
    item->message.decompress = mc_nil();
    mc_arena_destroy(&item->result);
    item->result = *arena;
    *arena = NULL;
    item->x_bytes = mc_value_bytes(x) + mc_arena_size(item->result);
}

static mc_status unpack(mc_pipeline_item *item, mc_value result, mc_arena **arena, mc_error *err) {
    enum { X, META };
    static const char *const keys[] = {[X] = "x", [META] = "meta"};
    mc_value got[MC_COUNT(keys)];
    if (result.kind != MC_MAP)
        return mc_fail(err, MC_BAD_ARGUMENT, "the result must be a map {x, meta}, not %s",
                       mc_value_kind_name(result));
    MC_TRY(mc_map_pick(result, keys, MC_COUNT(keys), "key", got, err));
    if (got[META].kind) {
        MC_TRY(mc_as_kind(got[META], "meta", MC_MAP, err));
        MC_TRY(add_meta(item, got[META], err));
    }
    if (mc_map_has_key(result, "x"))
        replace_x(item, got[X], arena);
    return MC_OK;
}

mc_status mc_pipeline_take_result(mc_pipeline_item *item, mc_value result, mc_arena **arena,
                                  mc_error *err) {
    mc_step_rule rule = {0};
    if (mc_stage_is_step(item->stage))
        rule = item->pipeline->config->step_rules[item->stage / 2];
    if (rule.drop_nil && !result.kind) {
        item->is_filtered = true;
    } else if (rule.into) {
        return add_meta(item, MC_MAP_OF(mc_entry(rule.into, result)), err);
    } else if (!rule.unpack) {
        replace_x(item, result, arena);
    } else if (unpack(item, result, arena, err)) {
        mc_error_prefix(err, "unpack");
        return err->code;
    }
    return MC_OK;
}
