/* What clients are sent. Each request gets exactly one of: a refusal, the broker actor's result or
 * failure, the notice that a cast was admitted, and a final reply. In mode `stream`, parts come
 * before the last. */
#ifndef MC_BROKER_CORE_CLIENTS_REPLY_H
#define MC_BROKER_CORE_CLIENTS_REPLY_H

#include "broker/core/requests/request.h"

void mc_reply_refusal(mc_core *core, const mc_requester *requester, const mc_error *err);
void mc_reply_failure(mc_core *core, const mc_requester *requester, const mc_error *err);
void mc_reply_failure_with_detail(mc_core *core, const mc_requester *requester, const mc_error *err,
                                  const char *detail);
void mc_reply_result(mc_core *core, const mc_requester *requester, mc_value result);
void mc_reply_admitted(mc_core *core, const mc_request *request);
void mc_reply_final(mc_core *core, const mc_request *request);

/* One worker's result, or its fault if that has a code. */
mc_status mc_reply_part(mc_core *core, const mc_task *task, mc_value result, mc_fault fault,
                        mc_error *err);

/* One value that a worker has sent ahead of its result. */
mc_status mc_reply_partial(mc_core *core, const mc_task *task, mc_value value, mc_error *err);

/* Frames up to the first empty one are the envelope, unless that one is the last. */
uint32_t mc_envelope_length(const mc_bytes *frames, uint32_t count);

#endif
