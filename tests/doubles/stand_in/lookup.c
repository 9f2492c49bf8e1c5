/* The stand-in driver's cuGetProcAddress, with versions and per-thread variants for it to choose among. */
#include "tests/doubles/stand_in/stand_in.h"

#include "common/base.h"

#include <dlfcn.h>

/* Sizes had 32 bits before this. */
#define SECOND_VERSIONS 3020

#undef cuGetProcAddress

static CUresult find(const char *name, void **function, int version, cuuint64_t flags)
{
    static const char *const per_thread[] = {"_v2_ptds", "_v2_ptsz", "_ptsz", "_v2", "", NULL};
    const char *const *suffix = per_thread;
    if (flags != CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
        suffix += 3;
    if (version < SECOND_VERSIONS)
        suffix = per_thread + 4;
    /* dlsym() may have been replaced. */
    void *(*look_up)(void *, const char *) = dlvsym(RTLD_DEFAULT, "dlsym", "GLIBC_2.34");
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    for (*function = NULL; *suffix && !*function; suffix++) {
        char symbol[128];
        snprintf(symbol, sizeof symbol, "%s%s", name, *suffix);
        *function = look_up(library, symbol);
    }
    REQUIRE(*function, NOT_FOUND);
    return CUDA_SUCCESS;
}

CUresult find_with_status(const char *name, void **function, int version, cuuint64_t flags,
                          int *status) __asm__("cuGetProcAddress_v2");
CUresult find_with_status(const char *name, void **function, int version, cuuint64_t flags, int *status)
{
    CUresult result = find(name, function, version, flags);
    if (status)
        *status = result != CUDA_SUCCESS;
    return result;
}

CUresult cuMemcpyHtoD_v2_ptds(CUdeviceptr to, const void *from, size_t size)
{
    note("per-thread copy\n");
    return cuMemcpyHtoD(to, from, size);
}

CUresult cuLaunchKernel_ptsz(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                             unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                             CUstream stream, void **values, void **extra)
{
    note("per-thread launch\n");
    return cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared, stream, values,
                          extra);
}

/* As a later driver might have: gpufs has never heard of it. */
CUresult cuNewAddition(CUdeviceptr address, size_t count)
{
    REQUIRE(add_to_words(address, count), ILLEGAL_ADDRESS);
    return CUDA_SUCCESS;
}

CUresult cuGetExportTable(const void **table, const CUuuid *id)
{
    *table = id;
    return CUDA_SUCCESS;
}
