/* The stand-in driver's memory. As on a GPU, the host cannot touch a device's address: the bytes are mapped
 * elsewhere, and only a copy that has the right finds them. */
#include "tests/doubles/stand_in/stand_in.h"

#include "common/base.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define MEMORY GIB
#define LEFT_BY_A_CROWD (32 * MIB)
#define OVERHEAD (4 * MIB)
#define GRANULARITY (2 * MIB)
#define IMPORTED (1ULL << 32)

/* A handle is a memfd, which has its GPU's letter in one more byte at the end. An imported one is marked. */
static struct mapping {
    uint64_t address, size;
    char *bytes;
    int owner;
    CUmemAccess_flags granted[GPUS];
    /* Only for what cuMemAlloc gives. */
    CUcontext context;
    uint64_t asked;
} mappings[1024];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void unlock(const int *unused)
{
    (void)unused;
    pthread_mutex_unlock(&lock);
}
#define LOCK_UNTIL_RETURN __attribute__((cleanup(unlock), unused)) int locked = pthread_mutex_lock(&lock)

static struct mapping *mapping_at(uint64_t address)
{
    for (struct mapping *mapping = mappings; mapping < mappings + COUNT(mappings); mapping++)
        if (address - mapping->address < mapping->size)
            return mapping;
    return NULL;
}

CUresult cuDeviceTotalMem(size_t *total, CUdevice device)
{
    REQUIRE_DEVICE(device);
    *total = MEMORY;
    return CUDA_SUCCESS;
}

/* Each allocation is a file that is locked for as long as any process has it open or mapped. */
static uint64_t bytes_in_use(DIR *folder)
{
    uint64_t bytes = 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (entry->d_name[0] == '.')
            continue;
        int fd = openat(dirfd(folder), entry->d_name, O_RDONLY | O_CLOEXEC);
        if (flock(fd, LOCK_EX | LOCK_NB) == 0)
            unlinkat(dirfd(folder), entry->d_name, 0);
        else
            bytes += (uint64_t)lseek(fd, 0, SEEK_END) / GRANULARITY * GRANULARITY;
        close(fd);
    }
    return bytes;
}

/* Gives the folder of those files, locked, and its path; or NULL. */
static DIR *open_crowd(char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s.memory", getenv("GPUFS_STAND_IN_LOG"));
    mkdir(path, 0777);
    DIR *folder = opendir(path);
    if (folder)
        flock(dirfd(folder), LOCK_EX);
    return folder;
}

CUresult cuMemGetInfo(size_t *spare, size_t *total)
{
    REQUIRE_CONTEXT(current);
    *spare = *total = MEMORY;
    DIR *folder = has_switch("crowded") ? open_crowd((char[PATH_MAX]){0}) : NULL;
    if (folder) {
        *spare = LEFT_BY_A_CROWD - bytes_in_use(folder);
        flock(dirfd(folder), LOCK_UN);
        closedir(folder);
    }
    return CUDA_SUCCESS;
}

/* Returns a descriptor, or -1 if all processes together have no room for it. */
static int take_from_crowd(uint64_t size)
{
    char path[PATH_MAX];
    DIR *folder = open_crowd(path);
    if (!folder)
        return -1;
    snprintf(path + strlen(path), sizeof path - strlen(path), "/XXXXXX");
    int fd = bytes_in_use(folder) + size <= LEFT_BY_A_CROWD ? mkostemp(path, O_CLOEXEC) : -1;
    if (fd >= 0 && (flock(fd, LOCK_SH) < 0 || ftruncate(fd, (off_t)size) < 0))
        abort();
    flock(dirfd(folder), LOCK_UN);
    closedir(folder);
    return fd;
}

bool take_overhead(void)
{
    if (!has_switch("overheads") || take_from_crowd(OVERHEAD) >= 0)
        return true;
    note("full\n");
    return false;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *properties,
                     unsigned long long flags)
{
    uint8_t owner = (uint8_t)properties->location.id;
    REQUIRE(size > 0 && size % GRANULARITY == 0 && flags == 0 && owner < GPUS, INVALID_VALUE);
    REQUIRE(exports_memory(owner) || !properties->requestedHandleTypes, NOT_SUPPORTED);
    int fd = has_switch("crowded") ? take_from_crowd(size) : memfd_create("stand-in", MFD_CLOEXEC);
    REQUIRE(pwrite(fd, &listed_gpus[owner], 1, (off_t)size) == 1, OUT_OF_MEMORY);
    *handle = (uint64_t)fd;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    REQUIRE(close((int)handle) == 0, INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
                                                CUmemGenericAllocationHandle handle)
{
    char owner;
    REQUIRE(pread((int)handle, &owner, 1, lseek((int)handle, 0, SEEK_END) - 1) == 1, INVALID_VALUE);
    CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = owner != listed_gpus[0]};
    *properties = (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = location};
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *fd, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && flags == 0, INVALID_VALUE);
    REQUIRE(!(handle & IMPORTED), INVALID_VALUE);
    REQUIRE((*(int *)fd = dup((int)handle)) >= 0, INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *fd,
                                        CUmemAllocationHandleType type)
{
    REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, INVALID_VALUE);
    REQUIRE(!was_reset, INVALID_HANDLE);
    int copy = fcntl((int)address_of(fd), F_DUPFD_CLOEXEC, 0);
    REQUIRE(copy >= 0, INVALID_VALUE);
    *handle = (uint64_t)copy | IMPORTED;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr wish,
                             unsigned long long flags)
{
    REQUIRE(size % GRANULARITY == 0 && alignment % GRANULARITY == 0 && !wish && !flags, INVALID_VALUE);
    void *range = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(range != MAP_FAILED, OUT_OF_MEMORY);
    *address = address_of(range);
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size)
{
    LOCK_UNTIL_RETURN;
    REQUIRE(!mapping_at(address) && munmap(pointer_to(address), size) == 0, INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    LOCK_UNTIL_RETURN;
    uint8_t owner[2];
    REQUIRE(!offset && !flags && !mapping_at(address), INVALID_VALUE);
    REQUIRE(pread((int)handle, owner, 2, (off_t)size) == 1, NOT_SUPPORTED); /* only a whole handle maps */
    const char *gpu = strchr(listed_gpus, owner[0]);
    REQUIRE(gpu, INVALID_DEVICE);
    struct mapping *mapping = mappings;
    while (mapping->size)
        REQUIRE(++mapping < mappings + COUNT(mappings), OUT_OF_MEMORY);
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, (int)handle, 0);
    REQUIRE(bytes != MAP_FAILED, OUT_OF_MEMORY);
    *mapping =
        (struct mapping){.address = address, .size = size, .bytes = bytes, .owner = (int)(gpu - listed_gpus)};
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
    REQUIRE(!ruins_capture(false), STREAM_CAPTURE_UNSUPPORTED);
    LOCK_UNTIL_RETURN;
    for (uint64_t end = address + size; address < end;) {
        struct mapping *mapping = mapping_at(address);
        REQUIRE(mapping && mapping->address == address && mapping->size <= end - address, INVALID_VALUE);
        munmap(mapping->bytes, mapping->size);
        address += mapping->size;
        *mapping = (struct mapping){0};
    }
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count)
{
    LOCK_UNTIL_RETURN;
    int device = access->location.id;
    REQUIRE(count == 1 && access->location.type == CU_MEM_LOCATION_TYPE_DEVICE, INVALID_VALUE);
    REQUIRE_DEVICE(device);
    for (uint64_t end = address + size; address < end;) {
        struct mapping *mapping = mapping_at(address);
        REQUIRE(mapping && mapping->address == address, INVALID_VALUE);
        REQUIRE(device == mapping->owner || has_switch("peers"), INVALID_DEVICE);
        mapping->granted[device] = access->flags;
        address += mapping->size;
    }
    return CUDA_SUCCESS;
}

/* All zero if there is none. */
static struct mapping copy_of_mapping(uint64_t address)
{
    LOCK_UNTIL_RETURN;
    return mapping_at(address) ? *mapping_at(address) : (struct mapping){0};
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t asked)
{
    REQUIRE(!ruins_capture(false), STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE_CONTEXT(current);
    REQUIRE(asked <= MEMORY, OUT_OF_MEMORY);
    CUmemAccessDesc access = {{.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = current->device},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle;
    size_t size = round_up(asked, GRANULARITY);
    CUresult result = cuMemCreate(&handle, size, &(CUmemAllocationProp){.location = access.location}, 0)
                      ?: cuMemAddressReserve(address, size, 0, 0, 0) ?: cuMemMap(*address, size, 0, handle, 0)
                      ?: cuMemRelease(handle) ?: cuMemSetAccess(*address, size, &access, 1);
    LOCK_UNTIL_RETURN;
    if (result == CUDA_SUCCESS) {
        mapping_at(*address)->context = current;
        mapping_at(*address)->asked = asked;
    }
    return result;
}

CUresult cuMemAllocPitch(CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned element)
{
    REQUIRE(element == 4 || element == 8 || element == 16, INVALID_VALUE);
    *pitch = round_up(width, 512);
    return cuMemAlloc(address, size_mul(*pitch, height));
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream)
{
    REQUIRE_STREAM(stream);
    return cuMemAlloc(address, size);
}

static CUresult unmap_and_free(struct mapping mapping)
{
    return cuMemUnmap(mapping.address, mapping.size) ?: cuMemAddressFree(mapping.address, mapping.size);
}

CUresult cuMemFree(CUdeviceptr address)
{
    REQUIRE(!ruins_capture(false), STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE_CONTEXT(current);
    struct mapping mapping = copy_of_mapping(address);
    REQUIRE(mapping.context && mapping.address == address, INVALID_VALUE);
    note("free\n");
    return work_wait() ?: unmap_and_free(mapping);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    REQUIRE_STREAM(stream);
    return cuMemFree(address);
}

void free_memory_of(CUcontext context)
{
    for (size_t i = 0; i < COUNT(mappings); i++)
        if (mappings[i].context == context)
            unmap_and_free(mappings[i]);
}

CUresult cuMemGetAddressRange(CUdeviceptr *start, size_t *size, CUdeviceptr address)
{
    struct mapping mapping = copy_of_mapping(address);
    REQUIRE(mapping.size, NOT_FOUND);
    *start = mapping.address;
    *size = mapping.asked ?: mapping.size;
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    struct mapping mapping = copy_of_mapping(address);
    REQUIRE(mapping.size, INVALID_VALUE);
    if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT)
        *(CUcontext *)value = mapping.context;
    else if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER)
        *(CUdeviceptr *)value = address;
    else if (attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
        *(CUdeviceptr *)value = mapping.address;
    else if (attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE)
        *(size_t *)value = mapping.asked ?: mapping.size;
    else if (attribute == CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE)
        *(bool *)value = mapping.context;
    else
        return cuPointerGetAttributes(1, &attribute, &value, address);
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *memory, size_t size, unsigned flags)
{
    REQUIRE(!ruins_capture(false), STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE_CONTEXT(current);
    REQUIRE(memory && size && flags & CU_MEMHOSTREGISTER_PORTABLE, INVALID_VALUE);
    if (flags & CU_MEMHOSTREGISTER_READ_ONLY)
        REQUIRE(!has_switch("no-read-only"), NOT_SUPPORTED);
    else
        REQUIRE(madvise(memory, 1, MADV_POPULATE_WRITE) == 0, INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *memory)
{
    REQUIRE(!ruins_capture(false), STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE_CONTEXT(current);
    REQUIRE(memory, INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *memory, unsigned flags)
{
    REQUIRE(flags == 0, INVALID_VALUE);
    *address = address_of(memory);
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr address)
{
    LOCK_UNTIL_RETURN;
    const struct mapping *mapping = mapping_at(address);
    for (unsigned i = 0; i < count; i++) {
        if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
            *(unsigned *)values[i] = mapping ? CU_MEMORYTYPE_DEVICE : 0;
            continue;
        }
        REQUIRE(attributes[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, NOT_SUPPORTED);
        note("owner\n");
        *(int *)values[i] = mapping ? mapping->owner : CU_DEVICE_INVALID;
    }
    return CUDA_SUCCESS;
}

/* One end of a copy. `context` is the one that a peer call names, or NULL for a plain call. */
struct end {
    uint64_t address;
    CUcontext context;
};

/* Finds the bytes at an end, and cuts `size` to those that are contiguous. NULL if the copy has no right. */
static char *resolve(struct end end, uint64_t *size, bool writes)
{
    const struct mapping *mapping = mapping_at(end.address);
    if (!mapping)
        return end.context ? NULL : pointer_to(end.address);
    CUmemAccess_flags granted = mapping->granted[end.context ? mapping->owner : current->device];
    if ((end.context && end.context->device != mapping->owner) || !granted ||
        (writes && granted != CU_MEM_ACCESS_FLAGS_PROT_READWRITE))
        return NULL;
    if (mapping->asked && end.address - mapping->address + *size > mapping->asked)
        return NULL;
    *size = MIN(*size, mapping->address + mapping->size - end.address);
    return mapping->bytes + (end.address - mapping->address);
}

static CUresult move(struct end to, struct end from, uint64_t size)
{
    LOCK_UNTIL_RETURN;
    for (uint64_t step; size > 0; size -= step, to.address += step, from.address += step) {
        step = size;
        char *target = resolve(to, &step, true), *source = resolve(from, &step, false);
        REQUIRE(target && source, INVALID_VALUE);
        memmove(target, source, step);
    }
    return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    REQUIRE_STREAM(stream);
    return move((struct end){to, NULL}, (struct end){from, NULL}, size);
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size)
{
    return cuMemcpyAsync(to, from, size, NULL);
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size)
{
    return cuMemcpyAsync(to, from, size, NULL);
}

/* The device's end must be mapped. */
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream)
{
    REQUIRE_STREAM(stream);
    return work_wait() ?: move((struct end){to, current}, (struct end){address_of(from), NULL}, size);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size)
{
    return cuMemcpyHtoDAsync(to, from, size, NULL);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size)
{
    REQUIRE_CONTEXT(current);
    return work_wait() ?: move((struct end){address_of(to), NULL}, (struct end){from, current}, size);
}

bool add_to_words(CUdeviceptr address, size_t count)
{
    LOCK_UNTIL_RETURN;
    for (uint64_t end = address + count * sizeof(uint32_t); address < end;) {
        const struct mapping *mapping = mapping_at(address);
        if (!mapping || mapping->granted[mapping->owner] != CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
            return false;
        for (; address < MIN(end, mapping->address + mapping->size); address += sizeof(uint32_t))
            ++*(uint32_t *)(mapping->bytes + (address - mapping->address));
    }
    return true;
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
                           size_t size, CUstream stream)
{
    REQUIRE_STREAM(stream);
    REQUIRE_CONTEXT(to_context);
    REQUIRE_CONTEXT(from_context);
    note("peer row\n");
    return move((struct end){to, to_context}, (struct end){from, from_context}, size);
}

static CUresult move_box(const CUDA_MEMCPY3D_PEER *box, CUmemorytype type)
{
    REQUIRE(box->srcMemoryType == type && box->dstMemoryType == type, INVALID_VALUE);
    REQUIRE(box->WidthInBytes <= MIN(box->srcPitch, box->dstPitch), INVALID_VALUE);
    REQUIRE(MAX(box->srcPitch, box->dstPitch) <= INT32_MAX, INVALID_VALUE);
    REQUIRE(box->Depth == 1 || box->Height <= MIN(box->srcHeight, box->dstHeight), INVALID_VALUE);
    for (size_t z = 0; z < box->Depth; z++)
        for (size_t y = 0; y < box->Height; y++) {
            struct end to = {box->dstDevice + (z * box->dstHeight + y) * box->dstPitch, box->dstContext};
            struct end from = {box->srcDevice + (z * box->srcHeight + y) * box->srcPitch, box->srcContext};
            REQUIRE(move(to, from, box->WidthInBytes) == CUDA_SUCCESS, INVALID_VALUE);
        }
    return CUDA_SUCCESS;
}

/* The plain box is the peers' own, with its contexts reserved as NULL. */
CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D *plain, CUstream stream)
{
    CUDA_MEMCPY3D_PEER box;
    _Static_assert(sizeof box == sizeof *plain, "the two boxes differ");
    memcpy(&box, plain, sizeof box);
    REQUIRE_STREAM(stream);
    REQUIRE(!box.srcContext && !box.dstContext, INVALID_VALUE);
    return move_box(&box, CU_MEMORYTYPE_UNIFIED);
}

CUresult cuMemcpy3DPeerAsync(const CUDA_MEMCPY3D_PEER *box, CUstream stream)
{
    REQUIRE_STREAM(stream);
    REQUIRE_CONTEXT(box->srcContext);
    REQUIRE_CONTEXT(box->dstContext);
    note("peer box\n");
    return move_box(box, CU_MEMORYTYPE_DEVICE);
}

static CUresult set(CUdeviceptr address, unsigned value, size_t unit, size_t count, CUstream stream)
{
    LOCK_UNTIL_RETURN;
    REQUIRE_STREAM(stream);
    REQUIRE(address % unit == 0, INVALID_VALUE);
    for (uint64_t step, size = count * unit; size > 0; size -= step, address += step) {
        step = size;
        char *bytes = resolve((struct end){address, NULL}, &step, true);
        REQUIRE(bytes, INVALID_VALUE);
        if (unit == 1)
            memset(bytes, (int)value, step);
        for (uint64_t at = 0; unit > 1 && at < step; at += unit)
            memcpy(bytes + at, &value, unit);
    }
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t count, CUstream stream)
{
    return set(address, value, sizeof value, count, stream);
}

CUresult cuMemsetD16Async(CUdeviceptr address, unsigned short value, size_t count, CUstream stream)
{
    return set(address, value, sizeof value, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned value, size_t count, CUstream stream)
{
    return set(address, value, sizeof value, count, stream);
}
