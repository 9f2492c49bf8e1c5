/* The driver refuses a copy or a memset that runs past an allocation. More is mapped than was asked for, so
 * for memory in the mount it could not tell. */
#include "tools/preload/bounds.h"

#include "tools/preload/calls.h"
#include "tools/preload/ledger.h"

bool bounds_overrun(CUdeviceptr address, uint64_t size)
{
    struct lot lot;
    return ledger_find(address, &lot) && lot.shadow && size > lot.size - (address - lot.address);
}

/* `last_row` counts from the address. */
static bool rows_overrun(CUmemorytype type, CUdeviceptr address, size_t pitch, size_t last_row, size_t width)
{
    if (type != CU_MEMORYTYPE_DEVICE && type != CU_MEMORYTYPE_UNIFIED)
        return false;
    return bounds_overrun(address, size_add(size_mul(last_row, pitch), width));
}

int hook_check_copy(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    if (bounds_overrun(to, size) || bounds_overrun(from, size))
        return CUDA_ERROR_INVALID_VALUE;
    return REAL(hook_check_copy)(to, from, size, stream);
}

int hook_check_peer_copy(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
                         size_t size, CUstream stream)
{
    if (bounds_overrun(to, size) || bounds_overrun(from, size))
        return CUDA_ERROR_INVALID_VALUE;
    return REAL(hook_check_peer_copy)(to, to_context, from, from_context, size, stream);
}

/* `end` is src or dst. */
#define END_OVERRUNS(copy, end, rows_before)                                                                 \
    rows_overrun((copy)->end##MemoryType, (copy)->end##Device, (copy)->end##Pitch,                           \
                 (rows_before) + (copy)->end##Y + (copy)->Height - 1,                                        \
                 (copy)->end##XInBytes + (copy)->WidthInBytes)

int hook_check_rows(const CUDA_MEMCPY2D *copy, CUstream stream)
{
    if (copy && copy->WidthInBytes && copy->Height &&
        (END_OVERRUNS(copy, src, 0) || END_OVERRUNS(copy, dst, 0)))
        return CUDA_ERROR_INVALID_VALUE;
    return REAL(hook_check_rows)(copy, stream);
}

int hook_check_box(const CUDA_MEMCPY3D *copy, CUstream stream)
{
    if (copy && copy->WidthInBytes && copy->Height && copy->Depth &&
        (END_OVERRUNS(copy, src, (copy->srcZ + copy->Depth - 1) * copy->srcHeight) ||
         END_OVERRUNS(copy, dst, (copy->dstZ + copy->Depth - 1) * copy->dstHeight)))
        return CUDA_ERROR_INVALID_VALUE;
    return REAL(hook_check_box)(copy, stream);
}

/* A memset's name has the bits of its elements. */
static uint64_t bytes_set(size_t count)
{
    if (strstr(hooked->symbol, "32"))
        return size_mul(count, 4);
    return strstr(hooked->symbol, "16") ? size_mul(count, 2) : count;
}

int hook_check_set(CUdeviceptr to, unsigned value, size_t count, CUstream stream)
{
    if (bounds_overrun(to, bytes_set(count)))
        return CUDA_ERROR_INVALID_VALUE;
    return REAL(hook_check_set)(to, value, count, stream);
}

int hook_check_set_rows(CUdeviceptr to, size_t pitch, unsigned value, size_t width, size_t height,
                        CUstream stream)
{
    if (width && height && rows_overrun(CU_MEMORYTYPE_DEVICE, to, pitch, height - 1, bytes_set(width)))
        return CUDA_ERROR_INVALID_VALUE;
    return REAL(hook_check_set_rows)(to, pitch, value, width, height, stream);
}
