/* What torch.distributed's `env://` start reads, as torchrun would set it on one host. */
#ifndef MC_BROKER_LAUNCH_TORCH_DISTRIBUTED_H
#define MC_BROKER_LAUNCH_TORCH_DISTRIBUTED_H

#include "broker/config/config.h"

/* A port for the store of one start of a mesh. It stays bound here, without listening, so that the
 * kernel gives it to nobody else. PyTorch can still bind it, as both set SO_REUSEADDR. */
typedef struct mc_master_port mc_master_port;

mc_status mc_master_port_new(mc_master_port **out, mc_error *err);
mc_master_port *mc_master_port_ref(mc_master_port *port);
void mc_master_port_unref(mc_master_port **port);

/* The mesh's `env`, with PyTorch's variables. */
mc_value mc_torch_environment(mc_arena *arena, const mc_mesh_config *mesh, int32_t rank,
                              const mc_master_port *port);

#endif
