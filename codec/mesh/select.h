/* The text of mesh shapes and selections, and views of slices. docs/protocol.md has the grammar. */
#ifndef MC_CODEC_MESH_SELECT_H
#define MC_CODEC_MESH_SELECT_H

#include "codec/value/value.h"
#include "meshcast/slice.h"

#define MC_MAX_WORKERS 4096 /* in one mesh */

/* "host=2,gpu=4" as a dense slice. Fails with MC_BAD_SELECTION. */
mc_status mc_shape_parse(const char *text, mc_slice *out, mc_error *err);

/* Settles a `?`. Option i is the slice `each`, moved to the offset mc_slice_rank(options, i). */
typedef struct {
    mc_status (*choose)(void *context, const mc_slice *options, const mc_slice *each,
                        int32_t *option, mc_error *err);
    void *context;
} mc_chooser;

/* Applies a selection to `from`. Fails with MC_BAD_SELECTION, or with the chooser's error. */
mc_status mc_select(const mc_slice *from, const char *text, const mc_chooser *chooser,
                    mc_slice *out, mc_error *err);

/* Gives `view`, whose ndim and sizes are set, the offset and strides that list the same ranks as
 * `from` in the same order. Fails with MC_BAD_SELECTION where there are none. */
mc_status mc_slice_view(const mc_slice *from, mc_slice *view, mc_error *err);

/* The workers of `slice` that differ from `rank` only along the dimension `over`; with "*" or
 * NULL, all of them. Fails with MC_BAD_ARGUMENT on an unknown label. */
mc_status mc_slice_group(const mc_slice *slice, int32_t rank, const char *over, mc_slice *out,
                         mc_error *err);

/* Whether they have the same offset, sizes and strides, whatever their labels. */
static inline bool mc_slice_same_layout(const mc_slice *a, const mc_slice *b) {
    size_t bytes = (size_t)a->ndim * sizeof *a->sizes;
    return a->ndim == b->ndim && a->offset == b->offset && memcmp(a->sizes, b->sizes, bytes) == 0 &&
           memcmp(a->strides, b->strides, bytes) == 0;
}

/* "host=2,gpu=4". */
typedef struct {
    char text[MC_MESH_DIMS * (MC_LABEL_BYTES + 12)];
} mc_shape_text;
mc_shape_text mc_slice_text(const mc_slice *slice);

/* As {labels, sizes, strides, offset}, and back. The value borrows the slice's labels. */
mc_value mc_slice_value(mc_arena *arena, const mc_slice *slice);
mc_status mc_as_slice(mc_value value, mc_slice *out, mc_error *err);

/* One item of an index, in Python's notation: "3", "-1", "1:8:2", ":". */
typedef struct {
    int64_t start, step, count;
    bool drops; /* a single index, which removes its dimension */
} mc_range;

typedef enum { MC_STEP_POSITIVE, MC_STEP_EITHER_WAY } mc_step_signs;

/* Parses the item at *text against a dimension of `size`, and moves past it and any spaces. The
 * count may be 0, and with one index or none the step is 1. Fails with MC_BAD_SELECTION. */
mc_status mc_range_parse(const char **text, int64_t size, mc_step_signs signs, mc_range *out,
                         mc_error *err);

#endif
