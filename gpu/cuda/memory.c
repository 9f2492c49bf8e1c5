/* A CUDA device's memory, through the virtual memory API so that every chunk has a descriptor. */
#include "gpu/cuda/driver.h"

#include "gpu/device/device.h"

#include <ctype.h>
#include <fcntl.h>

#define ATTRIBUTE(name) CU_DEVICE_ATTRIBUTE_##name

static int read_attributes(CUdevice device, struct device_facts *facts)
{
    const struct {
        CUdevice_attribute name;
        int *value;
    } wanted[] = {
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
    return 0;
}

int cuda_check_sharing(int index)
{
    CUdevice device;
    int shareable;
    TRY(CU(cuDeviceGet, &device, index));
    TRY(CU(cuDeviceGetAttribute, &shareable, ATTRIBUTE(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED), device));
    return shareable ? 0
                     : fail(ENODEV, "the GPU cannot share its memory between processes, as it cannot export "
                                    "it as a descriptor");
}

int cuda_describe(int index, struct device_facts *facts)
{
    CUdevice device;
    CUuuid uuid;
    size_t memory;
    int integrated;
    TRY(CU(cuDeviceGet, &device, index));
    TRY(CU(cuDeviceGetName, facts->name, sizeof facts->name, device));
    TRY(CU(cuDeviceGetPCIBusId, facts->pci, sizeof facts->pci, device));
    TRY(CU(cuDeviceGetUuid, &uuid, device));
    TRY(CU(cuDeviceTotalMem, &memory, device));
    TRY(read_attributes(device, facts));
    TRY(CU(cuDeviceGetAttribute, &integrated, ATTRIBUTE(INTEGRATED), device));
    facts->in_ram = integrated;
    memcpy(facts->uuid, uuid.bytes, sizeof facts->uuid);
    facts->memory = memory;
    for (char *letter = facts->pci; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    return 0;
}

static int find(const unsigned char uuid[16])
{
    int count = cuda_start();
    TRY(count);
    for (int index = 0; index < MIN(count, DEVICES_MAX); index++) {
        CUdevice device;
        CUuuid found;
        if (CU(cuDeviceGet, &device, index) == 0 && CU(cuDeviceGetUuid, &found, device) == 0 &&
            memcmp(found.bytes, uuid, sizeof found.bytes) == 0)
            return index;
    }
    return fail(ENODEV, "the NVIDIA driver no longer lists the GPU");
}

static int open_device(int index, struct device_facts *facts)
{
    TRY(cuda_describe(index, facts));
    TRY(cuda_check_sharing(index));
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
    return CU_RESULT(cuMemSetAccess, address, size, &access, 1);
}

/* A refusal is no failure: hardware limits how many peers a GPU has, and copies have another way. */
static bool grant_to_peer(int peer, int owner, uint64_t address, uint64_t size)
{
    int reaches;
    return CU(cuDeviceCanAccessPeer, &reaches, peer, owner) == 0 && reaches &&
           grant(peer, address, size) == CUDA_SUCCESS;
}

static int map(int index, uint64_t address, uint64_t size, uint64_t chunk)
{
    TRY(cuda_enter(index));
    TRY(CU(cuMemMap, address, size, 0, chunk, 0));
    int result = cuda_check(grant(index, address, size), "cuMemSetAccess");
    if (result < 0)
        unmap(index, address, size);
    for (int peer = 0; result == 0 && peer < DEVICES_MAX; peer++)
        if (peer != index && cuda_context(peer) && !grant_to_peer(peer, index, address, size))
            cuda_mark_unreachable(peer, index);
    return result;
}

static int pin(int index, void *memory, uint64_t size, uint64_t *address)
{
    CUdeviceptr mapped;
    TRY(cuda_enter(index));
    /* What this may lack is the host's, and no eviction would help. */
    TRY(cuda_check(
        driver.cuMemHostRegister(memory, size, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP),
        "cuMemHostRegister"));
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

static int copy(int index, void *lane, const struct copy *copy)
{
    TRY(cuda_enter(index));
    return cuda_copy_anywhere(index, lane, copy);
}

static int clear(int index, void *lane, uint64_t address, uint64_t size, uint32_t word)
{
    TRY(cuda_enter(index));
    if (word == (uint8_t)word * 0x01010101U)
        return CU(cuMemsetD8Async, address, (uint8_t)word, size, lane);
    if (word == (uint16_t)word * 0x00010001U)
        return CU(cuMemsetD16Async, address, (uint16_t)word, size / 2, lane);
    return CU(cuMemsetD32Async, address, word, size / 4, lane);
}

static int lane_wait(int index, void *lane)
{
    TRY(cuda_enter(index));
    return CU(cuStreamSynchronize, lane);
}

const struct backend cuda_backend = {
    .count = cuda_start,
    .find = find,
    .open = open_device,
    .check_devices = cuda_check_devices,
    .check_compiler = cuda_check_compiler,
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
    .digest = cuda_digest,
    .engine = &cuda_engine,
    .toolchain = &cuda_toolchain,
};
