/* Mapping memory through libcuda. Its few prototypes are declared here, so that building needs no toolkit. */
#include "tools/client/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

#define GPUS_MAX 64

/* The driver's own constants. */
enum {
    ERROR_OUT_OF_MEMORY = 2,
    HANDLE_IS_DESCRIPTOR = 1,
    LOCATION_IS_DEVICE = 1,
    ACCESS_READ = 1,
    ACCESS_READ_WRITE = 3,
    REGISTER_PORTABLE_AND_MAPPED = 3,
    REGISTER_READ_ONLY = 8,
    ATTRIBUTE_REGISTERS_READ_ONLY = 113,
    CAPTURE_RELAXED = 2,
    STREAM_NON_BLOCKING = 1,
};

struct access {
    int location_type, device, flags;
};

#define DRIVER_FUNCTIONS(X)                                                                                  \
    X(cuInit, unsigned flags)                                                                                \
    X(cuGetErrorString, int code, const char **text)                                                         \
    X(cuDeviceGetCount, int *count)                                                                          \
    X(cuDeviceGet, int *handle, int index)                                                                   \
    X(cuDeviceGetUuid_v2, uint8_t *uuid, int handle)                                                         \
    X(cuDeviceGetAttribute, int *value, int attribute, int handle)                                           \
    X(cuDeviceCanAccessPeer, int *reaches, int handle, int owner)                                            \
    X(cuDevicePrimaryCtxRetain, void **context, int handle)                                                  \
    X(cuCtxPushCurrent_v2, void *context)                                                                    \
    X(cuCtxPopCurrent_v2, void **context)                                                                    \
    X(cuCtxSynchronize, void)                                                                                \
    X(cuStreamCreate, void **stream, unsigned flags)                                                         \
    X(cuStreamSynchronize, void *stream)                                                                     \
    X(cuThreadExchangeStreamCaptureMode, int *mode)                                                          \
    X(cuMemAlloc_v2, uint64_t *address, size_t size)                                                         \
    X(cuMemFree_v2, uint64_t address)                                                                        \
    X(cuMemcpyDtoD_v2, uint64_t to, uint64_t from, size_t size)                                              \
    X(cuMemcpyAsync, uint64_t to, uint64_t from, size_t size, void *stream)                                  \
    X(cuMemAddressReserve, uint64_t *address, size_t size, size_t alignment, uint64_t wish, uint64_t flags)  \
    X(cuMemAddressFree, uint64_t address, size_t size)                                                       \
    X(cuMemImportFromShareableHandle, uint64_t *memory, void *descriptor, int type)                          \
    X(cuMemRelease, uint64_t memory)                                                                         \
    X(cuMemMap, uint64_t address, size_t size, size_t offset, uint64_t memory, uint64_t flags)               \
    X(cuMemUnmap, uint64_t address, size_t size)                                                             \
    X(cuMemSetAccess, uint64_t address, size_t size, const struct access *access, size_t count)              \
    X(cuMemHostRegister_v2, void *memory, size_t size, unsigned flags)                                       \
    X(cuMemHostUnregister, void *memory)

#define DECLARE(name, ...) int (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-parentheses) */
static struct {
    DRIVER_FUNCTIONS(DECLARE)
} cuda;

#define CALL(name, ...) check(#name, cuda.name(__VA_ARGS__))

/* Written once, by start(). A context is filled in when its GPU is first used. */
static struct gpu {
    int handle;
    uint8_t uuid[16];
    _Atomic(void *) context;
} gpus[GPUS_MAX];
static int gpu_count, start_result;
static char start_cause[ERROR_MAX];

void *(*driver_lookup)(void *library, const char *name) = dlsym;

static int check(const char *call, int code)
{
    if (code == 0)
        return 0;
    const char *text = NULL;
    cuda.cuGetErrorString(code, &text);
    return fail(code == ERROR_OUT_OF_MEMORY ? ENOMEM : EIO, "%s: %s", call, text ? text : "unknown error");
}

static int load(void)
{
#define ENTRY(name, ...) {#name, &cuda.name},
    static const struct {
        const char *name;
        void *slot;
    } entries[] = {DRIVER_FUNCTIONS(ENTRY)};
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        return fail(ENODEV, "the buffer is on a GPU, and the NVIDIA driver cannot be opened: %s", dlerror());
    for (size_t i = 0; i < COUNT(entries); i++) {
        void *function = driver_lookup(library, entries[i].name);
        if (!function)
            return fail(ENODEV, "the NVIDIA driver is too old: it lacks %s", entries[i].name);
        memcpy(entries[i].slot, &function, sizeof function);
    }
    return 0;
}

static int list_gpus(void)
{
    TRY(load());
    if (CALL(cuInit, 0) < 0)
        return fail(ENODEV, "the buffer is on a GPU, and CUDA cannot start in this process: %s",
                    error_text());
    TRY(CALL(cuDeviceGetCount, &gpu_count));
    gpu_count = MIN(gpu_count, GPUS_MAX);
    for (int i = 0; i < gpu_count; i++) {
        TRY(CALL(cuDeviceGet, &gpus[i].handle, i));
        TRY(CALL(cuDeviceGetUuid_v2, gpus[i].uuid, gpus[i].handle));
    }
    return 0;
}

static void start(void)
{
    start_result = list_gpus();
    snprintf(start_cause, sizeof start_cause, "%s", error_text());
}

static int start_once(void)
{
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    pthread_once(&started, start);
    return start_result < 0 ? fail(-start_result, "%s", start_cause) : 0;
}

static int check_device(int device)
{
    TRY(start_once());
    return device >= 0 && device < gpu_count ? 0 : fail(ENODEV, "this process has no GPU %d", device);
}

int driver_identify(int device, uint8_t uuid[16])
{
    TRY(check_device(device));
    memcpy(uuid, gpus[device].uuid, sizeof gpus[device].uuid);
    return 0;
}

int driver_open(int device)
{
    TRY(check_device(device));
    /* Threads that race here each retain the one context, which does no harm. */
    if (!gpus[device].context) {
        void *context;
        TRY(CALL(cuDevicePrimaryCtxRetain, &context, gpus[device].handle));
        gpus[device].context = context;
    }
    return 0;
}

int driver_index(const uint8_t uuid[16], int *device)
{
    TRY(start_once());
    int index = 0;
    while (index < gpu_count && memcmp(gpus[index].uuid, uuid, sizeof gpus[index].uuid) != 0)
        index++;
    if (index == gpu_count)
        return fail(ENODEV, "this process cannot see the buffer's GPU: check CUDA_VISIBLE_DEVICES");
    *device = index;
    return 0;
}

int driver_find(const uint8_t uuid[16], int *device)
{
    TRY(driver_index(uuid, device));
    return driver_open(*device);
}

/* The thread's own, between enter() and leave(). */
static _Thread_local int capture_mode;

/* While any thread captures a graph, a call that is not part of it ruins it, unless the caller is "relaxed".
 * A garbage collector detaches at any moment, and CUDA cannot be asked whether a capture is under way. */
static void relax(void)
{
    capture_mode = CAPTURE_RELAXED;
    cuda.cuThreadExchangeStreamCaptureMode(&capture_mode);
}

static int end_relaxing(int result)
{
    cuda.cuThreadExchangeStreamCaptureMode(&capture_mode);
    return result;
}

static int enter(int device)
{
    TRY(CALL(cuCtxPushCurrent_v2, gpus[device].context));
    relax();
    return 0;
}

static int leave(int result)
{
    void *context;
    end_relaxing(0);
    int left = CALL(cuCtxPopCurrent_v2, &context);
    return result < 0 ? result : left;
}

static int map_chunk(uint64_t address, struct chunk_file chunk)
{
    uint64_t memory;
    TRY(CALL(cuMemImportFromShareableHandle, &memory, pointer_to((uint64_t)chunk.fd), HANDLE_IS_DESCRIPTOR));
    int result = CALL(cuMemMap, address, chunk.size, 0, memory, 0);
    /* The mapping keeps the memory. */
    CALL(cuMemRelease, memory);
    return result;
}

static int grant(int device, uint64_t address, uint64_t size, bool readonly)
{
    struct access access = {LOCATION_IS_DEVICE, gpus[device].handle,
                            readonly ? ACCESS_READ : ACCESS_READ_WRITE};
    return CALL(cuMemSetAccess, address, size, &access, 1);
}

/* PyTorch and CuPy enable peer access and then expect to reach all memory, but that call does not cover
 * mapped ranges. A peer may be refused, as when it has too many of its own, and the buffer's GPU is no worse
 * for it. */
static void grant_to_peers(int device, uint64_t address, uint64_t size, bool readonly)
{
    for (int peer = 0, reaches = 0; peer < gpu_count; peer++)
        if (peer != device &&
            CALL(cuDeviceCanAccessPeer, &reaches, gpus[peer].handle, gpus[device].handle) == 0 && reaches)
            grant(peer, address, size, readonly);
}

static int map_chunks(int device, uint64_t address, uint64_t size, const struct chunks *chunks, bool readonly)
{
    uint64_t mapped = 0;
    int result = 0;
    for (size_t i = 0; i < chunks->count; i++) {
        result = map_chunk(address + mapped, chunks->files[i]);
        if (result < 0)
            break;
        mapped += chunks->files[i].size;
    }
    if (result == 0)
        result = grant(device, address, size, readonly);
    if (result == 0)
        grant_to_peers(device, address, size, readonly);
    else if (mapped)
        cuda.cuMemUnmap(address, mapped);
    return result;
}

static int map_range(int device, const struct chunks *chunks, uint64_t size, bool readonly, void **data)
{
    uint64_t address;
    TRY(CALL(cuMemAddressReserve, &address, size, 0, 0, 0));
    int result = map_chunks(device, address, size, chunks, readonly);
    if (result < 0)
        cuda.cuMemAddressFree(address, size);
    else
        *data = pointer_to(address);
    return result;
}

int driver_reserve(uint64_t size, uint64_t *address)
{
    relax();
    return end_relaxing(CALL(cuMemAddressReserve, address, size, 0, 0, 0));
}

int driver_map_at(int device, uint64_t address, uint64_t size, const struct chunks *chunks)
{
    relax();
    return end_relaxing(map_chunks(device, address, size, chunks, false));
}

int driver_unmap_at(uint64_t address, uint64_t size)
{
    relax();
    return end_relaxing(CALL(cuMemUnmap, address, size));
}

void driver_unreserve(uint64_t address, uint64_t size)
{
    relax();
    end_relaxing(cuda.cuMemAddressFree(address, size));
}

int driver_map(int device, const struct chunks *chunks, uint64_t size, bool readonly, void **data)
{
    TRY(enter(device));
    return leave(map_range(device, chunks, size, readonly, data));
}

static int protect(void *data, uint64_t size, int protection)
{
    return mprotect(data, size, protection) < 0 ? fail_errno("cannot change access to the buffer") : 0;
}

/* Some GPUs take only pages that are writable as they are pinned. The host's access is taken away after. */
static int pin_read_only(int device, void *data, uint64_t size)
{
    int offered;
    TRY(CALL(cuDeviceGetAttribute, &offered, ATTRIBUTE_REGISTERS_READ_ONLY, gpus[device].handle));
    if (offered)
        return CALL(cuMemHostRegister_v2, data, size, REGISTER_PORTABLE_AND_MAPPED | REGISTER_READ_ONLY);
    TRY(protect(data, size, PROT_READ | PROT_WRITE));
    TRY(CALL(cuMemHostRegister_v2, data, size, REGISTER_PORTABLE_AND_MAPPED));
    int result = protect(data, size, PROT_READ);
    if (result < 0)
        cuda.cuMemHostUnregister(data);
    return result;
}

int driver_pin(int device, void *data, uint64_t size, bool readonly)
{
    TRY(enter(device));
    if (readonly)
        return leave(pin_read_only(device, data, size));
    return leave(CALL(cuMemHostRegister_v2, data, size, REGISTER_PORTABLE_AND_MAPPED));
}

/* cuCtxSynchronize ruins every capture in the context, whatever the caller's mode. cuMemFree waits for the
 * same work and ruins none, so the first is only for a GPU that has no byte left. */
static int wait_for_context(void)
{
    uint64_t byte;
    if (cuda.cuMemAlloc_v2(&byte, 1) == 0)
        return CALL(cuMemFree_v2, byte);
    return check("cuCtxSynchronize", cuda.cuCtxSynchronize());
}

int driver_wait(int device)
{
    TRY(enter(device));
    return leave(wait_for_context());
}

static int duplicate(const void *data, uint64_t size, void **copy)
{
    uint64_t address;
    TRY(CALL(cuMemAlloc_v2, &address, size));
    int result = CALL(cuMemcpyDtoD_v2, address, address_of(data), size);
    if (result == 0)
        result = CALL(cuStreamSynchronize, NULL);
    if (result < 0)
        cuda.cuMemFree_v2(address);
    else
        *copy = pointer_to(address);
    return result;
}

int driver_duplicate(int device, const void *data, uint64_t size, void **copy)
{
    TRY(enter(device));
    return leave(duplicate(data, size, copy));
}

int driver_stream_create(int device, void **stream)
{
    TRY(enter(device));
    return leave(CALL(cuStreamCreate, stream, STREAM_NON_BLOCKING));
}

int driver_stream_copy(int device, void *stream, void *to, const void *from, uint64_t size)
{
    TRY(enter(device));
    return leave(CALL(cuMemcpyAsync, address_of(to), address_of(from), size, stream));
}

int driver_stream_wait(int device, void *stream)
{
    TRY(enter(device));
    return leave(CALL(cuStreamSynchronize, stream));
}

/* Entering fails once the driver has shut down, as the process exits, and then nothing is left to free. */
void driver_unmap(int device, void *data, uint64_t size)
{
    if (enter(device) < 0)
        return;
    CALL(cuMemUnmap, address_of(data), size);
    CALL(cuMemAddressFree, address_of(data), size);
    leave(0);
}

void driver_free(int device, void *copy)
{
    if (enter(device) == 0)
        leave(CALL(cuMemFree_v2, address_of(copy)));
}

void driver_unpin(int device, void *data)
{
    if (enter(device) < 0)
        return;
    leave(CALL(cuMemHostUnregister, data));
}
