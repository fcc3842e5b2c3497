/* What limits.queue_bytes and its kin leave room for. Admission can count only a request's own
 * bytes. A result or a collective's data is checked when it comes. So that the check is not too
 * late, a worker first reserves room for anything larger than its share, and does not send what is
 * refused. */
#ifndef MC_BROKER_CORE_REQUESTS_ROOM_H
#define MC_BROKER_CORE_REQUESTS_ROOM_H

#include "broker/core/requests/request.h"

/* For a new request that has `bytes` on the wire, and takes `cost` in all. */
mc_status mc_room_check_request(mc_core *core, mc_client_entry *client, size_t bytes, size_t cost,
                                mc_error *err);

mc_status mc_room_check_result(mc_core *core, const mc_request *request, size_t bytes,
                               mc_error *err);

/* For a partial result that goes to the client at once, and for `bytes` more of collected ones. */
mc_status mc_room_check_streamed(mc_core *core, const mc_request *request, size_t bytes,
                                 mc_error *err);
mc_status mc_room_check_collected(mc_core *core, const mc_request *request, size_t bytes,
                                  mc_error *err);

typedef enum { MC_ROOM_FOR_RESULT, MC_ROOM_FOR_PARTIAL, MC_ROOM_FOR_EXCHANGE } mc_room_use;

/* Replaces the task's reservation. That of an exchange lasts until the task's next record, as the
 * data is on its way to the others until about then. */
mc_status mc_room_reserve(mc_core *core, mc_task *task, mc_room_use use, size_t bytes,
                          mc_error *err);
void mc_room_release(mc_core *core, mc_task *task);

/* Reserves, and answers the worker's `reserve` with `reserved` or an abort. */
void mc_room_answer(mc_core *core, mc_task *task, mc_room_use use, size_t bytes);

/* The same as for a result, for one of the `broker` actor. */
mc_status mc_room_check_answer(mc_core *core, const mc_requester *requester, mc_value result,
                               mc_error *err);

#endif
