#include "correct.h"

static __global__ void correct(frame job) {
    int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < job.count)
        correct_pixel(job, i);
}

const char *correct_on_gpu(frame job, mc_device_index device, void *stream) {
    const int threads = 256;
    cudaError_t code = cudaSetDevice(device);
    if (code == cudaSuccess && job.count > 0) {
        correct<<<(job.count + threads - 1) / threads, threads, 0, (cudaStream_t)stream>>>(job);
        code = cudaGetLastError();
    }
    return code == cudaSuccess ? NULL : cudaGetErrorString(code);
}
