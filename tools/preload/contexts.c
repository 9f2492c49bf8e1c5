/* The program's contexts, whose end frees their memory, and its captures, which a wait for the GPU would
 * ruin. Both lists are under the ledger's lock. */
#include "tools/preload/contexts.h"

#include "tools/preload/calls.h"
#include "tools/preload/memory.h"

#include <pthread.h>

#define PATIENCE_TO_END (5 * SECOND)
/* Only the start of a wait ruins a capture, so this need be no longer than it takes to begin one. */
#define PATIENCE_TO_CAPTURE (200 * MILLISECOND)

/* Those that are not primary. */
static CUcontext *created;
static size_t created_count;

static struct capture {
    const void *stream; /* as stream_key() gives it */
    CUcontext context;
} * captures;
static size_t capture_count;

/* A drain goes on after its sleep has given up. This keeps it from the end of a context, and from the start
 * of a capture. */
static pthread_mutex_t draining = PTHREAD_MUTEX_INITIALIZER;

/* False if the drain is stuck behind a kernel, which may be waiting for the caller. */
static bool exclude_drain(uint64_t patience)
{
    uint64_t until = clock_now() + patience;
    struct timespec deadline = {(time_t)(until / SECOND), (long)(until % SECOND)};
    return pthread_mutex_clocklock(&draining, CLOCK_MONOTONIC, &deadline) == 0;
}

static void admit_drain(const bool *excluded)
{
    if (*excluded)
        pthread_mutex_unlock(&draining);
}

static void forget_in_child(void)
{
    draining = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    created_count = capture_count = 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_in_child);
}

/* Each thread has its own stream under the one handle. */
static const void *stream_key(CUstream stream)
{
    static _Thread_local char own;
    return explicit_stream(stream) == CU_STREAM_PER_THREAD ? (const void *)&own : explicit_stream(stream);
}

/* Those of a stream, or of a context. */
static void forget_captures(const void *ended)
{
    ledger_lock();
    for (size_t i = capture_count; i-- > 0;)
        if (captures[i].stream == ended || captures[i].context == ended) {
            captures[i] = captures[--capture_count];
            program_may_sleep();
        }
    ledger_unlock();
}

int hook_begin_capture(CUstream stream, uint64_t second, uint64_t third, uint64_t fourth, uint64_t fifth,
                       uint64_t sixth)
{
    AUTO(admit_drain) bool excluded = exclude_drain(PATIENCE_TO_CAPTURE);
    int result = REAL(hook_begin_capture)(stream, second, third, fourth, fifth, sixth);
    if (result != CUDA_SUCCESS)
        return result;
    struct capture capture = {stream_key(stream), NULL};
    cuda.cuCtxGetCurrent(&capture.context);
    program_stay_awake();
    ledger_lock();
    *APPEND(captures, capture_count) = capture;
    ledger_unlock();
    return CUDA_SUCCESS;
}

/* Some failures end the capture, and others leave it going. */
int hook_end_capture(CUstream stream, CUgraph *graph)
{
    int result = REAL(hook_end_capture)(stream, graph);
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuda.cuStreamIsCapturing(explicit_stream(stream), &status);
    if (status == CU_STREAM_CAPTURE_STATUS_NONE)
        forget_captures(stream_key(stream));
    return result;
}

int hook_destroy_stream(CUstream stream)
{
    int result = REAL(hook_destroy_stream)(stream);
    if (result == CUDA_SUCCESS)
        forget_captures(stream);
    return result;
}

bool contexts_capturing(void)
{
    ledger_lock();
    bool any = capture_count > 0;
    ledger_unlock();
    return any;
}

int hook_create_context(CUcontext *context, uint64_t second, uint64_t third, uint64_t fourth, uint64_t fifth)
{
    int result = REAL(hook_create_context)(context, second, third, fourth, fifth);
    if (result != CUDA_SUCCESS)
        return result;
    ledger_lock();
    *APPEND(created, created_count) = *context;
    ledger_unlock();
    return CUDA_SUCCESS;
}

static void forget_context(CUcontext context)
{
    forget_captures(context);
    memory_end_context(context);
}

/* cuCtxDetach takes the current context, and ends and pops it if that was its last use. */
static bool has_ended(CUcontext context)
{
    CUcontext current = NULL;
    cuda.cuCtxGetCurrent(&current);
    return current != context || !strstr(hooked->symbol, "Detach");
}

int hook_destroy_context(CUcontext context)
{
    bool excluded = exclude_drain(PATIENCE_TO_END);
    int result = REAL(hook_destroy_context)(context);
    bool ended = result == CUDA_SUCCESS && has_ended(context);
    ledger_lock();
    for (size_t i = created_count; ended && i-- > 0;)
        if (created[i] == context)
            created[i] = created[--created_count];
    ledger_unlock();
    admit_drain(&excluded);
    if (ended)
        forget_context(context);
    return result;
}

static bool is_active(CUdevice device)
{
    unsigned flags;
    int active;
    return cuda.cuDevicePrimaryCtxGetState(device, &flags, &active) == CUDA_SUCCESS && active;
}

/* NULL if it is not there, since retaining it would make it. */
static CUcontext retain_primary(CUdevice device)
{
    CUcontext context;
    return is_active(device) && cuda.cuDevicePrimaryCtxRetain(&context, device) == CUDA_SUCCESS ? context
                                                                                                : NULL;
}

int hook_end_primary(CUdevice device)
{
    bool excluded = exclude_drain(PATIENCE_TO_END);
    CUcontext context = retain_primary(device);
    if (context)
        cuda.cuDevicePrimaryCtxRelease(device);
    int result = REAL(hook_end_primary)(device);
    bool ended = context && !is_active(device);
    admit_drain(&excluded);
    if (ended)
        forget_context(context);
    return result;
}

/* A context that has had a fault fails at once, and has no work left. A capture means that the sleep is off.
 */
static void wait_for(CUcontext context)
{
    if (!contexts_capturing() && cuda.cuCtxSetCurrent(context) == CUDA_SUCCESS)
        cuda.cuCtxSynchronize();
    cuda.cuCtxSetCurrent(NULL);
}

static CUcontext created_at(size_t index)
{
    ledger_lock();
    CUcontext context = index < created_count ? created[index] : NULL;
    ledger_unlock();
    return context;
}

void contexts_drain(void)
{
    int count = 0;
    pthread_mutex_lock(&draining);
    cuda.cuDeviceGetCount(&count);
    for (CUdevice device = 0; device < count; device++) {
        CUcontext context = retain_primary(device);
        if (!context)
            continue;
        wait_for(context);
        cuda.cuDevicePrimaryCtxRelease(device);
    }
    for (size_t i = 0; created_at(i); i++)
        wait_for(created_at(i));
    pthread_mutex_unlock(&draining);
}
