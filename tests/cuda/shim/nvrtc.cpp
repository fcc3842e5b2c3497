/* Stand-ins for NVRTC and for the driver's modules. The host's compiler builds the source that
 * NVRTC would get, and a "cubin" is the size of the resulting shared library, and then its bytes.
 */
#include "cuda/eval/parameters.h"
#include "tests/cuda/shim/shim.h"

#include <cstring>
#include <cuda.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <filesystem>
#include <fstream>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

enum { SUCCESS = 0, COMPILATION = 6 };

/* Lasts as long as the object. */
struct scratch_folder {
    std::string path = std::filesystem::temp_directory_path() / "meshcast-shim-XXXXXX";

    scratch_folder() {
        if (!mkdtemp(path.data()))
            shim::die("no temporary folder");
    }
    ~scratch_folder() {
        std::error_code ignored;
        std::filesystem::remove_all(path, ignored);
    }

    std::string write(const std::string &name, std::string_view bytes) const {
        std::filesystem::path file = path + "/" + name;
        std::filesystem::create_directories(file.parent_path());
        std::ofstream(file) << bytes;
        return file;
    }

    std::string read(const std::string &name) const {
        std::ifstream file(path + "/" + name);
        return {std::istreambuf_iterator<char>(file), {}};
    }
};

struct program {
    scratch_folder folder;
    std::string log, code;
};

/* In a sanitized build the kernel is sanitized too. */
bool run_compiler(const std::string &folder) {
    std::string source = folder + "/source.cpp", out = folder + "/out.so", log = folder + "/log";
    const char *words[] = {MC_SHIM_COMPILER,
                           "-std=c++17",
                           "-O1",
                           "-pipe",
                           "-shared",
                           "-fPIC",
                           "-nostdinc",
                           "-nostdlib",
                           "-fvisibility=hidden",
                           "-fno-exceptions",
#ifndef __clang__
                           "-fno-gnu-unique",
#endif
                           "-ffp-contract=off",
#ifdef __SANITIZE_ADDRESS__
                           "-fsanitize=address,undefined",
                           "-fsanitize-undefined-trap-on-error",
#endif
                           "-include",
                           MC_SHIM_BUILT_IN,
                           "-I",
                           folder.c_str(),
                           source.c_str(),
                           "-o",
                           out.c_str(),
                           "-lm",
                           nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(), O_WRONLY | O_CREAT,
                                     0600);
    pid_t child;
    int status = -1;
    if (posix_spawn(&child, words[0], &actions, nullptr, const_cast<char **>(words), environ) == 0)
        while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
        }
    posix_spawn_file_actions_destroy(&actions);
    return status == 0;
}

int give(const std::string &bytes, char *out) {
    std::copy(bytes.begin(), bytes.end(), out);
    return SUCCESS;
}

template <class T> void bind(void *library, const char *name, T value) {
    *static_cast<T *>(dlsym(library, name)) = value;
}

} // namespace

/* ---- NVRTC ---- */

EXPORT int nvrtcVersion(int *major, int *minor) {
    bool old = shim::fault("old_libraries");
    *major = old ? 12 : 13;
    *minor = 0;
    return SUCCESS;
}

static const int archs[] = {75, 80, 86, 89, 90, 100, 120};

EXPORT int nvrtcGetNumSupportedArchs(int *count) {
    *count = std::size(archs);
    return SUCCESS;
}

EXPORT int nvrtcGetSupportedArchs(int *out) {
    memcpy(out, archs, sizeof archs);
    return SUCCESS;
}

EXPORT const char *nvrtcGetErrorString(int) {
    return "NVRTC_ERROR_COMPILATION";
}

EXPORT int nvrtcCreateProgram(program **out, const char *source, const char *, int header_count,
                              const char *const *headers, const char *const *names) {
    *out = new program;
    (*out)->folder.write("source.cpp", source);
    for (int i = 0; i < header_count; i++)
        (*out)->folder.write(names[i], headers[i]);
    return SUCCESS;
}

EXPORT int nvrtcDestroyProgram(program **self) {
    delete *self;
    *self = nullptr;
    return SUCCESS;
}

EXPORT int nvrtcCompileProgram(program *self, int, const char *const *) {
    shim::trace(__func__);
    bool built = run_compiler(self->folder.path);
    self->log = self->folder.read("log") + '\0';
    std::string library = self->folder.read("out.so");
    size_t size = library.size();
    self->code = std::string(reinterpret_cast<char *>(&size), sizeof size) + library;
    return built ? SUCCESS : COMPILATION;
}

EXPORT int nvrtcGetProgramLogSize(program *self, size_t *size) {
    *size = self->log.size();
    return SUCCESS;
}

EXPORT int nvrtcGetProgramLog(program *self, char *log) {
    return give(self->log, log);
}

EXPORT int nvrtcGetCUBINSize(program *self, size_t *size) {
    *size = self->code.size();
    return SUCCESS;
}

EXPORT int nvrtcGetCUBIN(program *self, char *code) {
    return give(self->code, code);
}

EXPORT int nvrtcGetPTXSize(program *self, size_t *size) {
    return nvrtcGetCUBINSize(self, size);
}

EXPORT int nvrtcGetPTX(program *self, char *code) {
    return nvrtcGetCUBIN(self, code);
}

/* ---- The driver. A module is a handle of dlopen's, so a launch that is still queued when its
 * module is unloaded crashes. ---- */

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    shim::trace(__func__);
    size_t size;
    memcpy(&size, image, sizeof size);
    scratch_folder folder;
    std::string file =
        folder.write("module.so", {static_cast<const char *>(image) + sizeof size, size});
    void *library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!library)
        shim::die(dlerror());
    bind(library, "shim_thread", &threadIdx);
    bind(library, "shim_block", &blockIdx);
    bind(library, "shim_grid", &gridDim);
    bind(library, "shim_sync", &shim::sync_block);
    *module = static_cast<CUmodule>(library);
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    shim::trace(__func__);
    return dlclose(module) == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    shim::trace(__func__);
    *function = static_cast<CUfunction>(dlsym(module, name));
    return *function ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned, unsigned, unsigned threads,
                        unsigned, unsigned, unsigned shared_bytes, cudaStream_t stream,
                        void **parameters, void **) {
    shim::trace(__func__);
    auto kernel = reinterpret_cast<void (*)(mc_eval_parameters)>(function);
    mc_eval_parameters copy = *static_cast<mc_eval_parameters *>(parameters[0]);
    return (CUresult)shim::launch(stream, blocks, threads, shared_bytes, [=] { kernel(copy); });
}
