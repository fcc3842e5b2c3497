/* An exchange's way through shared memory, on a board (transport/shm/shm_board.h).
 *
 * The board only serves a round to which all members come soon. When it is diverted, each member
 * waits at the broker instead, and leaves its offer on the board. So whatever ends an exchange
 * through the broker ends this one too, with the same error. If some member has not written to the
 * same round of the same board, the broker says so, and all send their offers through it.
 *
 * In such an offer a member announces as `board` its board's token, or true if it has none and
 * would like one. Unless all tokens match, each destroys its board, as it does after any failure.
 * A new process has none, so it never meets what its predecessor left.
 *
 * A shortcut: without it the benchmark's row all_reduce-2KiB takes 27 times as long. */
#ifndef MC_ACTORS_TENSOR_COLLECTIVE_BOARD_EXCHANGE_H
#define MC_ACTORS_TENSOR_COLLECTIVE_BOARD_EXCHANGE_H

#include "actors/tensor/collective/exchange.h"
#include "transport/shm/shm_boards.h"

/* Whether the next exchange may go unseen by the broker. */
bool mc_board_is_allowed(const mc_runtime *runtime);

/* Unless this sets `out->is_from_board`, all members go on to send their offers through the broker.
 * `out->received` has room for each member. */
mc_status mc_board_exchange(mc_comm *comm, mc_board *board, const mc_offer *offer,
                            mc_exchanged *out, mc_error *err);

/* After an exchange in which the members agreed: if all would like a board and have none in common,
 * they try to make one. That takes two rounds through the broker. */
mc_status mc_board_set_up(mc_comm *comm, const mc_exchanged *last, bool watch, mc_error *err);

#endif
