/* A relative path in which {NAME} stands for a value of a message's `meta`. */
#ifndef MC_BROKER_CONFIG_PATH_TEMPLATE_H
#define MC_BROKER_CONFIG_PATH_TEMPLATE_H

#include "codec/value/value.h"

#include <limits.h>

/* Fails on braces that do not pair, and on `..`. */
mc_status mc_path_template_check(const char *pattern, mc_error *err);

static inline bool mc_path_template_is_fixed(const char *pattern) {
    return !strchr(pattern, '{');
}

/* Fills in a pattern that has been checked. A value never adds a folder or leaves one: its `/`, `%`
 * and control characters, and a leading `.`, are written as in a URL. */
mc_status mc_path_template_fill(const char *pattern, mc_value meta, char out[PATH_MAX],
                                mc_error *err);

#endif
