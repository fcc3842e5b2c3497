#include "actors/runtime/device.h"

#include "meshcast/version.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MODULE "libmeshcast_cuda.so"

static char module_path[2 * PATH_MAX] = MODULE;

/* This code lies in the program or in libmeshcast.so. It looks as it is loaded, since the loader's
 * name for a library may be relative to a working directory that then changes. */
__attribute__((constructor)) static void find_module(void) {
    char folder[PATH_MAX];
    struct link_map *own;
    if (!dladdr1(module_path, &(Dl_info){0}, (void **)&own, RTLD_DL_LINKMAP) ||
        !realpath(*own->l_name ? own->l_name : "/proc/self/exe", folder))
        return;
    *strrchr(folder, '/') = '\0';
    snprintf(module_path, sizeof module_path, "%s/" MODULE, folder);
    if (!*own->l_name && access(module_path, F_OK) != 0)
        snprintf(module_path, sizeof module_path, "%s/" MC_BIN_TO_LIB "/" MODULE, folder);
}

/* The module stays loaded: its buffers may be released after their back end is gone. */
static mc_status load_module(const mc_backend_module **out, mc_error *err) {
    const char *path = getenv("MESHCAST_CUDA_MODULE");
    if (!path && access(module_path, F_OK) != 0)
        return mc_fail(err, MC_UNAVAILABLE,
                       "no CUDA module (" MODULE
                       "); it is built only where the CUDA Toolkit is installed");
    void *library = dlopen(path ? path : module_path, RTLD_NOW | RTLD_LOCAL);
    *out = library ? dlsym(library, MC_MODULE_SYMBOL) : NULL;
    if (!*out)
        return mc_fail(err, MC_UNAVAILABLE, "no CUDA module (%s)", dlerror());
    if (strcmp((*out)->version, MC_VERSION) != 0)
        return mc_fail(err, MC_UNAVAILABLE, "the CUDA module is version %s, and this is %s",
                       (*out)->version, MC_VERSION);
    return MC_OK;
}

int32_t mc_device_count_gpus(mc_error *why) {
    const mc_backend_module *module;
    int32_t count;
    return load_module(&module, why) || module->count(&count, why) ? 0 : count;
}

int32_t mc_device_count_usable_gpus(void) {
    const mc_backend_module *module;
    mc_error why;
    int32_t usable = 0, count = mc_device_count_gpus(&why);
    if (count == 0 || load_module(&module, &why))
        return 0;
    for (mc_device_index device = 0; device < count; device++)
        usable += module->check(device, &why) == MC_OK;
    return usable;
}

mc_device_index mc_device_auto(int32_t turn) {
    const mc_backend_module *module;
    mc_error why;
    int32_t count = mc_device_count_gpus(&why), usable = mc_device_count_usable_gpus(), seen = 0;
    mc_device_index chosen = MC_DEVICE_CPU;
    if (count == 0 || load_module(&module, &why))
        return chosen;
    for (mc_device_index device = 0; device < count; device++) {
        if (module->check(device, &why) == MC_OK) {
            if (usable && seen == turn % usable)
                chosen = device;
            seen++;
        } else if (turn == 0) {
            mc_log_warning("devices: auto passes over a card: %s", why.text);
        }
    }
    return chosen;
}

static mc_status open_cpu(mc_backend **out, mc_error *err) {
    const char *kernels = getenv("MESHCAST_CPU");
    if (!kernels || !*kernels)
        return mc_cpu_backend_new(MC_CPU_BEST, out, err);
    if (strcmp(kernels, "avx2") == 0)
        return mc_cpu_backend_new(MC_CPU_AVX2, out, err);
    if (strcmp(kernels, "portable") == 0)
        return mc_cpu_backend_new(MC_CPU_PORTABLE, out, err);
    return mc_fail(err, MC_BAD_ARGUMENT,
                   "MESHCAST_CPU must be 'portable', 'avx2' or unset, not '%s'", kernels);
}

mc_status mc_device_check_gpu(mc_device_index device, int32_t count, const mc_error *why,
                              mc_error *err) {
    if (count == 0)
        return mc_fail(err, MC_UNAVAILABLE, "cannot use cuda:%d: %s", device, why->text);
    if (device >= count)
        return mc_fail(err, MC_UNAVAILABLE, "cannot use cuda:%d: the last GPU here is cuda:%d",
                       device, count - 1);
    return MC_OK;
}

static mc_status open_gpu(mc_device_index device, mc_backend **out, mc_error *err) {
    const mc_backend_module *module;
    mc_error why;
    MC_TRY(mc_device_check_gpu(device, mc_device_count_gpus(&why), &why, err));
    MC_TRY(load_module(&module, err));
    MC_TRY(module->open(device, mc_log_warning, out, err));
    mc_log("%s: %s; %s", (*out)->name, (*out)->kernels, (*out)->versions);
    return MC_OK;
}

mc_status mc_device_open(const char *name, int32_t turn, mc_backend **out, mc_error *err) {
    mc_device_index device;
    if (strcmp(name, "auto") == 0) {
        device = mc_device_auto(turn);
    } else if (!mc_device_parse(name, &device)) {
        return mc_fail(err, MC_BAD_ARGUMENT, "unknown device '%s' (known: auto, cpu, cuda:N)",
                       name);
    }
    return device == MC_DEVICE_CPU ? open_cpu(out, err) : open_gpu(device, out, err);
}

mc_status mc_backend_finish(mc_backend *backend, mc_error *err) {
    mc_mark *mark;
    if (!backend->mark)
        return MC_OK;
    MC_TRY(backend->mark(backend, &mark, err));
    return backend->wait(backend, mark, err);
}
