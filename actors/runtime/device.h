/* Opening a device by the name that a config or a flag gives it. */
#ifndef MC_ACTORS_RUNTIME_DEVICE_H
#define MC_ACTORS_RUNTIME_DEVICE_H

#include "backend/backend.h"

/* How many GPUs this process sees. With none, `why` says why not.
 *
 * The CUDA module is libmeshcast_cuda.so beside the program or libmeshcast.so, else in the
 * installed program's library folder; or the file that the environment variable
 * MESHCAST_CUDA_MODULE names. */
int32_t mc_device_count_gpus(mc_error *why);

/* Without those that are too old, or that the module cannot use for another reason. */
int32_t mc_device_count_usable_gpus(void);

/* What "auto" means: the usable GPU `turn`, modulo their number, or else the CPU. Turn 0 logs why
 * each other card is passed over. */
mc_device_index mc_device_auto(int32_t turn);

/* Whether that GPU exists, given what mc_device_count_gpus gave, here or in another process. */
mc_status mc_device_check_gpu(mc_device_index device, int32_t count, const mc_error *why,
                              mc_error *err);

/* "cpu", "cuda:N", or "auto". MESHCAST_CPU in the environment limits the CPU's kernels. */
mc_status mc_device_open(const char *name, int32_t turn, mc_backend **out, mc_error *err);

/* Waits for all the work submitted so far. */
mc_status mc_backend_finish(mc_backend *backend, mc_error *err);

#endif
