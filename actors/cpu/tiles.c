#include "actors/cpu/tiles.h"

#include "actors/cpu/transpose.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum {
    SQUARE = 64, /* the side of a tile of MC_TILE_ELEMENTS */
    LINE = 64,
    UNCACHED_BYTES = 4 << 20 /* an output this large would not stay in the nearer caches */
};

typedef struct {
    int64_t size, steps[MC_TILE_ARRAYS];
} axis;

/* Innermost first, with steps in bytes. There are at least two. */
static int list_axes(const mc_tiling *tiling, axis *axes) {
    assert(tiling->ndim >= 1 && tiling->count <= MC_TILE_ARRAYS);
    axes[1] = (axis){.size = 1};
    for (int i = 0; i < tiling->ndim; i++) {
        int d = tiling->ndim - 1 - i;
        axes[i] = (axis){.size = tiling->shape[d]};
        for (int a = 0; a < tiling->count; a++) {
            const mc_strided *array = &tiling->arrays[a];
            axes[i].steps[a] = array->strides[d] * (int64_t)mc_dtype_bytes(array->dtype);
        }
    }
    return tiling->ndim < 2 ? 2 : tiling->ndim;
}

/* If the first input runs along an outer axis, makes that the second, to be tiled in squares. */
static bool pair_transposed(axis *axes, int count) {
    int nearest = 0;
    for (int d = 1; d < count; d++)
        if (axes[d].steps[1] && llabs(axes[d].steps[1]) < llabs(axes[nearest].steps[1]))
            nearest = d;
    if (nearest) {
        axis second = axes[1];
        axes[1] = axes[nearest];
        axes[nearest] = second;
    }
    return nearest != 0;
}

static bool is_large_in_whole_lines(const mc_strided *output, const axis *axes, int count) {
    int64_t bytes = (int64_t)mc_dtype_bytes(output->dtype);
    for (int d = 0; d < count; d++)
        bytes *= axes[d].size;
    return bytes >= UNCACHED_BYTES && (uintptr_t)output->data % LINE == 0 &&
           axes[1].steps[0] % LINE == 0;
}

static void place_tiles(const mc_tiling *tiling, const axis *axes, int count, const int64_t *index,
                        mc_tile *tiles) {
    for (int a = 0; a < tiling->count; a++) {
        tiles[a].at = (uint8_t *)tiling->arrays[a].data;
        for (int d = 0; d < count; d++)
            tiles[a].at += index[d] * axes[d].steps[a];
    }
}

void mc_tiles_visit(const mc_cpu_kernels *kernels, const void *job, const mc_tiling *tiling) {
    axis axes[MC_TENSOR_DIMS];
    int count = list_axes(tiling, axes);
    bool transposed = pair_transposed(axes, count);
    int64_t most = transposed ? MC_TILE_ELEMENTS : tiling->most;
    int64_t cols =
        mc_least(axes[0].size, transposed ? most / mc_least(axes[1].size, SQUARE) : most);
    int64_t rows = mc_least(axes[1].size, most / cols);

    mc_tile tiles[MC_TILE_ARRAYS];
    for (int a = 0; a < tiling->count; a++)
        tiles[a] = (mc_tile){.dtype = tiling->arrays[a].dtype,
                             .bytes = (int64_t)mc_dtype_bytes(tiling->arrays[a].dtype),
                             .row_step = axes[1].steps[a],
                             .col_step = axes[0].steps[a]};
    tiles[0].bypasses_cache =
        transposed && is_large_in_whole_lines(&tiling->arrays[0], axes, count);

    int64_t index[MC_TENSOR_DIMS] = {0};
    for (int turn = 0; turn < count;) {
        place_tiles(tiling, axes, count, index, tiles);
        for (int a = 0; a < tiling->count; a++) {
            tiles[a].rows = mc_least(rows, axes[1].size - index[1]);
            tiles[a].cols = mc_least(cols, axes[0].size - index[0]);
        }
        tiling->visit(kernels, job, tiles);
        for (turn = 0; turn < count; turn++) {
            /* Where writes cost the same in any order, it goes along the input's rows first. */
            int d = tiles[0].bypasses_cache && turn < 2 ? 1 - turn : turn;
            index[d] += d == 0 ? cols : d == 1 ? rows : 1;
            if (index[d] < axes[d].size)
                break;
            index[d] = 0;
        }
    }
#ifdef __SSE2__
    if (tiles[0].bypasses_cache)
        _mm_sfence();
#endif
}

static bool has_dense_rows(const mc_tile *tile) {
    return tile->cols == 1 || tile->col_step == tile->bytes;
}

bool mc_tile_is_dense(const mc_tile *tile) {
    return has_dense_rows(tile) && (tile->rows == 1 || tile->row_step == tile->cols * tile->bytes);
}

static mc_tile dense_like(const mc_tile *tile, const void *at) {
    mc_tile dense = *tile;
    dense.at = (uint8_t *)at;
    dense.row_step = tile->cols * tile->bytes;
    dense.col_step = tile->bytes;
    dense.bypasses_cache = false;
    return dense;
}

static mc_tile flipped(const mc_tile *t) {
    return (mc_tile){.at = t->at,
                     .dtype = t->dtype,
                     .bytes = t->bytes,
                     .rows = t->cols,
                     .cols = t->rows,
                     .row_step = t->col_step,
                     .col_step = t->row_step};
}

MC_TEMPLATE void move_elements(mc_tile to, mc_tile from, size_t bytes) {
    for (int64_t row = 0; row < to.rows; row++, to.at += to.row_step, from.at += from.row_step)
#pragma GCC unroll 4
        for (int64_t col = 0; col < to.cols; col++)
            memcpy(to.at + col * to.col_step, from.at + col * from.col_step, bytes);
}

/* Each row is one element, repeated by doubling. */
static void fill_rows(mc_tile to, mc_tile from) {
    int64_t size = to.cols * to.bytes;
    for (int64_t row = 0; row < to.rows; row++, to.at += to.row_step, from.at += from.row_step) {
        memcpy(to.at, from.at, (size_t)to.bytes);
        for (int64_t done = to.bytes; done < size; done *= 2)
            memcpy(to.at + done, to.at, (size_t)mc_least(done, size - done));
    }
}

/* An ordinary store first reads its cache line, and nothing fetches ahead the short, scattered rows
 * of a transposed tile. Without this the row copy-transposed-float32 takes twice as long. */
static void write_past_cache(uint8_t *to, const uint8_t *from, int64_t size) {
    int64_t done = 0;
#ifdef __SSE2__
    done = mc_least((int64_t)(-(uintptr_t)to % LINE), size);
    if (done)
        memcpy(to, from, (size_t)done);
    for (; done + LINE <= size; done += LINE)
        for (int64_t i = done; i < done + LINE; i += 16)
            _mm_stream_si128((void *)(to + i), _mm_loadu_si128((const void *)(from + i)));
#endif
    if (done < size)
        memcpy(to + done, from + done, (size_t)(size - done));
}

static void move_rows(mc_tile to, mc_tile from) {
    if (has_dense_rows(&to) && has_dense_rows(&from) && to.cols > 4) {
        for (int64_t row = 0; row < to.rows; row++)
            if (to.bypasses_cache)
                write_past_cache(to.at + row * to.row_step, from.at + row * from.row_step,
                                 to.cols * to.bytes);
            else
                memcpy(to.at + row * to.row_step, from.at + row * from.row_step,
                       (size_t)(to.cols * to.bytes));
    } else if (has_dense_rows(&to) && from.col_step == 0 && to.cols > SQUARE) {
        fill_rows(to, from);
    } else if (to.bytes == 1) {
        move_elements(to, from, 1);
    } else if (to.bytes == 2) {
        move_elements(to, from, 2);
    } else if (to.bytes == 4) {
        move_elements(to, from, 4);
    } else {
        move_elements(to, from, 8);
    }
}

void mc_tile_move(const mc_tile *to, const mc_tile *from) {
    mc_tile columns = flipped(from);
    if (has_dense_rows(from) || !has_dense_rows(&columns) || from->rows == 1 ||
        from->rows * from->cols > MC_TILE_ELEMENTS) {
        move_rows(*to, *from);
        return;
    }
    /* Columns that lie a power of two apart evict each other, so each is read whole, once. */
    _Alignas(LINE) uint64_t buffers[2][MC_TILE_ELEMENTS];
    mc_tile staged =
        dense_like(&columns, mc_tile_is_dense(&columns) ? columns.at : (uint8_t *)buffers[0]);
    mc_tile turned = has_dense_rows(to) && !to->bypasses_cache ? *to : dense_like(to, buffers[1]);
    if (staged.at != columns.at)
        move_rows(staged, columns);
    if (!mc_tile_transpose(&turned, &staged))
        move_rows(turned, flipped(&staged));
    if (turned.at != to->at)
        move_rows(*to, turned);
}

const void *mc_tile_gather(const mc_tile *tile, void *buffer) {
    if (mc_tile_is_dense(tile))
        return tile->at;
    mc_tile dense = dense_like(tile, buffer);
    mc_tile_move(&dense, tile);
    return buffer;
}

void mc_tile_scatter(const mc_tile *tile, const void *dense) {
    move_rows(*tile, dense_like(tile, dense));
}
