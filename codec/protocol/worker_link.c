#include "codec/protocol/worker_link.h"

#include "codec/base/text.h"

mc_value mc_error_to_value(mc_pair *pairs, mc_status code, const char *message) {
    pairs[0] = mc_entry("code", mc_str(mc_status_name(code)));
    pairs[1] = mc_entry("message", mc_str(message));
    return mc_map_over(pairs, 2);
}

mc_status mc_error_from_value(mc_value error, mc_error *out) {
    mc_value code = mc_map_get(error, "code"), message = mc_map_get(error, "message");
    mc_error_set(out, code.kind == MC_STR ? mc_status_from_name(code.bytes) : MC_FAILED, "%s",
                 message.kind == MC_STR ? message.bytes : "no cause was given");
    return out->code;
}

mc_value mc_error_with_detail(mc_pair *pairs, mc_status code, const char *message,
                              const char *detail) {
    mc_value error = mc_error_to_value(pairs, code, message);
    if (!detail)
        return error;
    pairs[2] = mc_entry("detail", mc_str(detail));
    return mc_map_over(pairs, 3);
}

const char *mc_error_detail_of(mc_value error) {
    mc_value detail = mc_map_get(error, "detail");
    return detail.kind == MC_STR ? detail.bytes : NULL;
}

char *mc_error_detail_copy(mc_arena *arena, const char *text) {
    static const char gap[] = "\n[...]\n";
    enum { HEAD = MC_ERROR_DETAIL_BYTES / 2, GAP = sizeof gap - 1 };
    enum { TAIL = MC_ERROR_DETAIL_BYTES - HEAD - GAP };
    size_t size = text ? strlen(text) : 0;
    bool fits = size <= MC_ERROR_DETAIL_BYTES;
    char *copy = size ? mc_arena_text(arena, text, fits ? size : MC_ERROR_DETAIL_BYTES) : NULL;
    if (!copy)
        return NULL;
    if (!fits) {
        memcpy(copy + HEAD, gap, GAP);
        memcpy(copy + HEAD + GAP, text + size - TAIL, TAIL);
    }
    mc_text_clean_lines(copy);
    return copy;
}
