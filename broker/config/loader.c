#include "broker/config/loader.h"

#include "broker/config/variables.h"
#include "codec/base/log.h"
#include "codec/expression/condition.h"
#include "codec/msgpack/message.h"
#include "codec/value/typed.h"
#include "transport/endpoint.h"

#include <stdarg.h>

enum { MAX_NAME = 64 };

void mc_config_warn(const mc_loader *in, const char *format, ...) {
    char text[400];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    mc_log_warning("%s:%d: %s", in->name, in->line, text);
}

mc_value mc_config_at(mc_loader *in, const mc_yaml *node) {
    if (!node)
        return mc_nil();
    in->line = node->text ? node->line : node->key_line;
    return node->value;
}

mc_status mc_config_text(mc_loader *in, const mc_yaml *node, const char *name, const char **out) {
    mc_value value = mc_config_at(in, node);
    return mc_as_text(value.kind && node->text ? mc_str(node->text) : value, name, out, in->err);
}

mc_status mc_config_bool(mc_loader *in, const mc_yaml *node, const char *name, bool *out) {
    return mc_as_bool(mc_typed_bool(mc_config_at(in, node)), name, out, in->err);
}

mc_status mc_config_int(mc_loader *in, const mc_yaml *node, const char *name, int64_t min,
                        int64_t max, int64_t *out) {
    mc_value value = mc_config_at(in, node);
    if (mc_names_a_duration(name))
        return mc_typed_duration(value, name, min, max, out, in->err);
    return mc_as_int(mc_typed_number(value), name, min, max, out, in->err);
}

mc_status mc_config_texts(mc_loader *in, const mc_yaml *node, mc_text_reader *read,
                          const void *context, const char ***out, size_t *count) {
    bool is_list = mc_config_at(in, node).kind == MC_LIST;
    size_t size = is_list ? node->value.size : 1;
    if (size == 0)
        return mc_config_fault(in, "%s is an empty list", node->key);
    *out = mc_arena_alloc(in->arena, size, sizeof **out);
    if (!*out)
        return mc_fail_memory(in->err);
    *count = 0;
    for (const mc_yaml *item = is_list ? node->first : node; *count < size; item = item->next) {
        const char *text;
        MC_TRY(mc_config_text(in, item, node->key, &text));
        MC_TRY(read(in, text, context, &(*out)[*count]));
        ++*count;
    }
    return MC_OK;
}

mc_status mc_config_check_name(mc_loader *in, const mc_yaml *node, const char *noun) {
    size_t size =
        strspn(node->key, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.");
    in->line = node->key_line;
    if (size == 0 || size > MAX_NAME || node->key[size])
        return mc_config_fault(
            in, "a %s's name is 1 to %d of A-Z, a-z, 0-9, '_', '-' and '.', not '%.80s'", noun,
            MAX_NAME, node->key);
    return MC_OK;
}

mc_status mc_config_as_sent(mc_loader *in, mc_value value, mc_value *out) {
    mc_msg msg = {0};
    mc_status status = mc_encode(value, MC_FRAMES_NEVER, &msg, in->err);
    if (status == MC_OK)
        status = mc_decode(in->arena, mc_msg_frames(&msg), 1, out, in->err);
    mc_msg_clear(&msg);
    return status;
}

mc_status mc_config_bind(mc_loader *in, const char *text, const char *remedy, const char **out) {
    if (in->bound_count == MC_MOST_ENDPOINTS)
        return mc_config_fault(in, "there are more than %d endpoints", MC_MOST_ENDPOINTS);
    MC_TRY(mc_endpoint_to_bind(in->arena, text, in->folder, remedy, out, in->err));
    for (size_t i = 0; i < in->bound_count; i++)
        if (mc_endpoints_clash(*out, in->bound[i]))
            return mc_config_fault(in, "endpoint '%.160s' is used twice: %s is already bound", text,
                                   in->bound[i]);
    in->bound[in->bound_count++] = *out;
    return MC_OK;
}

mc_status mc_config_key_file(mc_loader *in, const mc_yaml *node, const char *name,
                             const char **out) {
    mc_value value = mc_config_at(in, node);
    if (!node->text || value.kind == MC_NIL)
        return mc_config_fault(in, "%s must be a path, not %s", name, mc_value_kind_name(value));
    return mc_config_path(in, node->text, out);
}

mc_status mc_config_condition(mc_loader *in, const mc_yaml *node, const mc_expression **out) {
    const char *text;
    MC_TRY(mc_config_text(in, node, node->key, &text));
    if (node->value.kind == MC_BOOLEAN) /* YAML's true is no name */
        text = node->value.boolean ? "True" : "False";
    mc_expression *condition = mc_arena_alloc(in->arena, 1, sizeof *condition);
    *out = condition;
    if (!condition)
        return mc_fail_memory(in->err);
    if (mc_condition_parse(in->arena, text, condition, in->err) == MC_OK)
        return MC_OK;
    mc_error_prefix(in->err, "%s", node->key);
    return in->err->code;
}
