/* Hooks for copies and memsets. A synchronous one has no stream, and the last parameter is then not its. */
#pragma once

#include "tools/preload/cuda.h"

/* Whether the range starts in a cuMemAlloc of the mount's, and runs past its end. */
bool bounds_overrun(CUdeviceptr address, uint64_t size);

int hook_check_copy(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream);
int hook_check_peer_copy(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
                         size_t size, CUstream stream);
int hook_check_rows(const CUDA_MEMCPY2D *copy, CUstream stream);
/* For CUDA_MEMCPY3D_PEER too, which is laid out alike. */
int hook_check_box(const CUDA_MEMCPY3D *copy, CUstream stream);
int hook_check_set(CUdeviceptr to, unsigned value, size_t count, CUstream stream);
int hook_check_set_rows(CUdeviceptr to, size_t pitch, unsigned value, size_t width, size_t height,
                        CUstream stream);
