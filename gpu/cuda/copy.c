/* Copies to, from and between CUDA devices. */
#include "gpu/cuda/driver.h"

#include "gpu/device/device.h"

#include <stdatomic.h>

#define SMALL_UPLOAD (32 * KIB)
#define IN_HOST (-1)

/* For each device, a bit for each other whose memory it may not touch. All zero with one GPU, or among peers.
 */
static _Atomic uint64_t unreachable[DEVICES_MAX];

/* The contexts of a copy's two ends, for the calls that need them named. */
struct peers {
    CUcontext to, from;
};

/* CUDA takes no pitch of 2 GiB or more, but then there are few rows. */
static int copy_row_by_row(CUstream stream, const struct copy *copy, const struct peers *peers)
{
    for (uint64_t z = 0; z < copy->depth; z++)
        for (uint64_t y = 0; y < copy->height; y++) {
            uint64_t to = copy->to + z * copy->to_slice + y * copy->to_pitch;
            uint64_t from = copy->from + z * copy->from_slice + y * copy->from_pitch;
            if (peers)
                TRY(CU(cuMemcpyPeerAsync, to, peers->to, from, peers->from, copy->width, stream));
            else
                TRY(CU(cuMemcpyAsync, to, from, copy->width, stream));
        }
    return 0;
}

/* The members that CUDA_MEMCPY3D and CUDA_MEMCPY3D_PEER share. */
#define BOX_MEMBERS(copy, memory_type)                                                                       \
    .srcMemoryType = (memory_type), .srcDevice = (copy)->from, .srcPitch = (copy)->from_pitch,               \
    .srcHeight = (copy)->depth > 1 ? (copy)->from_slice / (copy)->from_pitch : (copy)->height,               \
    .dstMemoryType = (memory_type), .dstDevice = (copy)->to, .dstPitch = (copy)->to_pitch,                   \
    .dstHeight = (copy)->depth > 1 ? (copy)->to_slice / (copy)->to_pitch : (copy)->height,                   \
    .WidthInBytes = (copy)->width, .Height = (copy)->height, .Depth = (copy)->depth

/* `peers` is NULL if the stream's device reaches both ends. */
static int copy_box(CUstream stream, const struct copy *copy, const struct peers *peers)
{
    if (copy->height == 1 && copy->depth > 1)
        return copy_box(stream,
                        &(struct copy){copy->width, copy->depth, 1, copy->to, copy->to_slice, 0, copy->from,
                                       copy->from_slice, 0},
                        peers);
    if (copy->height == 1 || MAX(copy->to_pitch, copy->from_pitch) > INT32_MAX)
        return copy_row_by_row(stream, copy, peers);
    if (!peers)
        return CU(cuMemcpy3DAsync, &(CUDA_MEMCPY3D){BOX_MEMBERS(copy, CU_MEMORYTYPE_UNIFIED)}, stream);
    CUDA_MEMCPY3D_PEER box = {BOX_MEMBERS(copy, CU_MEMORYTYPE_DEVICE), .srcContext = peers->from,
                              .dstContext = peers->to};
    return CU(cuMemcpy3DPeerAsync, &box, stream);
}

int cuda_copy(CUstream stream, const struct copy *copy)
{
    return copy_box(stream, copy, NULL);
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
static int copy_within_reach(CUstream stream, const struct copy *copy)
{
    uint64_t size = copy->width, quarter = divide_up(size, 4), pitch = size - 2 * quarter;
    if (copy->height * copy->depth == 1 && size < SMALL_UPLOAD && size > 3 * quarter &&
        is_on_device(copy->to) && !is_on_device(copy->from)) {
        TRY(cuda_copy(stream, &(struct copy){quarter, 2, 1, copy->to, pitch, 0, copy->from, pitch, 0}));
        return cuda_copy(stream, &(struct copy){quarter, 2, 1, copy->to + quarter, pitch, 0,
                                                copy->from + quarter, pitch, 0});
    }
    return cuda_copy(stream, copy);
}

/* Gives the index of the device that holds an address, or IN_HOST. */
static int find_owner(uint64_t address, int *owner)
{
    unsigned type = 0;
    CUpointer_attribute wanted[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    TRY(CU(cuPointerGetAttributes, COUNT(wanted), wanted, (void *[]){&type, owner}, address));
    if (type != CU_MEMORYTYPE_DEVICE)
        *owner = IN_HOST;
    return 0;
}

static bool reaches(int index, int owner)
{
    return owner == IN_HOST || !(unreachable[index] >> owner & 1);
}

/* Host memory has no context to name in a peer call. So the device that holds the other end makes the copy,
 * after the stream's earlier work and before its later. */
static int copy_by_owner(int owner, CUstream stream, const struct copy *copy)
{
    TRY(CU(cuStreamSynchronize, stream));
    TRY(cuda_enter(owner));
    TRY(cuda_copy(NULL, copy));
    return CU(cuStreamSynchronize, NULL);
}

/* The plain calls need mapped memory to be granted to the device that copies. The peer calls do not, and pass
 * the bytes through the host. */
int cuda_copy_anywhere(int index, CUstream stream, const struct copy *copy)
{
    int to = IN_HOST, from = IN_HOST;
    if (unreachable[index]) {
        TRY(find_owner(copy->to, &to));
        TRY(find_owner(copy->from, &from));
    }
    if (reaches(index, to) && reaches(index, from))
        return copy_within_reach(stream, copy);
    if (to == IN_HOST || from == IN_HOST)
        return copy_by_owner(to == IN_HOST ? from : to, stream, copy);
    return copy_box(stream, copy, &(struct peers){cuda_context(to), cuda_context(from)});
}

void cuda_mark_unreachable(int index, int owner)
{
    unreachable[index] |= UINT64_C(1) << owner;
}
