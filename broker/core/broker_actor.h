/* The `broker` actor, whose ops the core answers itself. */
#ifndef MC_BROKER_CORE_BROKER_ACTOR_H
#define MC_BROKER_CORE_BROKER_ACTOR_H

#include "broker/core/clients/requester.h"

/* Sends the result, now or as an mc_deferred_reply. A failure is for the caller to send. */
mc_status mc_broker_actor_handle(mc_core *core, const mc_requester *requester, mc_error *err);

#endif
