/* The CUDA driver: one table of its functions, and one wrapper that checks them. */
#pragma once

#include "gpu/cuda/library.h"
#include "gpu/device/backend.h"

#include <cuda.h>

#if CUDA_VERSION < 11080
#error                                                                                                       \
    "gpufs needs CUDA Toolkit 11.8 or later: name one with CUDA_HOME=DIR, or build for cpu alone with CUDA_HOME=none"
#endif

/* Before CUDA 13 the plain name gives a MIG instance the UUID of its whole GPU, which a client cannot match.
 */
#if CUDA_VERSION < 13000
#define cuDeviceGetUuid cuDeviceGetUuid_v2
#endif

/* clang-format off */
#define DRIVER_FUNCTIONS(X) \
    X(cuInit) X(cuGetErrorName) X(cuGetErrorString) X(cuDeviceGet) X(cuDeviceGetCount) X(cuDeviceGetName) \
    X(cuDeviceGetAttribute) X(cuDeviceGetPCIBusId) X(cuDeviceGetUuid) X(cuDeviceTotalMem) \
    X(cuDeviceCanAccessPeer) X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuCtxSetCurrent) \
    X(cuMemGetInfo) X(cuMemCreate) X(cuMemRelease) X(cuMemExportToShareableHandle) \
    X(cuMemImportFromShareableHandle) X(cuMemAddressReserve) X(cuMemAddressFree) X(cuMemMap) X(cuMemUnmap) \
    X(cuMemSetAccess) X(cuMemAlloc) X(cuMemHostRegister) X(cuMemHostUnregister) \
    X(cuMemHostGetDevicePointer) X(cuMemcpyAsync) X(cuMemcpy3DAsync) X(cuMemsetD8Async) \
    X(cuMemsetD16Async) X(cuMemsetD32Async) X(cuStreamCreate) \
    X(cuStreamSynchronize) X(cuEventCreate) X(cuEventRecord) X(cuEventQuery) X(cuEventSynchronize) \
    X(cuEventElapsedTime) X(cuEventDestroy) X(cuModuleLoadDataEx) X(cuModuleUnload) X(cuModuleGetFunction) \
    X(cuFuncSetAttribute) X(cuLaunchKernel) X(cuArray3DCreate) X(cuArrayDestroy) X(cuTexObjectCreate) \
    X(cuTexObjectDestroy) X(cuSurfObjectCreate) X(cuSurfObjectDestroy) X(cuStreamBeginCapture) \
    X(cuStreamEndCapture) X(cuGraphCreate) X(cuGraphDestroy) X(cuGraphAddChildGraphNode) \
    X(cuGraphInstantiateWithFlags) X(cuGraphLaunch) X(cuGraphExecDestroy) X(cuPointerGetAttributes) \
    X(cuMemcpyPeerAsync) X(cuMemcpy3DPeerAsync) X(cuDriverGetVersion) X(cuModuleGetGlobal) \
    X(cuLaunchCooperativeKernel)
/* clang-format on */

extern struct driver {
    DRIVER_FUNCTIONS(DECLARE_FUNCTION)
} driver;
extern void *driver_library;

/* In a runner, has the server make room on the GPU, and says whether to try again. Elsewhere it says no. */
extern bool (*cuda_ask_for_room)(unsigned attempt);
/* cuBLAS and cuFFT have many errors for a lack of memory, so any failure of theirs on a full GPU may be one.
 */
bool cuda_is_nearly_full(void);

/* Calls the driver for as long as room can be made for it, so the arguments must have no effects. */
#define CU_RESULT(function, ...)                                                                             \
    ({                                                                                                       \
        CUresult cu_result;                                                                                  \
        unsigned cu_attempt = 0;                                                                             \
        do                                                                                                   \
            cu_result = driver.function(__VA_ARGS__);                                                        \
        while (cu_result == CUDA_ERROR_OUT_OF_MEMORY && cuda_ask_for_room(cu_attempt++));                    \
        cu_result;                                                                                           \
    })

/* Likewise, and on failure names the call and the error. */
#define CU(function, ...) cuda_check(CU_RESULT(function, __VA_ARGS__), #function)
int cuda_check(CUresult result, const char *call);

/* For teardown, whose caller can do nothing about a failure: it goes to the system log. */
#define CU_OR_LOG(function, ...) cuda_log(driver.function(__VA_ARGS__), #function)
void cuda_log(CUresult result, const char *call);

/* Returns the number of devices. */
int cuda_start(void);
/* Makes a device's context, or lets it go. One thread at a time. */
int cuda_open(int index);
void cuda_close(int index);
/* Makes an open device the calling thread's. */
int cuda_enter(int index);
/* NULL unless the device is open. */
CUcontext cuda_context(int index);
/* Fails if the device's compute mode keeps the server and its workers from each having a context. */
int cuda_check_mode(int index);

/* These need no context. */
int cuda_describe(int index, struct device_facts *facts);
int cuda_check_sharing(int index);

int cuda_check_devices(void);
int cuda_check_compiler(void);

/* For memory that the stream's own device reaches. */
int cuda_copy(CUstream stream, const struct copy *copy);
/* For the memory of any devices. `stream` belongs to device `index`, which the thread has entered. */
int cuda_copy_anywhere(int index, CUstream stream, const struct copy *copy);
/* Notes that device `index` was not given access to some of the memory of device `owner`. */
void cuda_mark_unreachable(int index, int owner);
int cuda_digest(int index, void *lane, struct portion *portions, size_t count);
int cuda_load_module(const struct blob *image, CUmodule *module);

/* A queue of the engine. */
struct cuda_queue {
    CUstream stream;
    CUdeviceptr workspace;
};
int blas_prepare(struct cuda_queue *queue);
int blas_multiply(void *queue, const struct product *product, const uint64_t matrices[3]);

int cuda_plan_create(void *queue, const struct transform *transform, void **plan, uint64_t *bytes);
void cuda_plan_destroy(void *plan);
int cuda_transform(void *queue, void *plan, uint64_t from, uint64_t to);

int cuda_array_create(const struct array_format *format, void **array);
void cuda_array_destroy(void *array);
int cuda_array_copy(void *queue, void *array, uint64_t dense, bool into_array);
int cuda_array_object(void *array, enum array_object kind, uint64_t *object);

int cuda_inspect(int index, const struct blob *module, const struct sources *sources, size_t *sizes,
                 FILE *out);

extern const struct engine cuda_engine;
extern const struct toolchain cuda_toolchain;
