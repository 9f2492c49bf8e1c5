/* A CUDA device's memory, through the virtual memory API so that every chunk has a descriptor. */
#include "gpu/cuda/driver.h"

#include "gpu/device.h"

#include <ctype.h>
#include <fcntl.h>

#define SMALL_UPLOAD (32 * KIB)

#define ATTRIBUTE(name) CU_DEVICE_ATTRIBUTE_##name

static int read_attributes(CUdevice device, struct device_facts *facts)
{
    int shareable;
    const struct {
        CUdevice_attribute name;
        int *value;
    } wanted[] = {
        {ATTRIBUTE(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED), &shareable},
        {ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR), &facts->major},
        {ATTRIBUTE(COMPUTE_CAPABILITY_MINOR), &facts->minor},
        {ATTRIBUTE(MULTIPROCESSOR_COUNT), &facts->processors},
        {ATTRIBUTE(MAX_THREADS_PER_BLOCK), &facts->max_threads},
        {ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN), &facts->max_shared},
        {ATTRIBUTE(MAX_BLOCK_DIM_X), &facts->max_block[0]},
        {ATTRIBUTE(MAX_BLOCK_DIM_Y), &facts->max_block[1]},
        {ATTRIBUTE(MAX_BLOCK_DIM_Z), &facts->max_block[2]},
        {ATTRIBUTE(MAX_GRID_DIM_X), &facts->max_grid[0]},
        {ATTRIBUTE(MAX_GRID_DIM_Y), &facts->max_grid[1]},
        {ATTRIBUTE(MAX_GRID_DIM_Z), &facts->max_grid[2]},
        {ATTRIBUTE(MAXIMUM_SURFACE1D_WIDTH), &facts->max_array[0][0]},
        {ATTRIBUTE(MAXIMUM_SURFACE2D_WIDTH), &facts->max_array[1][0]},
        {ATTRIBUTE(MAXIMUM_SURFACE2D_HEIGHT), &facts->max_array[1][1]},
        {ATTRIBUTE(MAXIMUM_SURFACE3D_WIDTH), &facts->max_array[2][0]},
        {ATTRIBUTE(MAXIMUM_SURFACE3D_HEIGHT), &facts->max_array[2][1]},
        {ATTRIBUTE(MAXIMUM_SURFACE3D_DEPTH), &facts->max_array[2][2]},
    };
    for (size_t i = 0; i < COUNT(wanted); i++)
        TRY(CU(cuDeviceGetAttribute, wanted[i].value, wanted[i].name, device));
    return shareable ? 0 : fail(ENODEV, "%s cannot share its memory between processes", facts->name);
}

static int open_device(int index, struct device_facts *facts)
{
    CUdevice device;
    CUuuid uuid;
    size_t memory;
    TRY(CU(cuDeviceGet, &device, index));
    TRY(CU(cuDeviceGetName, facts->name, sizeof facts->name, device));
    TRY(CU(cuDeviceGetPCIBusId, facts->pci, sizeof facts->pci, device));
    TRY(CU(cuDeviceGetUuid, &uuid, device));
    TRY(CU(cuDeviceTotalMem, &memory, device));
    TRY(read_attributes(device, facts));
    memcpy(facts->uuid, uuid.bytes, sizeof facts->uuid);
    facts->memory = memory;
    for (char *letter = facts->pci; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    return cuda_open(index);
}

static uint64_t free_bytes(int index)
{
    size_t spare, total;
    return cuda_enter(index) == 0 && CU(cuMemGetInfo, &spare, &total) == 0 ? spare : 0;
}

static CUmemLocation location(int index)
{
    return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = index};
}

static int chunk_create(int index, uint64_t size, uint64_t *chunk)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                      .location = location(index)};
    CUmemGenericAllocationHandle handle;
    TRY(cuda_enter(index));
    TRY(CU(cuMemCreate, &handle, size, &properties, 0));
    *chunk = handle;
    return 0;
}

static void chunk_destroy(int index, uint64_t chunk)
{
    if (cuda_enter(index) == 0)
        CU_OR_LOG(cuMemRelease, chunk);
}

static int chunk_export(int index, uint64_t chunk)
{
    int fd;
    TRY(cuda_enter(index));
    TRY(CU(cuMemExportToShareableHandle, &fd, chunk, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    return fd;
}

static int chunk_import(int index, int fd, uint64_t *chunk)
{
    CUmemGenericAllocationHandle handle;
    TRY(cuda_enter(index));
    TRY(CU(cuMemImportFromShareableHandle, &handle, pointer_to((uint64_t)fd),
           CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    *chunk = handle;
    return 0;
}

static int range_reserve(int index, uint64_t size, uint64_t *address)
{
    CUdeviceptr range;
    TRY(cuda_enter(index));
    TRY(CU(cuMemAddressReserve, &range, size, GRANULE, 0, 0));
    *address = range;
    return 0;
}

static void range_free(int index, uint64_t address, uint64_t size)
{
    if (cuda_enter(index) == 0)
        CU_OR_LOG(cuMemAddressFree, address, size);
}

static void unmap(int index, uint64_t address, uint64_t size)
{
    if (cuda_enter(index) == 0)
        CU_OR_LOG(cuMemUnmap, address, size);
}

static CUresult grant(int index, uint64_t address, uint64_t size)
{
    CUmemAccessDesc access = {location(index), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return driver.cuMemSetAccess(address, size, &access, 1);
}

/* A peer that is granted access copies directly. For any other, the driver goes through the host. */
static int map(int index, uint64_t address, uint64_t size, uint64_t chunk)
{
    TRY(cuda_enter(index));
    TRY(CU(cuMemMap, address, size, 0, chunk, 0));
    int result = cuda_check(grant(index, address, size), "cuMemSetAccess");
    if (result < 0)
        unmap(index, address, size);
    for (int peer = 0, reaches = 0; result == 0 && peer < DEVICES_MAX; peer++)
        if (peer != index && cuda_is_open(peer) && CU(cuDeviceCanAccessPeer, &reaches, peer, index) == 0 &&
            reaches)
            cuda_log(grant(peer, address, size), "cuMemSetAccess for a peer");
    return result;
}

static int pin(int index, void *memory, uint64_t size, uint64_t *address)
{
    CUdeviceptr mapped;
    TRY(cuda_enter(index));
    TRY(CU(cuMemHostRegister, memory, size, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP));
    TRY(CU(cuMemHostGetDevicePointer, &mapped, memory, 0));
    *address = mapped;
    return 0;
}

static void unpin(int index, void *memory)
{
    if (cuda_enter(index) == 0)
        CU_OR_LOG(cuMemHostUnregister, memory);
}

static int lane_create(int index, void **lane)
{
    TRY(cuda_enter(index));
    return CU(cuStreamCreate, (CUstream *)lane, CU_STREAM_NON_BLOCKING);
}

/* CUDA takes no pitch of 2 GiB or more, but then there are few rows. */
static int copy_row_by_row(CUstream stream, const struct copy *copy)
{
    for (uint64_t z = 0; z < copy->depth; z++)
        for (uint64_t y = 0; y < copy->height; y++)
            TRY(CU(cuMemcpyAsync, copy->to + z * copy->to_slice + y * copy->to_pitch,
                   copy->from + z * copy->from_slice + y * copy->from_pitch, copy->width, stream));
    return 0;
}

int cuda_copy(CUstream stream, const struct copy *copy)
{
    if (copy->height == 1 && copy->depth > 1)
        return cuda_copy(stream, &(struct copy){copy->width, copy->depth, 1, copy->to, copy->to_slice, 0,
                                                copy->from, copy->from_slice, 0});
    if (copy->height == 1 || MAX(copy->to_pitch, copy->from_pitch) > INT32_MAX)
        return copy_row_by_row(stream, copy);
    CUDA_MEMCPY3D box = {
        .srcMemoryType = CU_MEMORYTYPE_UNIFIED,
        .srcDevice = copy->from,
        .srcPitch = copy->from_pitch,
        .srcHeight = copy->depth > 1 ? copy->from_slice / copy->from_pitch : copy->height,
        .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
        .dstDevice = copy->to,
        .dstPitch = copy->to_pitch,
        .dstHeight = copy->depth > 1 ? copy->to_slice / copy->to_pitch : copy->height,
        .WidthInBytes = copy->width,
        .Height = copy->height,
        .Depth = copy->depth,
    };
    return CU(cuMemcpy3DAsync, &box, stream);
}

static bool is_on_device(uint64_t address)
{
    unsigned type = 0;
    CUpointer_attribute wanted = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    return CU(cuPointerGetAttributes, 1, &wanted, (void *[]){&type}, address) == 0 &&
           type == CU_MEMORYTYPE_DEVICE;
}

/* The driver gives a small, dense upload to the compute engine, where it waits out any other process's time
 * slice. Rows with gaps go to the copy engine, so such an upload goes as two pairs of quarters, which may
 * overlap. */
static int copy(int index, void *lane, const struct copy *copy)
{
    TRY(cuda_enter(index));
    uint64_t size = copy->width, quarter = divide_up(size, 4), pitch = size - 2 * quarter;
    if (copy->height * copy->depth == 1 && size < SMALL_UPLOAD && size > 3 * quarter &&
        is_on_device(copy->to) && !is_on_device(copy->from)) {
        TRY(cuda_copy(lane, &(struct copy){quarter, 2, 1, copy->to, pitch, 0, copy->from, pitch, 0}));
        return cuda_copy(lane, &(struct copy){quarter, 2, 1, copy->to + quarter, pitch, 0,
                                              copy->from + quarter, pitch, 0});
    }
    return cuda_copy(lane, copy);
}

static int clear(int index, void *lane, uint64_t address, uint64_t size, uint8_t byte)
{
    TRY(cuda_enter(index));
    return CU(cuMemsetD8Async, address, byte, size, lane);
}

static int lane_wait(int index, void *lane)
{
    TRY(cuda_enter(index));
    return CU(cuStreamSynchronize, lane);
}

const struct backend cuda_backend = {
    .name = "cuda",
    .count = cuda_start,
    .open = open_device,
    .free_bytes = free_bytes,
    .chunk_create = chunk_create,
    .chunk_destroy = chunk_destroy,
    .chunk_export = chunk_export,
    .chunk_import = chunk_import,
    .range_reserve = range_reserve,
    .range_free = range_free,
    .map = map,
    .unmap = unmap,
    .pin = pin,
    .unpin = unpin,
    .lane_create = lane_create,
    .copy = copy,
    .clear = clear,
    .lane_wait = lane_wait,
    .engine = &cuda_engine,
    .toolchain = &cuda_toolchain,
};
