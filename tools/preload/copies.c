/* Loading. The driver takes a mapped file's pages one by one, on one thread. So a large copy from a mapping
 * that the program has not written is left to the server, which reads the file as for `gpufs put`. */
#include "tools/preload/copies.h"

#include "tools/client/backing.h"
#include "tools/preload/bounds.h"
#include "tools/preload/calls.h"
#include "tools/preload/contexts.h"
#include "tools/preload/ledger.h"

#include <sys/vfs.h>

/* The driver too keeps the caller waiting for a copy of so much from memory that is not pinned. */
#define WORTH_LOADING (4 * MIB)

static int copy_by_driver(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    int result = gate_enter();
    if (result != CUDA_SUCCESS)
        return result;
    result = REAL(hook_copy_in)(to, from, size, stream);
    program_leave();
    return result;
}

static bool is_in_mount(CUdeviceptr address, struct lot *lot)
{
    return ledger_find(address, lot) && lot->allocation;
}

/* A copy from pinned memory is quick already, and reads it only when its turn comes. */
static bool is_pageable(CUdeviceptr address)
{
    unsigned type = 0;
    CUpointer_attribute wanted = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    return cuda.cuPointerGetAttributes(1, &wanted, (void *[]){&type}, address) == CUDA_SUCCESS && type == 0;
}

/* A file of a FUSE mount may be one of the server's own, for which it must never wait. */
static bool starts_in_file(CUdeviceptr from, struct backing *backing)
{
    struct statfs filesystem;
    return is_pageable(from) && backing_find(backing, pointer_to(from), 1, &(uint64_t){0}) &&
           fstatfs(backing->file, &filesystem) == 0 && filesystem.f_type != FUSE_MAGIC;
}

/* A program that maps its own memory may copy to several allocations at once. */
static bool fill(CUdeviceptr to, int file, uint64_t offset, size_t size)
{
    for (uint64_t part; size > 0; size -= part, to += part, offset += part) {
        struct lot lot;
        if (!is_in_mount(to, &lot))
            return false;
        part = MIN(size, lot.address + lot.size - to);
        if (program_fill(lot.allocation, to - lot.address, file, offset, part) < 0)
            return false;
    }
    return true;
}

/* The driver copies one byte, which comes after all that the whole would have followed, and fails where that
 * would. Earlier work may change the source, so only then is it known to be the file's. */
static int load(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream, struct backing *backing)
{
    CUstream queue = explicit_stream(strstr(hooked->symbol, "Async") ? stream : NULL);
    int result = copy_by_driver(to, from, 1, stream);
    if (result == CUDA_SUCCESS)
        result = cuda.cuStreamSynchronize(queue);
    if (result != CUDA_SUCCESS)
        return result;
    uint64_t offset;
    if (backing_find(backing, pointer_to(from), size, &offset) && fill(to, backing->file, offset, size))
        return CUDA_SUCCESS;
    return copy_by_driver(to, from, size, stream);
}

int hook_copy_in(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    if (bounds_overrun(to, size) || bounds_overrun(from, size))
        return CUDA_ERROR_INVALID_VALUE;
    AUTO(backing_clear) struct backing backing = NO_BACKING;
    if (size >= WORTH_LOADING && is_in_mount(to, &(struct lot){0}) && !contexts_capturing() &&
        starts_in_file(from, &backing))
        return load(to, from, size, stream, &backing);
    return copy_by_driver(to, from, size, stream);
}
