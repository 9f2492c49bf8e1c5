/* The table of rules for the driver's functions, and making a call by its rule. */
#include "tools/preload/calls.h"

#include "tools/client/program.h"
#include "tools/preload/bounds.h"
#include "tools/preload/contexts.h"
#include "tools/preload/copies.h"
#include "tools/preload/entries.h"
#include "tools/preload/escapes.h"
#include "tools/preload/handles.h"
#include "tools/preload/memory.h"
#include "tools/preload/pointers.h"
#include "tools/preload/start.h"

#define ROOM_TRIES 6
/* For a call that does not say how much it needs. It doubles at each try. */
#define ROOM_GUESS (128 * MIB)

/* These touch no device memory, so the program is given the driver's own. */
static const char *const harmless[] = {
    /* Questions, and waiting: idle programs have threads that do these for ever. */
    "cu@(Init|DriverGetVersion|GetError*|Logs*|Profiler*|Checkpoint*|Coredump*)",
    "cuDevice@(Get*|CanAccessPeer|TotalMem*|ComputeCapability|PrimaryCtx[GS]et*)",
    "cuCtx@(Get*|SetCurrent|PushCurrent*|PopCurrent*|Synchronize*)",
    "cuStream@(Get*|Query|Synchronize|IsCapturing)|cuThreadExchangeStreamCaptureMode",
    "cuEvent@(Query|Synchronize|ElapsedTime*)",
    /* Host memory, and settings that may be floats. */
    "cuMem@(AllocHost*|FreeHost|Host*|AddressReserve|GetAllocationGranularity)",
    "cuParamSet*|cuTexRefSetMipmapLevel*",
    /* Tidying up: a program that ends in its sleep does not first evict another. */
    "cu@(Module|Library)Unload|cu@(Event|Graph|GraphExec)Destroy*|cuUserObject*",
};

enum manner {
    GATED, /* the program is woken, and cannot sleep until the call returns */
    OPEN,  /* it runs outside the gate, asleep or awake */
};

#define HOOK(function) .hook = (driver_function *)(void *)(function)

/* The first row that matches is taken, so a function that is new in a later driver is gated. A name has lost
 * its _ptds or _ptsz, and one that matches must not have changed the parameters that its hook reads. */
static const struct rule {
    const char *names;
    enum manner manner;
    driver_function *hook;
    /* For a call that finds the GPU full, the places of these among its arguments, counting from 1. */
    unsigned size_at, device_at;
} rules[] = {
    {"cuGetProcAddress?(_v2)", OPEN, HOOK(hook_get_address)},

    {"cuMemAlloc_v2", OPEN, HOOK(hook_allocate), .size_at = 2},
    {"cuMemAllocPitch_v2", OPEN, HOOK(hook_allocate_pitched)},
    {"cuMemAlloc@(Managed|Async|FromPoolAsync)", OPEN, HOOK(hook_allocate_outside), .size_at = 2},
    {"cuMemFree_v2", OPEN, HOOK(hook_free)},
    {"cuMemFreeAsync", OPEN, HOOK(hook_free_in_stream)},
    {"cuMemGetInfo_v2", OPEN, HOOK(hook_measure)},
    {"cuIpcGetMemHandle", OPEN, HOOK(hook_share)},
    {"cuIpcOpenMemHandle?(_v2)", OPEN, HOOK(hook_open_shared)},
    {"cuIpcCloseMemHandle", OPEN, HOOK(hook_close_shared)},

    {"cuMemCreate", OPEN, HOOK(hook_create), .size_at = 2},
    {"cuMemRelease", OPEN, HOOK(hook_release)},
    {"cuMemMap", OPEN, HOOK(hook_map)},
    {"cuMemUnmap", OPEN, HOOK(hook_unmap)},
    {"cuMemRetainAllocationHandle", OPEN, HOOK(hook_retain)},
    {"cuMemGetAllocationPropertiesFromHandle", OPEN, HOOK(hook_properties)},
    {"cuMemExportToShareableHandle", OPEN, HOOK(hook_export)},

    {"cuPointerGetAttribute", OPEN, HOOK(hook_attribute)},
    {"cuPointerGetAttributes", OPEN, HOOK(hook_attributes)},
    {"cuPointerSetAttribute", GATED, HOOK(hook_set_attribute)},
    {"cuMemGetAddressRange_v2", OPEN, HOOK(hook_range)},

    {"cuMemcpy?(Async)|cuMemcpyHtoD?(Async)_v2", OPEN, HOOK(hook_copy_in)},
    {"cuMemcpyDto[DH]?(Async)_v2", GATED, HOOK(hook_check_copy)},
    {"cuMemcpyPeer?(Async)", GATED, HOOK(hook_check_peer_copy)},
    {"cuMemcpy2D?(Async|Unaligned)_v2", GATED, HOOK(hook_check_rows)},
    {"cuMemcpy3D?(Async)_v2|cuMemcpy3DPeer?(Async)", GATED, HOOK(hook_check_box)},
    {"cuMemsetD@(8|16|32)@(_v2|Async)", GATED, HOOK(hook_check_set)},
    {"cuMemsetD2D@(8|16|32)@(_v2|Async)", GATED, HOOK(hook_check_set_rows)},

    {"cuGetExportTable", OPEN, HOOK(hook_private_table)},
    {"cuMemGetHandleForAddressRange", GATED, HOOK(hook_lend_range)},
    {"cuMulticastBindAddr", GATED, HOOK(hook_multicast_range)},
    {"cuMulticastBindMem", OPEN, HOOK(hook_multicast)},

    {"cuDevicePrimaryCtxRetain", OPEN, .device_at = 2},
    {"cuDevicePrimaryCtx@(Release|Reset)?(_v2)", OPEN, HOOK(hook_end_primary)},
    {"cuCtxCreate?(_v2)", OPEN, HOOK(hook_create_context), .device_at = 3},
    {"cuCtxCreate_v3", OPEN, HOOK(hook_create_context), .device_at = 5},
    {"cuCtxCreate_v4", OPEN, HOOK(hook_create_context), .device_at = 4},
    {"cuCtxDestroy?(_v2)|cuCtxDetach", OPEN, HOOK(hook_destroy_context)},
    {"cuStreamBeginCapture?(_v2|ToGraph)", GATED, HOOK(hook_begin_capture)},
    {"cuStreamEndCapture", GATED, HOOK(hook_end_capture)},
    {"cuStreamDestroy?(_v2)", OPEN, HOOK(hook_destroy_stream)},

    {"*", .manner = GATED},
};

_Thread_local struct call *chosen;
_Thread_local const struct call *hooked;

bool call_prepare(struct call *call, driver_function *function)
{
    AUTO_FREE char *name = copy_text(call->symbol);
    char *variant = strstr(name, "_pt");
    if (variant)
        *variant = '\0';
    const struct rule *rule = rules;
    while (!matches(rule->names, name))
        rule++;
    call->rule = rule;
    call->per_thread = variant;
    call->function = function;
    for (size_t i = 0; i < COUNT(harmless); i++)
        if (matches(harmless[i], name))
            return false;
    return true;
}

CUstream explicit_stream(CUstream stream)
{
    if (stream)
        return stream;
    return hooked->per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
}

int gate_enter(void)
{
    int result = program_enter();
    if (result == 0)
        return CUDA_SUCCESS;
    say_once("cannot wake up");
    return result == -ENOMEM ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN;
}

/* What the driver allocates for itself, a context too, would have fitted but for other programs. */
static bool make_room(const struct rule *rule, const uint64_t *arguments, unsigned tries)
{
    CUdevice device;
    if (rule->device_at)
        device = (CUdevice)arguments[rule->device_at - 1];
    else if (cuda.cuCtxGetDevice(&device) != CUDA_SUCCESS)
        return false;
    uint64_t stated = rule->size_at ? arguments[rule->size_at - 1] : 0;
    uint64_t guessed = ROOM_GUESS << tries;
    return program_make_room(device, stated ? size_add(stated, guessed - ROOM_GUESS) : guessed) == 0;
}

int call_chosen(WORDS(uint64_t))
{
    struct call *call = chosen;
    if (!call->function && !entry_bind(call))
        return CUDA_ERROR_NOT_FOUND;
    if (!started())
        return call->function(WORDS());
    const struct rule *rule = call->rule;
    for (unsigned tries = 0;; tries++) {
        int result = rule->manner == GATED ? gate_enter() : CUDA_SUCCESS;
        if (result != CUDA_SUCCESS)
            return result;
        /* The driver may call back into the program, and that into the driver. */
        const struct call *outer = hooked;
        hooked = call;
        result = (rule->hook ?: call->function)(WORDS());
        hooked = outer;
        if (rule->manner == GATED)
            program_leave();
        if (result == NO_ROOM_IN_MOUNT)
            return CUDA_ERROR_OUT_OF_MEMORY;
        if (result != CUDA_ERROR_OUT_OF_MEMORY || tries == ROOM_TRIES ||
            !make_room(rule, (uint64_t[]){a0, a1, a2, a3, a4}, tries))
            return result;
    }
}
