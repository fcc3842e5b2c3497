#include "actors/cpu/jobs.h"

#include <stdio.h>
#include <stdlib.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

static void destroy(mc_backend *self) {
    mc_fft_cache_clear(&((mc_cpu *)self)->ffts);
    mc_buffer_pool_destroy(&((mc_cpu *)self)->pool);
    free(self);
}

static mc_status alloc(mc_backend *self, size_t size, mc_bytes *out, mc_error *err) {
    return mc_buffer_pool_alloc(((mc_cpu *)self)->pool, size, out, err);
}

static mc_status share(mc_backend *self, mc_bytes bytes, mc_bytes *out, mc_error *err) {
    (void)self;
    (void)err;
    *out = mc_bytes_ref(bytes);
    return MC_OK;
}

static void trim(mc_backend *self) {
    mc_fft_cache_clear(&((mc_cpu *)self)->ffts);
    mc_buffer_pool_trim(((mc_cpu *)self)->pool);
}

static mc_status launch(mc_backend *self, const mc_job *job, mc_error *err) {
    mc_cpu_runner *runner = mc_cpu_runner_for(job->kind);
    if (!runner)
        return mc_fail(err, MC_UNSUPPORTED, "the CPU has no kernel for %s jobs",
                       mc_job_name(job->kind));
    return runner((mc_cpu *)self, job, err);
}

static const mc_cpu_kernels *best_kernels(mc_cpu_choice at_most) {
#ifdef __x86_64__
    /* Not every compiler's __builtin_cpu_supports knows F16C. */
    unsigned eax, ebx, ecx, edx;
    if (at_most != MC_CPU_PORTABLE && __builtin_cpu_supports("avx2") &&
        __builtin_cpu_supports("fma") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C)
        return at_most == MC_CPU_BEST && __builtin_cpu_supports("avx512f") ? &mc_avx512_kernels
                                                                           : &mc_avx2_kernels;
#endif
    (void)at_most;
    return &mc_portable_kernels;
}

mc_status mc_cpu_backend_new(mc_cpu_choice choice, mc_backend **out, mc_error *err) {
    mc_cpu *cpu = malloc(sizeof *cpu);
    mc_buffer_pool *pool = cpu ? mc_buffer_pool_new() : NULL;
    if (!pool) {
        free(cpu);
        return mc_fail(err, MC_OUT_OF_MEMORY, "no memory for the CPU back end");
    }
    cpu->base = (mc_backend){.device = MC_DEVICE_CPU,
                             .name = "cpu",
                             .destroy = destroy,
                             .alloc = alloc,
                             .upload = share,
                             .download = share,
                             .trim = trim,
                             .launch = launch};
    cpu->kernels = best_kernels(choice);
    cpu->pool = pool;
    cpu->ffts = (mc_fft_cache){0};
    snprintf(cpu->base.kernels, sizeof cpu->base.kernels, "%s", cpu->kernels->name);
    *out = &cpu->base;
    return MC_OK;
}
