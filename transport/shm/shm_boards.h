/* The boards that a worker has joined, cached by group from one collective to the next. */
#ifndef MC_TRANSPORT_SHM_SHM_BOARDS_H
#define MC_TRANSPORT_SHM_SHM_BOARDS_H

#include "codec/mesh/select.h"
#include "transport/shm/shm_board.h"

typedef struct mc_cached_board {
    struct mc_cached_board *prev, *next; /* the most recently used first */
    mc_slice group;
    mc_board *board; /* NULL if the group could not share one, so that it does not try again */
} mc_cached_board;

/* NULL if there is none. It becomes the most recently used. */
mc_cached_board *mc_boards_find(mc_cached_board **boards, const mc_slice *group);

/* Takes the board, which may be NULL, and destroys it if there is no memory. A full cache loses its
 * least recently used. */
void mc_boards_add(mc_cached_board **boards, const mc_slice *group, mc_board *board);

void mc_boards_remove(mc_cached_board **boards, mc_cached_board *cached);
void mc_boards_clear(mc_cached_board **boards);

#endif
