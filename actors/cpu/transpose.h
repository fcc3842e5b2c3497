/* Transposes a small matrix in the cache, in the 16-byte vectors that every processor has. */
#ifndef MC_ACTORS_CPU_TRANSPOSE_H
#define MC_ACTORS_CPU_TRANSPOSE_H

#include "actors/cpu/tiles.h"

/* Both tiles have dense rows. False, with nothing done, unless their sides are whole vectors. */
bool mc_tile_transpose(const mc_tile *to, const mc_tile *from);

#endif
