/* A pipeline's latest message, made small enough for the status page. */
#ifndef MC_BROKER_METRICS_PAGE_PREVIEW_H
#define MC_BROKER_METRICS_PAGE_PREVIEW_H

#include "codec/value/value.h"

/* Gives a PNG if the tensor has two or more long axes, and else a JSON list of numbers to plot,
 * with null for those that are not finite. The work is bounded, whatever the tensor's size. */
mc_status mc_preview_render(const mc_tensor *tensor, mc_arena *arena, mc_bytes *out, bool *is_png,
                            mc_error *err);

#endif
