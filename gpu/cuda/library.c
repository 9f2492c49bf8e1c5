/* Opening CUDA's libraries. */
#include "gpu/cuda/library.h"

#include <cuda.h>
#include <dlfcn.h>

int library_bind(void *library, void *table, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        void *function = dlsym(library, names[i]);
        if (!function)
            return fail(ENODEV, "the installed CUDA has no %s: install a newer NVIDIA driver and Toolkit",
                        names[i]);
        memcpy((char *)table + i * sizeof function, &function, sizeof function);
    }
    return 0;
}

int toolkit_bind(const char *stem, void *table, const char *const *names, size_t count)
{
    static const char *const folders[] = {GPUFS_CUDA_HOME "/lib64/", GPUFS_CUDA_HOME "/lib/", ""};
    /* From 11.2 to 11.8, NVRTC kept the name that it had in 11.2. cuFFT's number is one behind the Toolkit's.
     */
    char name[32];
    snprintf(name, sizeof name, "lib%s.so.%d%s", stem, CUDA_VERSION / 1000 - (strcmp(stem, "cufft") == 0),
             CUDA_VERSION < 12000 && strcmp(stem, "nvrtc") == 0 ? ".2" : "");
    /* A process should not hold two copies. */
    void *library = dlopen(name, RTLD_NOW | RTLD_NOLOAD);
    for (size_t i = 0; !library && i < COUNT(folders); i++) {
        AUTO_FREE char *path = format("%s%s", folders[i], name);
        library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    }
    if (!library)
        return fail(EIO, "install CUDA Toolkit %d: %s", CUDA_VERSION / 1000, dlerror());
    return library_bind(library, table, names, count);
}
