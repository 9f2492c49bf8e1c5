/* cuMemAlloc and its kin, and CUDA's IPC. */
#include "tools/preload/memory.h"

#include "tools/preload/caller.h"
#include "tools/preload/calls.h"
#include "tools/preload/start.h"

#include <stdatomic.h>

static const char STAYS_OUTSIDE[] = "some GPU memory stays outside the mount";

/* Memory that this process has shared or opened. The list is under the ledger's lock. */
static struct sharing {
    CUipcMemHandle handle;
    uint64_t address;
    size_t opens; /* 0 if it is this process's own */
} * sharings;
static size_t sharing_count;

/* Programs reset the device as they give up, and the runtime ends its context at exit. So with --keep, what a
 * context leaves is freed only when the program next wants memory. Also under the ledger's lock. */
static const struct program_allocation **remains;
static size_t remains_count;

static void free_remains(void)
{
    ledger_lock();
    AUTO_FREE const struct program_allocation **taken = remains;
    size_t count = remains_count;
    remains = NULL;
    remains_count = 0;
    ledger_unlock();
    for (size_t i = 0; i < count; i++)
        program_free(taken[i]);
}

int memory_ask(struct program_wish wish, const struct program_allocation **allocation)
{
    free_remains();
    wish.caller = caller_name();
    int result = program_allocate(&wish, allocation);
    if (result < 0 && result != -ENOMEM)
        say_once(STAYS_OUTSIDE);
    return result;
}

/* A program that has no buffer on a GPU still gets a directory there, whose `.info` says so. */
void memory_note_outside(const struct lot *lot)
{
    static _Atomic uint64_t joined;
    uint64_t bit = UINT64_C(1) << lot->device % 64;
    ledger_add(lot);
    if (!(atomic_fetch_or(&joined, bit) & bit) && program_join(lot->device) < 0)
        say_once(STAYS_OUTSIDE);
}

static struct lot lot_here(uint64_t address, uint64_t size)
{
    struct lot lot = {.address = address, .size = size};
    cuda.cuCtxGetCurrent(&lot.context);
    cuda.cuCtxGetDevice(&lot.device);
    return lot;
}

static int note_outside(int result, const CUdeviceptr *address, uint64_t size)
{
    if (result != CUDA_SUCCESS || !address || size == 0)
        return result;
    struct lot lot = lot_here(*address, size);
    if (lot.context)
        memory_note_outside(&lot);
    return result;
}

static void note_inside(const struct program_allocation *allocation, CUdeviceptr shadow)
{
    struct lot lot = lot_here(allocation->address, allocation->size);
    lot.device = allocation->device;
    lot.allocation = allocation;
    lot.shadow = shadow;
    ledger_add(&lot);
}

/* Takes over the shadow. */
static int allocate_inside(struct program_wish wish, CUdeviceptr shadow, CUdeviceptr *address)
{
    const struct program_allocation *allocation;
    cuda.cuCtxGetDevice(&wish.device);
    int result = memory_ask(wish, &allocation);
    if (result < 0) {
        cuda.cuMemFree(shadow);
        return result;
    }
    note_inside(allocation, shadow);
    *address = allocation->address;
    return 0;
}

int hook_allocate(CUdeviceptr *address, size_t size)
{
    if (address && size >= least_size) {
        CUdeviceptr shadow;
        int result = REAL(hook_allocate)(&shadow, 1);
        if (result != CUDA_SUCCESS)
            return result;
        result = allocate_inside((struct program_wish){.size = size}, shadow, address);
        if (result == 0 || result == -ENOMEM)
            return result == 0 ? CUDA_SUCCESS : NO_ROOM_IN_MOUNT;
    }
    return note_outside(REAL(hook_allocate)(address, size), address, size);
}

int hook_allocate_pitched(CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned element)
{
    if (address && pitch && width > 0 && height > 0) {
        CUdeviceptr shadow;
        size_t alignment;
        int result = REAL(hook_allocate_pitched)(&shadow, &alignment, 1, 1, element);
        if (result != CUDA_SUCCESS)
            return result;
        struct program_wish wish = {.width = width, .height = height, .pitch = round_up(width, alignment)};
        wish.size = size_mul(wish.pitch, height);
        result = allocate_inside(wish, shadow, address);
        if (result == 0)
            *pitch = wish.pitch;
        /* Small ones fill the mount long before they would fill the GPU. */
        if (result == 0 || (result == -ENOMEM && wish.size >= least_size))
            return result == 0 ? CUDA_SUCCESS : NO_ROOM_IN_MOUNT;
    }
    int result = REAL(hook_allocate_pitched)(address, pitch, width, height, element);
    return note_outside(result, address, result == CUDA_SUCCESS && pitch ? *pitch * height : 0);
}

int hook_allocate_outside(CUdeviceptr *address, size_t size, uint64_t third, uint64_t fourth)
{
    return note_outside(REAL(hook_allocate_outside)(address, size, third, fourth), address, size);
}

static struct sharing *sharing_at(uint64_t address)
{
    for (size_t i = 0; i < sharing_count; i++)
        if (sharings[i].address == address)
            return &sharings[i];
    return NULL;
}

static void release(const struct lot *lot, bool later)
{
    if (!lot->allocation)
        return;
    ledger_lock();
    struct sharing *sharing = sharing_at(lot->address);
    if (sharing)
        *sharing = sharings[--sharing_count];
    if (later)
        *APPEND(remains, remains_count) = lot->allocation;
    ledger_unlock();
    if (!later)
        program_free(lot->allocation);
}

void memory_end_context(CUcontext context)
{
    AUTO_FREE struct lot *lots = NULL;
    size_t count = ledger_take_all(context, &lots);
    for (size_t i = 0; i < count; i++)
        release(&lots[i], keeps_files);
}

/* A lot leaves the ledger before the driver frees it, since another thread may then get the same address. */
static bool take_to_free(uint64_t address, struct lot *lot)
{
    if (!ledger_find(address, lot) || !lot->context || (lot->allocation && lot->allocation->imported))
        return false;
    return ledger_take(address, lot);
}

static int finish_freeing(const struct lot *lot, int result)
{
    if (result == CUDA_SUCCESS)
        release(lot, false);
    else
        ledger_add(lot);
    return result;
}

int hook_free(CUdeviceptr address)
{
    struct lot lot;
    if (!take_to_free(address, &lot))
        return REAL(hook_free)(address);
    return finish_freeing(&lot, REAL(hook_free)(lot.shadow ?: address));
}

int hook_free_in_stream(CUdeviceptr address, CUstream stream)
{
    struct lot lot;
    if (!take_to_free(address, &lot))
        return REAL(hook_free_in_stream)(address, stream);
    int result = REAL(hook_free_in_stream)(lot.shadow ?: address, stream);
    if (result == CUDA_SUCCESS && lot.allocation)
        cuda.cuStreamSynchronize(explicit_stream(stream));
    return finish_freeing(&lot, result);
}

int hook_measure(size_t *available, size_t *total)
{
    int result = REAL(hook_measure)(available, total), device;
    if (result != CUDA_SUCCESS || cuda.cuCtxGetDevice(&device) != CUDA_SUCCESS)
        return result;
    free_remains();
    uint64_t mount_available, mount_total;
    if (program_measure(device, &mount_available, &mount_total) < 0)
        return CUDA_SUCCESS;
    if (available)
        *available = mount_available;
    if (total)
        *total = mount_total;
    return CUDA_SUCCESS;
}

static void note_sharing(struct sharing sharing)
{
    ledger_lock();
    if (!sharing_at(sharing.address))
        *APPEND(sharings, sharing_count) = sharing;
    ledger_unlock();
}

int hook_share(CUipcMemHandle *handle, CUdeviceptr address)
{
    struct lot lot;
    if (!handle || !ledger_find(address, &lot) || !lot.shadow || lot.allocation->imported)
        return REAL(hook_share)(handle, address);
    if (program_export(lot.allocation, (uint8_t *)handle->reserved) < 0) {
        say_once("cannot share GPU memory");
        return CUDA_ERROR_MAP_FAILED;
    }
    note_sharing((struct sharing){*handle, lot.address, 0});
    return CUDA_SUCCESS;
}

/* As in CUDA, opening a handle again counts one more use, and a process cannot open its own. */
static int open_again(const CUipcMemHandle *handle, CUdeviceptr *address)
{
    int result = CUDA_ERROR_NOT_FOUND;
    ledger_lock();
    for (struct sharing *each = sharings; each < sharings + sharing_count; each++) {
        if (memcmp(&each->handle, handle, sizeof *handle) != 0)
            continue;
        result = each->opens > 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
        if (result == CUDA_SUCCESS) {
            each->opens++;
            *address = each->address;
        }
        break;
    }
    ledger_unlock();
    return result;
}

int hook_open_shared(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    const uint8_t *bytes = (const uint8_t *)handle.reserved;
    if (!address || !program_is_handle(bytes))
        return REAL(hook_open_shared)(address, handle, flags);
    int result = open_again(&handle, address);
    if (result != CUDA_ERROR_NOT_FOUND)
        return result;
    CUdeviceptr shadow;
    result = cuda.cuMemAlloc(&shadow, 1);
    if (result != CUDA_SUCCESS)
        return result;
    const struct program_allocation *allocation;
    result = program_import(bytes, &allocation);
    if (result < 0) {
        cuda.cuMemFree(shadow);
        return result == -ENOMEM ? NO_ROOM_IN_MOUNT : CUDA_ERROR_INVALID_HANDLE;
    }
    note_inside(allocation, shadow);
    note_sharing((struct sharing){handle, allocation->address, 1});
    *address = allocation->address;
    return CUDA_SUCCESS;
}

int hook_close_shared(CUdeviceptr address)
{
    ledger_lock();
    struct sharing *sharing = sharing_at(address);
    size_t opens = sharing ? sharing->opens : 0;
    if (opens > 1)
        sharing->opens--;
    ledger_unlock();
    if (opens > 1)
        return CUDA_SUCCESS;
    struct lot lot;
    if (opens == 0 || !ledger_take(address, &lot))
        return REAL(hook_close_shared)(address);
    return finish_freeing(&lot, cuda.cuMemFree(lot.shadow));
}
