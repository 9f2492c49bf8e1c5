/* The stand-in driver's devices and contexts. */
#include "tests/doubles/stand_in/stand_in.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

_Thread_local CUcontext current;
static _Thread_local CUcontext pushed_over;
static struct CUctx_st contexts[GPUS] = {{.device = 0}, {.device = 1}};

char listed_gpus[GPUS + 2] = "ab";
bool was_reset;

static const char *find_switch(const char *word)
{
    const char *switches = getenv("GPUFS_STAND_IN");
    return switches ? strstr(switches, word) : NULL;
}

bool has_switch(const char *word)
{
    return find_switch(word) != NULL;
}

bool exports_memory(int device)
{
    return device == 0 || !has_switch("no-export");
}

int capability(int device)
{
    return device == 1 && has_switch("old-gpu") ? 30 : device == 1 && has_switch("new-gpu") ? 990 : 80;
}

static CUcomputemode compute_mode(int device)
{
    if (device == 1 && has_switch("exclusive"))
        return CU_COMPUTEMODE_EXCLUSIVE_PROCESS;
    return device == 1 && has_switch("prohibited") ? CU_COMPUTEMODE_PROHIBITED : CU_COMPUTEMODE_DEFAULT;
}

static int open_log(void)
{
    const char *path = getenv("GPUFS_STAND_IN_LOG");
    return open(path ? path : "/dev/null", O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
}

void note(const char *format, ...)
{
    int fd = open_log();
    va_list args;
    va_start(args, format);
    vdprintf(fd, format, args);
    va_end(args);
    close(fd);
}

CUresult cuInit(unsigned flags)
{
    REQUIRE(flags == 0, INVALID_VALUE);
    note("init\n");
    REQUIRE(*listed_gpus, NO_DEVICE);
    return CUDA_SUCCESS;
}

__attribute__((constructor)) static void note_loading(void)
{
    note("loaded by %d\n", getpid());
}

__attribute__((constructor)) static void list_gpus(void)
{
    char path[4096];
    snprintf(path, sizeof path, "%s.gpus", getenv("GPUFS_STAND_IN_LOG") ?: "/dev/null");
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    memset(listed_gpus, 0, sizeof listed_gpus);
    was_reset = read(fd, listed_gpus, sizeof listed_gpus - 1) > 0 && strchr(listed_gpus, '!');
    listed_gpus[strcspn(listed_gpus, "!")] = '\0';
    close(fd);
}

CUresult cuDriverGetVersion(int *version)
{
    const char *chosen = find_switch("driver=");
    *version = chosen ? (int)strtol(chosen + strlen("driver="), NULL, 10) : 99000;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult code, const char **name)
{
    static _Thread_local char text[32];
    snprintf(text, sizeof text, "error %d", code);
    *name = text;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult code, const char **text)
{
    *text = code == CUDA_SUCCESS ? "no error" : "the stand-in refused";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    *count = (int)strlen(listed_gpus);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int index)
{
    REQUIRE_DEVICE(index);
    *device = index;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int room, CUdevice device)
{
    snprintf(name, (size_t)room, "Stand-in %d", device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *id, int room, CUdevice device)
{
    snprintf(id, (size_t)room, "0000:0%d:00.0", device);
    return CUDA_SUCCESS;
}

#undef cuDeviceGetUuid

/* The first version names the whole GPU, and the second the MIG instance. */
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device)
{
    memset(uuid, has_switch("mig") ? 'G' : listed_gpus[device], sizeof *uuid);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    memset(uuid, listed_gpus[device], sizeof *uuid);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    REQUIRE_DEVICE(device);
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
        *value = exports_memory(device);
        break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        *value = capability(device) / 10;
        break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        *value = capability(device) % 10;
        break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
        *value = compute_mode(device);
        break;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
        *value = has_switch("integrated");
        break;
    case CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED:
        *value = !has_switch("no-read-only");
        break;
    default: /* the rest are limits */
        *value = 1024;
    }
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *reaches, CUdevice device, CUdevice owner)
{
    REQUIRE_DEVICE(device);
    REQUIRE_DEVICE(owner);
    *reaches = device != owner && (has_switch("peers") || has_switch("peer-limit"));
    return CUDA_SUCCESS;
}

/* An exclusive device belongs to the process that has locked the log. */
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    REQUIRE_DEVICE(device);
    REQUIRE(compute_mode(device) != CU_COMPUTEMODE_PROHIBITED, UNKNOWN);
    if (!contexts[device].open && compute_mode(device) == CU_COMPUTEMODE_EXCLUSIVE_PROCESS)
        REQUIRE(flock(open_log(), LOCK_EX | LOCK_NB) == 0, DEVICE_UNAVAILABLE);
    REQUIRE(contexts[device].open || take_overhead(), OUT_OF_MEMORY);
    note("context %d\n", device);
    contexts[device].open = true;
    __atomic_add_fetch(&contexts[device].retains, 1, __ATOMIC_SEQ_CST);
    *context = &contexts[device];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    REQUIRE_DEVICE(device);
    REQUIRE(contexts[device].retains > 0, INVALID_CONTEXT);
    if (__atomic_sub_fetch(&contexts[device].retains, 1, __ATOMIC_SEQ_CST) > 0)
        return CUDA_SUCCESS;
    return cuDevicePrimaryCtxReset(device);
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    REQUIRE_DEVICE(device);
    return cuCtxDestroy(&contexts[device]);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
    REQUIRE_DEVICE(device);
    *flags = 0;
    *active = contexts[device].open;
    return CUDA_SUCCESS;
}

CUresult create_context(CUcontext *context, unsigned flags, CUdevice device) __asm__("cuCtxCreate_v2");
CUresult create_context(CUcontext *context, unsigned flags, CUdevice device)
{
    REQUIRE_DEVICE(device);
    REQUIRE(flags == 0, NOT_SUPPORTED);
    REQUIRE(take_overhead() && (*context = malloc(sizeof **context)), OUT_OF_MEMORY);
    **context = (struct CUctx_st){.device = device, .open = true};
    return cuCtxPushCurrent(*context);
}

/* The structure stays, so that a later use of it is refused. */
CUresult cuCtxDestroy(CUcontext context)
{
    work_wait();
    free_memory_of(context);
    context->open = false;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    *context = current;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    REQUIRE_CONTEXT(current);
    *device = current->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    current = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    REQUIRE_CONTEXT(context);
    pushed_over = current;
    current = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    REQUIRE_CONTEXT(current);
    *context = current;
    current = pushed_over;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
    REQUIRE_CONTEXT(current);
    REQUIRE(!ruins_capture(true), STREAM_CAPTURE_UNSUPPORTED);
    return work_wait();
}
