/* A communicator: the workers that take part in one collective.
 *
 * They first hold a rendezvous, an exchange at which each announces its signature, a text that says
 * what it is about to do. So ranks that disagree, or one that never comes, give an error before
 * anyone enters NCCL, which would wait for ever. If each has a GPU of its own they go on through
 * NCCL; otherwise, or if NCCL cannot start, exchanges relay the data through host memory. */
#ifndef MC_ACTORS_TENSOR_COLLECTIVE_COMMUNICATOR_H
#define MC_ACTORS_TENSOR_COLLECTIVE_COMMUNICATOR_H

#include "actors/runtime/nccl_groups.h"

/* What a member sends when the data is relayed. Both may be NULL. */
typedef struct {
    const mc_tensor *whole; /* for every member */
    const mc_tensor *parts; /* or one for each */
} mc_relay_data;

/* What the members sent in one exchange (exchange.h). It lasts as long as the call's arena. */
typedef struct {
    const mc_value *announcements; /* each member's, or just one if they `are_alike` */
    mc_bytes *received;            /* from each member; empty if it sent nothing */
    bool are_alike, is_from_board;
} mc_exchanged;

typedef struct {
    mc_call *call;
    mc_slice group;
    int32_t member, members;
    mc_exchanged rendezvous;
    mc_nccl_group *nccl;  /* after a rendezvous with data: NULL if that was relayed */
    mc_exchanged relayed; /* and then what came */
} mc_comm;

/* For the workers of the call's selection that differ from this one only along the label `over`, or
 * with "*" for all of them. There is nothing to destroy. */
mc_status mc_comm_init(mc_call *call, const char *over, mc_comm *out, mc_error *err);

/* Blocks until all members have come with the same op and `signature`. Each may bring a small
 * `attachment` for the others to read. With `data`, afterwards either `nccl` is set or the data has
 * been relayed. */
mc_status mc_comm_rendezvous(mc_comm *comm, const char *signature, mc_value attachment,
                             const mc_relay_data *data, mc_error *err);
mc_value mc_comm_announcement(const mc_comm *comm, int32_t member);
mc_value mc_comm_attachment(const mc_comm *comm, int32_t member);

/* A short signature, eight sizes and a block fit. */
enum { MC_SIGNATURE_BYTES = 384 };

/* Adds to a short signature all that describes a tensor, but for its size along `axis`. */
void mc_comm_signature_of(const mc_tensor *own, int32_t axis, const char *signature, char *out,
                          size_t size);

/* A rendezvous at which each member describes a tensor: its shape and scales, without data. They
 * must be alike but for their size along `axis`; with -1, along every axis. */
mc_status mc_comm_rendezvous_described(mc_comm *comm, const char *signature, const mc_tensor *own,
                                       int32_t axis, const mc_relay_data *data,
                                       mc_tensor **descriptions, mc_error *err);

/* Relays more data, after a rendezvous that relayed. */
mc_status mc_comm_relay(mc_comm *comm, const mc_relay_data *data, mc_error *err);

/* What a member relayed to this one, in host memory. Fails unless it has `size` bytes. */
mc_status mc_comm_received(const mc_comm *comm, int32_t member, size_t size, mc_bytes *out,
                           mc_error *err);

#endif
