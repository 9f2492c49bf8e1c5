/* Chooses the back end of the numbered devices. The tests link another in its place. */
#include "gpu/device/backend.h"

#ifdef GPUFS_CUDA
extern const struct backend cuda_backend;
const struct backend *const gpu_backend = &cuda_backend;
#else
const struct backend *const gpu_backend = NULL;
#endif
