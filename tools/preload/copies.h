/* Hooks for copies and memsets. A synchronous one has no stream, and the last parameter is then not its. */
#pragma once

#include "tools/preload/cuda.h"

int hook_copy(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream);
/* For those whose source may be the host's. */
int hook_copy_in(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream);
int hook_set_bytes(CUdeviceptr to, unsigned char byte, size_t size, CUstream stream);
