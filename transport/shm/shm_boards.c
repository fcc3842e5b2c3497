#include "transport/shm/shm_boards.h"

#include <stdlib.h>
#include <utlist.h>

enum { MOST_BOARDS = 16 };

mc_cached_board *mc_boards_find(mc_cached_board **boards, const mc_slice *group) {
    mc_cached_board *cached = *boards;
    while (cached && !mc_slice_same_layout(&cached->group, group))
        cached = cached->next;
    if (cached && cached != *boards) {
        DL_DELETE(*boards, cached);
        DL_PREPEND(*boards, cached);
    }
    return cached;
}

void mc_boards_add(mc_cached_board **boards, const mc_slice *group, mc_board *board) {
    mc_cached_board *cached;
    int count;
    DL_COUNT(*boards, cached, count);
    assert(count <= MOST_BOARDS);
    if (count == MOST_BOARDS)
        mc_boards_remove(boards, (*boards)->prev);
    cached = malloc(sizeof *cached);
    if (!cached) {
        mc_board_destroy(&board);
        return;
    }
    *cached = (mc_cached_board){.group = *group, .board = board};
    DL_PREPEND(*boards, cached);
}

void mc_boards_remove(mc_cached_board **boards, mc_cached_board *cached) {
    DL_DELETE(*boards, cached);
    mc_board_destroy(&cached->board);
    free(cached);
}

void mc_boards_clear(mc_cached_board **boards) {
    while (*boards)
        mc_boards_remove(boards, *boards);
}
