/* Element types and devices. */
#ifndef MESHCAST_DTYPE_H
#define MESHCAST_DTYPE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Public: never renumbered. */
typedef enum {
    MC_FLOAT32 = 0,
    MC_FLOAT64 = 1,
    MC_FLOAT16 = 2,
    MC_BFLOAT16 = 3,
    MC_E4M3 = 4,
    MC_E5M2 = 5,
    MC_E8M0 = 6,
    MC_COMPLEX64 = 7,
    MC_INT8 = 8,
    MC_INT16 = 9,
    MC_INT32 = 10,
    MC_INT64 = 11,
    MC_UINT8 = 12,
    MC_UINT16 = 13,
    MC_UINT32 = 14,
    MC_UINT64 = 15,
    MC_BOOL = 16,
    MC_DTYPE_COUNT
} mc_dtype;

/* PyTorch's name, such as "float8_e4m3fn". */
const char *mc_dtype_name(mc_dtype dtype);

/* NumPy's type string, such as "<f4"; NULL for bfloat16 and float8, which have none. */
const char *mc_dtype_numpy(mc_dtype dtype);

size_t mc_dtype_bytes(mc_dtype dtype);

/* Accepts either spelling. False for anything else, big-endian types included. */
bool mc_dtype_parse(const char *name, mc_dtype *out);

/* The two formats that hold data. E8M0 holds only scales. */
static inline bool mc_dtype_is_float8(mc_dtype dtype) {
    return dtype == MC_E4M3 || dtype == MC_E5M2;
}

/* A CUDA device's ordinal, or MC_DEVICE_CPU. */
typedef int32_t mc_device_index;
#define MC_DEVICE_CPU ((mc_device_index)-1)

/* Reads "cpu" or "cuda:N". */
bool mc_device_parse(const char *name, mc_device_index *out);

#ifdef __cplusplus
}
#endif
#endif
