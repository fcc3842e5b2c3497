/* What a config needs of the process's file descriptors and ZeroMQ sockets. */
#ifndef MC_BROKER_IO_DESCRIPTORS_DESCRIPTOR_NEEDS_H
#define MC_BROKER_IO_DESCRIPTORS_DESCRIPTOR_NEEDS_H

#include "broker/config/config.h"

/* Upper bounds. A ZeroMQ socket takes a descriptor too. */
typedef struct {
    int32_t own;                /* descriptors of the broker and its pipelines */
    int32_t launched, external; /* descriptors for those workers */
    int32_t sockets;
} mc_descriptor_needs;

mc_descriptor_needs mc_descriptors_needed(const mc_config *config);

/* Fails if the broker and the workers that it launches could not start for lack of descriptors. */
mc_status mc_descriptors_check(const mc_config *config, mc_error *err);

/* The same for the sockets that CZMQ's context allows. */
mc_status mc_descriptors_check_sockets(const mc_config *config, mc_error *err);

/* Both checks, for what a reload would open in a broker that runs. */
mc_status mc_descriptors_check_reload(const mc_config *current, const mc_config *next,
                                      mc_error *err);

#endif
