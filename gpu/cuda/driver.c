/* Loading the CUDA driver, checking its results, and its contexts. */
#include "gpu/cuda/driver.h"

#include "gpu/device/device.h"

#include <dlfcn.h>
#include <syslog.h>

#define NEARLY_FULL (256 * MIB)

struct driver driver;
void *driver_library;
static CUcontext contexts[DEVICES_MAX];

static bool no_room(unsigned attempt)
{
    (void)attempt;
    return false;
}

bool (*cuda_ask_for_room)(unsigned attempt) = no_room;

bool cuda_is_nearly_full(void)
{
    size_t spare, total;
    return driver.cuMemGetInfo(&spare, &total) == CUDA_SUCCESS && spare < NEARLY_FULL;
}

int cuda_check(CUresult result, const char *call)
{
    if (result == CUDA_SUCCESS)
        return 0;
    const char *name = "an unknown error", *meaning = "no description";
    driver.cuGetErrorName(result, &name);
    driver.cuGetErrorString(result, &meaning);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return fail(ENOSPC, "no room on the device: its memory is full (%s)", call);
    bool trap = result == CUDA_ERROR_LAUNCH_FAILED || result == CUDA_ERROR_ILLEGAL_INSTRUCTION;
    /* A fault is reported by whichever call comes next, which is not to blame. */
    if (trap || result == CUDA_ERROR_ILLEGAL_ADDRESS || result == CUDA_ERROR_ASSERT ||
        (result >= CUDA_ERROR_HARDWARE_STACK_ERROR && result <= CUDA_ERROR_INVALID_PC))
        return fail(EIO, "a kernel faulted: %s%s (%s)", meaning, trap ? ", as from a trap" : "", name);
    return fail(EIO, "%s: %s (%s)", call, meaning, name);
}

void cuda_log(CUresult result, const char *call)
{
    if (result != CUDA_SUCCESS)
        syslog(LOG_ERR, "%s failed with CUDA error %d", call, result);
}

int cuda_start(void)
{
    static const char *const names[] = {DRIVER_FUNCTIONS(NAME_FUNCTION)};
    if (!driver_library)
        driver_library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!driver_library)
        return fail(ENODEV, "there is no NVIDIA driver (libcuda.so.1): install one to use a GPU");
    TRY(library_bind(driver_library, &driver, names, COUNT(names)));
    int count;
    if (CU(cuInit, 0) < 0 || CU(cuDeviceGetCount, &count) < 0)
        return fail(ENODEV, "the NVIDIA driver has no usable GPU: see that nvidia-smi shows one (%s)",
                    error_text());
    return count;
}

int cuda_check_mode(int index)
{
    CUdevice device;
    int mode;
    TRY(CU(cuDeviceGet, &device, index));
    TRY(CU(cuDeviceGetAttribute, &mode, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, device));
    if (mode == CU_COMPUTEMODE_DEFAULT)
        return 0;
    return fail(EBUSY,
                "the GPU's compute mode is %s, and the server, kernels and attached programs each need a "
                "context: run `nvidia-smi -c DEFAULT` as root",
                mode == CU_COMPUTEMODE_PROHIBITED ? "prohibited" : "exclusive-process");
}

int cuda_open(int index)
{
    CUdevice device;
    TRY(CU(cuDeviceGet, &device, index));
    CUresult result = CU_RESULT(cuDevicePrimaryCtxRetain, &contexts[index], device);
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_OUT_OF_MEMORY)
        TRY(cuda_check_mode(index));
    TRY(cuda_check(result, "cuDevicePrimaryCtxRetain"));
    return cuda_enter(index);
}

void cuda_close(int index)
{
    CUdevice device;
    if (CU(cuDeviceGet, &device, index) == 0)
        CU_OR_LOG(cuDevicePrimaryCtxRelease, device);
    contexts[index] = NULL;
}

int cuda_enter(int index)
{
    return CU(cuCtxSetCurrent, contexts[index]);
}

CUcontext cuda_context(int index)
{
    return contexts[index];
}
