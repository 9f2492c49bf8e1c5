/* Hooks for the calls after which memory can be used with no call through the gate. The process then never
 * sleeps again. */
#pragma once

#include "tools/preload/cuda.h"

int hook_private_table(const void **table, const CUuuid *id);
int hook_lend_range(void *handle, CUdeviceptr address, size_t size, int type, uint64_t flags);
int hook_multicast_range(uint64_t group, size_t offset, CUdeviceptr address, size_t size, uint64_t flags);
