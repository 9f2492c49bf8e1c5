/* The driver refuses a copy that runs past an allocation. More is mapped than was asked for, so for memory in
 * the mount it could not tell. */
#include "tools/preload/copies.h"

#include "tools/preload/calls.h"
#include "tools/preload/ledger.h"

static bool overruns(CUdeviceptr address, size_t size)
{
    struct lot lot;
    return ledger_find(address, &lot) && lot.shadow && size > lot.size - (address - lot.address);
}

int hook_copy(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    if (overruns(to, size) || overruns(from, size))
        return CUDA_ERROR_INVALID_VALUE;
    return REAL(hook_copy)(to, from, size, stream);
}

int hook_copy_in(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    return hook_copy(to, from, size, stream);
}

int hook_set_bytes(CUdeviceptr to, unsigned char byte, size_t size, CUstream stream)
{
    return overruns(to, size) ? CUDA_ERROR_INVALID_VALUE : REAL(hook_set_bytes)(to, byte, size, stream);
}
