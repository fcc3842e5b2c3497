#include "actors/cpu/transpose.h"

enum { VECTOR_BYTES = 16 };

typedef uint8_t vector __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));
typedef uint16_t vector16 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t vector32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t vector64 __attribute__((vector_size(VECTOR_BYTES)));

#define ZIP2(a, b, at) (a)[at], (b)[at]
#define ZIP4(a, b, at) ZIP2(a, b, at), ZIP2(a, b, (at) + 1)
#define ZIP8(a, b, at) ZIP4(a, b, at), ZIP4(a, b, (at) + 2)
#define ZIP16(a, b, at) ZIP8(a, b, at), ZIP8(a, b, (at) + 4)

/* Takes elements from the same half of each in turn. Compilers make that one instruction. */
MC_TEMPLATE vector interleave(vector a, vector b, int half, int bytes) {
    if (bytes == 1)
        return (vector){ZIP16(a, b, 8 * half)};
    if (bytes == 2)
        return (vector)(vector16){ZIP8((vector16)a, (vector16)b, 4 * half)};
    if (bytes == 4)
        return (vector)(vector32){ZIP4((vector32)a, (vector32)b, 2 * half)};
    return (vector)(vector64){ZIP2((vector64)a, (vector64)b, half)};
}

/* Each row is one vector. Interleaving the square's upper and lower half, once for each doubling
 * of its side, transposes it. */
MC_TEMPLATE void transpose_square(uint8_t *to, int64_t to_step, const uint8_t *from,
                                  int64_t from_step, int bytes) {
    int side = VECTOR_BYTES / bytes;
    vector rows[VECTOR_BYTES], mixed[VECTOR_BYTES];
#pragma GCC unroll 16
    for (int row = 0; row < side; row++)
        rows[row] = *(const vector *)(from + row * from_step);
#pragma GCC unroll 4
    for (int round = 0; round < __builtin_ctz((unsigned)side); round++) {
#pragma GCC unroll 8
        for (int row = 0; row < side / 2; row++) {
            mixed[2 * row] = interleave(rows[row], rows[row + side / 2], 0, bytes);
            mixed[2 * row + 1] = interleave(rows[row], rows[row + side / 2], 1, bytes);
        }
#pragma GCC unroll 16
        for (int row = 0; row < side; row++)
            rows[row] = mixed[row];
    }
#pragma GCC unroll 16
    for (int row = 0; row < side; row++)
        *(vector *)(to + row * to_step) = rows[row];
}

MC_TEMPLATE void transpose_squares(mc_tile to, mc_tile from, int bytes) {
    int side = VECTOR_BYTES / bytes;
    for (int64_t row = 0; row < to.rows; row += side)
        for (int64_t col = 0; col < to.cols; col += side)
            transpose_square(to.at + row * to.row_step + col * bytes, to.row_step,
                             from.at + col * from.row_step + row * bytes, from.row_step, bytes);
}

bool mc_tile_transpose(const mc_tile *to, const mc_tile *from) {
    if (to->rows * to->bytes % VECTOR_BYTES || to->cols * to->bytes % VECTOR_BYTES)
        return false;
    if (to->bytes == 1)
        transpose_squares(*to, *from, 1);
    else if (to->bytes == 2)
        transpose_squares(*to, *from, 2);
    else if (to->bytes == 4)
        transpose_squares(*to, *from, 4);
    else
        transpose_squares(*to, *from, 8);
    return true;
}
