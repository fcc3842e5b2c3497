/* CUDA C's own words, for kernel sources compiled as host C++. */
#ifndef MC_SHIM_DEVICE_H
#define MC_SHIM_DEVICE_H

#include "tests/shim/shim.h"

#include <algorithm>
#include <cstring>

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

/* UBSan checks these alignments at every access. */
struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};
struct alignas(8) uint2 {
    uint32_t x, y;
};
struct alignas(8) float2 {
    float x, y;
};

inline void __syncthreads() {
    shim::sync_block();
}

inline const uint32_t *whole_warp(unsigned mask, uint32_t word) {
    if (mask != 0xFFFFFFFFU)
        shim::die("only whole warps are modelled");
    return shim::exchange(word);
}

template <class Word> Word __shfl_xor_sync(unsigned mask, Word value, int apart) {
    static_assert(sizeof value == sizeof(uint32_t), "one register");
    uint32_t word;
    memcpy(&word, &value, sizeof word);
    memcpy(&value, whole_warp(mask, word) + (threadIdx.x % 32 ^ apart), sizeof word);
    return value;
}

inline uint32_t __reduce_max_sync(unsigned mask, uint32_t value) {
    const uint32_t *words = whole_warp(mask, value);
    return *std::max_element(words, words + 32);
}

inline uint32_t __vmaxu2(uint32_t a, uint32_t b) {
    return std::max(a & 0xFFFFU, b & 0xFFFFU) | std::max(a >> 16, b >> 16) << 16;
}

inline uint32_t atomicMax(uint32_t *at, uint32_t value) {
    uint32_t old = *at;
    *at = std::max(old, value);
    return old;
}

template <class Args>
cudaError_t cudaLaunchKernel(void (*kernel)(Args), dim3 grid, dim3 block, void **parameters,
                             size_t shared_bytes, cudaStream_t stream) {
    if (shared_bytes)
        shim::die("dynamic shared memory is not modelled");
    Args args = *static_cast<Args *>(parameters[0]);
    return shim::launch(stream, grid.x, block.x, [=] { kernel(args); });
}

#endif
