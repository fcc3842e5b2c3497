/* An exchange: each member of a group offers an announcement and data, and gets all the others'.
 * It has two transports. Members on one host use a board in shared memory (board_exchange.h), and
 * all others the broker. */
#ifndef MC_ACTORS_TENSOR_COLLECTIVE_EXCHANGE_H
#define MC_ACTORS_TENSOR_COLLECTIVE_EXCHANGE_H

#include "actors/tensor/collective/communicator.h"

typedef struct {
    mc_value announcement; /* a map, or nil */
    mc_value whole;        /* a tensor of bytes on the host for every member, or nil */
    mc_value parts;        /* or a list with one for each, or nil */
    bool watch;            /* the broker is to abort this call if a member fails later on */
} mc_offer;

/* Blocks until all members have made their offers. */
mc_status mc_exchange(mc_comm *comm, const mc_offer *offer, mc_exchanged *out, mc_error *err);

/* One round through the broker, whatever the group. `keys` are those of an `exchange` record,
 * besides its group. */
mc_status mc_exchange_ask_broker(mc_comm *comm, mc_value keys, mc_value *answer, mc_error *err);

/* Such a round, in which each member says one value. `said` has them all. */
mc_status mc_exchange_say(mc_comm *comm, mc_value own, bool watch, const mc_value **said,
                          mc_error *err);

#endif
