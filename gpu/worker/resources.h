/* The memory and programs that a worker has been lent. */
#pragma once

#include "gpu/worker/messages.h"

/* Handles SAY_MAP, SAY_UNMAP, SAY_LOAD and SAY_UNLOAD. */
int resource_apply(const struct resource *message, int fd);

/* Where a kernel finds an argument's memory; 0 for a buffer with none. */
uint64_t resource_address(const struct arg *arg);
void *resource_kernel(uint64_t program);
