/* A slice of a mesh: labelled dimensions with an offset, sizes and strides over its ranks. */
#ifndef MESHCAST_SLICE_H
#define MESHCAST_SLICE_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MC_MESH_DIMS 8    /* the most dimensions of a mesh or a view */
#define MC_LABEL_BYTES 32 /* the longest label, with its terminator */

typedef struct {
    int32_t ndim;
    int32_t offset;
    int32_t sizes[MC_MESH_DIMS];
    int32_t strides[MC_MESH_DIMS];
    char labels[MC_MESH_DIMS][MC_LABEL_BYTES];
} mc_slice;

/* How many workers the slice holds. */
int32_t mc_slice_count(const mc_slice *slice);

/* The mesh rank of the worker with this cast rank, which must be below the count. */
int32_t mc_slice_rank(const mc_slice *slice, int32_t cast_rank);

/* The row-major position of a mesh rank in the slice, or -1 if the slice does not hold it. */
int32_t mc_slice_cast_rank(const mc_slice *slice, int32_t rank);

/* The coordinates of a cast rank, one per dimension. */
void mc_slice_coords(const mc_slice *slice, int32_t cast_rank, int32_t *coords);

/* The dimension with this label, or -1. */
int32_t mc_slice_find(const mc_slice *slice, const char *label);

#ifdef __cplusplus
}
#endif
#endif
