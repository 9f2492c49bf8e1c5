/* Memory from cuMemCreate. A buffer's physical memory changes at each sleep, so the program gets a handle of
 * the library's. Whatever needs the driver's handle, such as an export, keeps the process awake from then on,
 * until that memory is freed. */
#include "tools/preload/handles.h"

#include "tools/preload/caller.h"
#include "tools/preload/calls.h"
#include "tools/preload/memory.h"
#include "tools/preload/start.h"

#include <stdatomic.h>

/* The driver's handles are the host's addresses, which never have this bit. */
#define OURS (UINT64_C(1) << 62)

struct handle {
    const struct program_allocation *allocation;
    CUmemAllocationProp properties;
    atomic_size_t users;     /* the program's references, and its mappings */
    _Atomic uint64_t placed; /* where the client keeps it mapped, or 0 */
    atomic_bool exposed;     /* its physical memory is known elsewhere */
};

static struct handle *ours(memory_handle handle)
{
    return handle & OURS ? pointer_to(handle & ~OURS) : NULL;
}

static void handle_put(struct handle *handle)
{
    if (--handle->users > 0)
        return;
    program_free(handle->allocation);
    if (handle->exposed)
        program_may_sleep();
    free(handle);
}

/* Memory that is made to be shared is meant for peers or a network card, as NCCL's is, and stays outside.
 * The allocators of PyTorch and JAX ask the same for all that they make, just in case. */
static bool can_serve(size_t size, const CUmemAllocationProp *properties)
{
    if (size < least_size || size % HUGE_PAGE != 0 || properties->type != CU_MEM_ALLOCATION_TYPE_PINNED ||
        properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE || properties->allocFlags.compressionType ||
        properties->allocFlags.usage ||
        properties->requestedHandleTypes & ~CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
        return false;
    if (!properties->requestedHandleTypes && !properties->allocFlags.gpuDirectRDMACapable)
        return true;
    return caller_is_in("libc10_cuda.so|xla_cuda_plugin.so");
}

int hook_create(memory_handle *handle, size_t size, const CUmemAllocationProp *properties, uint64_t flags)
{
    int count = 0;
    cuda.cuDeviceGetCount(&count);
    if (!handle || !properties || flags || !can_serve(size, properties) || properties->location.id < 0 ||
        properties->location.id >= count)
        return REAL(hook_create)(handle, size, properties, flags);
    const struct program_allocation *allocation;
    struct program_wish wish = {.device = properties->location.id, .size = size, .unplaced = true};
    int result = memory_ask(wish, &allocation);
    if (result == -ENOMEM)
        return NO_ROOM_IN_MOUNT;
    if (result < 0)
        return REAL(hook_create)(handle, size, properties, flags);
    struct handle *made = NEW(struct handle);
    *made = (struct handle){allocation, *properties, .users = 1};
    *handle = address_of(made) | OURS;
    return CUDA_SUCCESS;
}

int hook_release(memory_handle handle)
{
    if (!ours(handle))
        return REAL(hook_release)(handle);
    handle_put(ours(handle));
    return CUDA_SUCCESS;
}

/* Gives a new descriptor of the physical memory. */
static int expose(struct handle *handle, int *fd)
{
    int result = gate_enter();
    if (result != CUDA_SUCCESS)
        return result;
    if (!atomic_exchange(&handle->exposed, true))
        program_stay_awake();
    program_leave();
    *fd = program_descriptor(handle->allocation);
    if (*fd >= 0)
        return CUDA_SUCCESS;
    say_once("cannot share GPU memory");
    return CUDA_ERROR_OPERATING_SYSTEM;
}

int hook_export(void *shared, memory_handle handle, CUmemAllocationHandleType type, uint64_t flags)
{
    if (!ours(handle))
        return REAL(hook_export)(shared, handle, type, flags);
    if (!shared || flags || !type || type != ours(handle)->properties.requestedHandleTypes)
        return CUDA_ERROR_INVALID_VALUE;
    return expose(ours(handle), shared);
}

/* Gives a handle of the driver's, to release. */
static int expose_handle(struct handle *handle, memory_handle *real)
{
    AUTO_CLOSE int fd = -1;
    int result = expose(handle, &fd);
    if (result != CUDA_SUCCESS)
        return result;
    return cuda.cuMemImportFromShareableHandle(real, pointer_to((uint64_t)fd),
                                               CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
}

int hook_multicast(uint64_t group, size_t at, memory_handle handle, size_t offset, size_t size,
                   uint64_t flags)
{
    memory_handle real = handle;
    int result = ours(handle) ? expose_handle(ours(handle), &real) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS)
        return result;
    result = REAL(hook_multicast)(group, at, real, offset, size, flags);
    if (ours(handle))
        cuda.cuMemRelease(real);
    return result;
}

/* The client maps memory once, and whole. */
static int map_unusually(CUdeviceptr address, size_t size, size_t offset, struct handle *handle,
                         uint64_t flags)
{
    memory_handle real;
    int result = expose_handle(handle, &real);
    if (result != CUDA_SUCCESS)
        return result;
    result = REAL(hook_map)(address, size, offset, real, flags);
    cuda.cuMemRelease(real);
    return result;
}

static int map_inside(CUdeviceptr address, size_t size, size_t offset, struct handle *handle, uint64_t flags)
{
    uint64_t nowhere = 0;
    if (offset || flags || size != handle->allocation->size ||
        !atomic_compare_exchange_strong(&handle->placed, &nowhere, address))
        return map_unusually(address, size, offset, handle, flags);
    int result = program_place(handle->allocation, address);
    if (result == 0)
        return CUDA_SUCCESS;
    handle->placed = 0;
    return result == -ENOMEM ? NO_ROOM_IN_MOUNT : CUDA_ERROR_INVALID_VALUE;
}

static int map_outside(CUdeviceptr address, size_t size, size_t offset, memory_handle handle, uint64_t flags)
{
    int result = REAL(hook_map)(address, size, offset, handle, flags);
    CUmemAllocationProp properties;
    if (result == CUDA_SUCCESS &&
        cuda.cuMemGetAllocationPropertiesFromHandle(&properties, handle) == CUDA_SUCCESS &&
        properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE)
        memory_note_outside(
            &(struct lot){.address = address, .size = size, .device = properties.location.id});
    return result;
}

int hook_map(CUdeviceptr address, size_t size, size_t offset, memory_handle handle, uint64_t flags)
{
    struct lot lot;
    /* In a sleep, the driver would think that the addresses are vacant. */
    if (!address || (ledger_find_within(address, size, &lot) && lot.allocation))
        return CUDA_ERROR_INVALID_VALUE;
    struct handle *own = ours(handle);
    if (!own)
        return map_outside(address, size, offset, handle, flags);
    int result = map_inside(address, size, offset, own, flags);
    if (result != CUDA_SUCCESS)
        return result;
    own->users++;
    ledger_add(
        &(struct lot){address, size, own->allocation->device, .allocation = own->allocation, .handle = own});
    return CUDA_SUCCESS;
}

static int unmap_lot(const struct lot *lot)
{
    if (!lot->handle || lot->handle->placed != lot->address)
        return REAL(hook_unmap)(lot->address, lot->size);
    if (program_place(lot->allocation, 0) < 0)
        return CUDA_ERROR_INVALID_VALUE;
    lot->handle->placed = 0;
    return CUDA_SUCCESS;
}

/* The range may cover many mappings, each of them whole. */
int hook_unmap(CUdeviceptr address, size_t size)
{
    do {
        struct lot lot;
        if (!ledger_find(address, &lot))
            return REAL(hook_unmap)(address, size);
        if (lot.context || lot.size > size || !ledger_take(address, &lot))
            return CUDA_ERROR_INVALID_VALUE;
        int result = unmap_lot(&lot);
        if (result != CUDA_SUCCESS) {
            ledger_add(&lot);
            return result;
        }
        if (lot.handle)
            handle_put(lot.handle);
        address += lot.size;
        size -= lot.size;
    } while (size > 0);
    return CUDA_SUCCESS;
}

int hook_retain(memory_handle *handle, CUdeviceptr address)
{
    struct lot lot;
    if (!handle || !ledger_find(address, &lot) || !lot.allocation)
        return REAL(hook_retain)(handle, address);
    if (!lot.handle)
        return REAL(hook_retain)(handle, lot.shadow);
    lot.handle->users++;
    *handle = address_of(lot.handle) | OURS;
    return CUDA_SUCCESS;
}

int hook_properties(CUmemAllocationProp *properties, memory_handle handle)
{
    if (!ours(handle))
        return REAL(hook_properties)(properties, handle);
    if (!properties)
        return CUDA_ERROR_INVALID_VALUE;
    *properties = ours(handle)->properties;
    return CUDA_SUCCESS;
}
