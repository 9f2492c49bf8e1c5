/* Hooks for programs that make physical memory with cuMemCreate, and map it themselves. */
#pragma once

#include "tools/preload/cuda.h"

typedef CUmemGenericAllocationHandle memory_handle;

int hook_create(memory_handle *handle, size_t size, const CUmemAllocationProp *properties, uint64_t flags);
int hook_release(memory_handle handle);
int hook_map(CUdeviceptr address, size_t size, size_t offset, memory_handle handle, uint64_t flags);
int hook_unmap(CUdeviceptr address, size_t size);
int hook_retain(memory_handle *handle, CUdeviceptr address);
int hook_properties(CUmemAllocationProp *properties, memory_handle handle);
int hook_export(void *shared, memory_handle handle, CUmemAllocationHandleType type, uint64_t flags);
int hook_multicast(uint64_t group, size_t at, memory_handle handle, size_t offset, size_t size,
                   uint64_t flags);
