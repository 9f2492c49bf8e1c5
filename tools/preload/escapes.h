/* Hooks for the calls after which memory can be used with no call through the gate. The process then never
 * sleeps again. */
#pragma once

#include "common/base.h"

/* Wakes it for good. Returns an error of CUDA's. */
int escape_note(void);

int hook_private_table(const void **table, const void *id);
int hook_lend_range(void *handle, uint64_t address, size_t size, int type, uint64_t flags);
int hook_multicast_range(uint64_t group, size_t offset, uint64_t address, size_t size, uint64_t flags);
