/* The arithmetic, which the CPU and the GPU share. */
#ifndef CORRECT_H
#define CORRECT_H

#include <meshcast/dtype.h>

#ifdef __CUDACC__
#define EVERYWHERE __host__ __device__
extern "C" {
#else
#define EVERYWHERE
#endif

typedef struct {
    const uint16_t *x;
    const float *dark, *gain;
    float *y;
    int64_t count;
} frame;

static inline EVERYWHERE void correct_pixel(frame job, int64_t i) {
    job.y[i] = ((float)job.x[i] - job.dark[i]) * job.gain[i];
}

/* Queues the work, and gives NULL or CUDA's error. */
const char *correct_on_gpu(frame job, mc_device_index device, void *stream);

#ifdef __CUDACC__
}
#endif
#endif
