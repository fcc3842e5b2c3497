/* A board: shared memory in which a fixed group of processes on one host meet, round after round.
 * In each round every member writes a slot, and then reads the others'.
 *
 * A round either is met by all members or is diverted for all; one atomic word decides which. A
 * member diverts it when it has waited too long, when it finds another call there, or when it
 * leaves. The members then settle that round elsewhere, so the board itself never has to know why
 * someone did not come.
 *
 * Rounds use two sets of slots in turn. A member may advance only once it knows that all have come
 * to its round, and so have read the one before. One that cannot know that destroys its board. */
#ifndef MC_TRANSPORT_SHM_SHM_BOARD_H
#define MC_TRANSPORT_SHM_SHM_BOARD_H

#include "transport/shm/shm_pool.h"

/* One member's view. Only one thread may use it. */
typedef struct mc_board mc_board;

typedef struct {
    mc_shm_address file;
    uint64_t id;
} mc_board_address;

/* For member 0. The address holds until the caller closes `address->file.fd`. NULL on failure. */
mc_board *mc_board_new(int32_t members, mc_board_address *address);

/* For the others. NULL if the board is out of reach, as it is on another host. */
mc_board *mc_board_open(const mc_board_address *address, int32_t member, int32_t members);

/* Diverts the round, so that nobody waits for this member. */
void mc_board_destroy(mc_board **board);

/* Not negative, and equal for members that are in the same round of the same board. */
int64_t mc_board_token(const mc_board *board);

/* A slot holds a label, which is compared with the other members', and a body. */
typedef struct {
    mc_bytes label, body;
} mc_board_slot;

/* Writes this member's label, and gives the room that is left for its body, 8-aligned. False if the
 * label does not fit. */
bool mc_board_write(mc_board *board, int64_t call, mc_bytes label, mc_bytes *body);

/* After writing. Blocks until all members have come with the same call, and gives true; or until
 * the round is diverted. It diverts the round itself once nobody has come for a while. */
bool mc_board_meet(mc_board *board);

/* Instead of writing and meeting. */
void mc_board_divert(mc_board *board);

/* These are for a round that all members have written and come to, diverted or not. */
bool mc_board_labels_are_alike(const mc_board *board);
mc_board_slot mc_board_read(const mc_board *board, int32_t member);

void mc_board_advance(mc_board *board);

#endif
