/* The program's own CUDA driver, as the library calls it: past the gate and the hooks. */
#pragma once

#include "tools/preload/symbols.h"

#include <cuda.h>

/* clang-format off */
#define OWN_FUNCTIONS(X) \
    X(cuDeviceGetCount) X(cuDevicePrimaryCtxGetState) X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) \
    X(cuCtxGetCurrent) X(cuCtxSetCurrent) X(cuCtxGetDevice) X(cuCtxSynchronize) X(cuStreamSynchronize) \
    X(cuStreamIsCapturing) X(cuMemAlloc) X(cuMemFree) X(cuMemImportFromShareableHandle) X(cuMemRelease) \
    X(cuMemGetAllocationPropertiesFromHandle) X(cuPointerGetAttributes)
/* clang-format on */

#define DECLARE_OWN(name) __typeof__(name) *(name);
/* Filled in by the time that any hook runs. */
extern struct cuda {
    OWN_FUNCTIONS(DECLARE_OWN)
} cuda;
