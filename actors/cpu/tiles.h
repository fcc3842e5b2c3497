/* Walks strided arrays of one shape together, a small matrix at a time. */
#ifndef MC_ACTORS_CPU_TILES_H
#define MC_ACTORS_CPU_TILES_H

#include "actors/cpu/kernels.h"

#define MC_TILE_ARRAYS 3

/* A tile of this many elements fits in the first-level cache. */
#define MC_TILE_ELEMENTS 4096

typedef struct {
    const void *data;
    mc_dtype dtype;
    const int64_t *strides;
} mc_strided;

/* One array's part of a tile. Steps count bytes. */
typedef struct {
    uint8_t *at;
    mc_dtype dtype;
    int64_t bytes; /* of an element */
    int64_t rows, cols, row_step, col_step;
    bool bypasses_cache; /* when it is written */
} mc_tile;

typedef struct {
    int32_t ndim; /* as in a simplified job */
    const int64_t *shape;
    int32_t count; /* of arrays; the first is the output */
    mc_strided arrays[MC_TILE_ARRAYS];
    int64_t most; /* elements in a tile: MC_TILE_ELEMENTS or more */
    void (*visit)(const mc_cpu_kernels *kernels, const void *job, const mc_tile *tiles);
} mc_tiling;

/* Visits each element once, in an order that suits the cache. */
void mc_tiles_visit(const mc_cpu_kernels *kernels, const void *job, const mc_tiling *tiling);

/* Whether the elements lie end to end, in row-major order. */
bool mc_tile_is_dense(const mc_tile *tile);

/* Between tiles of one shape and element size. */
void mc_tile_move(const mc_tile *to, const mc_tile *from);

/* The elements, end to end: where they are if that is so already, else copied to `buffer`. */
const void *mc_tile_gather(const mc_tile *tile, void *buffer);

/* Fills the tile from elements that lie end to end. */
void mc_tile_scatter(const mc_tile *tile, const void *dense);

#endif
