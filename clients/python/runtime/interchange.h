/* The layouts of two protocols by which Python's libraries share arrays. They are fixed by their
 * specifications, so the extension is built without NumPy's or DLPack's headers. Python's own
 * buffer protocol joined the stable ABI only in 3.11. */
#ifndef MC_CLIENTS_PYTHON_RUNTIME_INTERCHANGE_H
#define MC_CLIENTS_PYTHON_RUNTIME_INTERCHANGE_H

#include <stdint.h>

/* ---- NumPy's array interface: what the capsule `__array_struct__` holds ---- */

enum {
    MC_NUMPY_CONTIGUOUS = 0x1,
    MC_NUMPY_ALIGNED = 0x100,
    MC_NUMPY_NOT_SWAPPED = 0x200,
    MC_NUMPY_WRITABLE = 0x400
};

typedef struct {
    int two; /* always 2 */
    int ndim;
    char kind; /* as in a type string: 'f' of "<f4" */
    int item_bytes;
    int flags;
    intptr_t *shape, *strides;
    void *data;
    void *description; /* only with a flag that we never set */
} mc_numpy_array;

/* ---- DLPack: what a capsule named "dltensor" holds ---- */

#define MC_DLPACK_CAPSULE "dltensor"

enum { MC_DLPACK_CPU = 1, MC_DLPACK_CUDA = 2 };
enum {
    MC_DLPACK_INT = 0,
    MC_DLPACK_UINT = 1,
    MC_DLPACK_FLOAT = 2,
    MC_DLPACK_COMPLEX = 5,
    MC_DLPACK_BOOL = 6
};

typedef struct mc_dlpack_tensor {
    void *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides; /* in elements; no strides means row-major */
    uint64_t byte_offset;
    void *context;
    void (*deleter)(struct mc_dlpack_tensor *self); /* any thread calls it, without the GIL */
} mc_dlpack_tensor;

#endif
