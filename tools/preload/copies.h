/* The hook for copies whose source may be the host's. It runs outside the gate. A synchronous copy has no
 * stream, and the last parameter is then not its. */
#pragma once

#include "tools/preload/cuda.h"

int hook_copy_in(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream);
