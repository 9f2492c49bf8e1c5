/* CUDA arrays, and their texture and surface objects. */
#include "gpu/cuda/driver.h"

struct array {
    CUarray handle;
    struct array_format format;
    unsigned long long objects[ARRAY_OBJECTS];
};

int cuda_array_create(const struct array_format *format, void **created)
{
    static const CUarray_format formats[] = {
        [U8] = CU_AD_FORMAT_UNSIGNED_INT8,   [I8] = CU_AD_FORMAT_SIGNED_INT8,
        [U16] = CU_AD_FORMAT_UNSIGNED_INT16, [I16] = CU_AD_FORMAT_SIGNED_INT16,
        [U32] = CU_AD_FORMAT_UNSIGNED_INT32, [I32] = CU_AD_FORMAT_SIGNED_INT32,
        [F16] = CU_AD_FORMAT_HALF,           [F32] = CU_AD_FORMAT_FLOAT,
    };
    CUDA_ARRAY3D_DESCRIPTOR description = {
        .Width = format->size[0],
        .Height = format->axes > 1 ? format->size[1] : 0,
        .Depth = format->axes > 2 ? format->size[2] : 0,
        .Format = formats[format->type.scalar],
        .NumChannels = format->type.channels,
        .Flags = CUDA_ARRAY3D_SURFACE_LDST,
    };
    struct array *array = *created = NEW(struct array);
    array->format = *format;
    return CU(cuArray3DCreate, &array->handle, &description);
}

void cuda_array_destroy(void *made)
{
    struct array *array = made;
    for (int kind = TEXTURE; kind < ARRAY_OBJECTS; kind++)
        if (array->objects[kind] && kind != SURFACE)
            CU_OR_LOG(cuTexObjectDestroy, array->objects[kind]);
    if (array->objects[SURFACE])
        CU_OR_LOG(cuSurfObjectDestroy, array->objects[SURFACE]);
    CU_OR_LOG(cuArrayDestroy, array->handle);
    free(array);
}

int cuda_array_copy(void *queue, void *made, uint64_t dense, bool into_array)
{
    const struct array *array = made;
    const uint32_t *size = array->format.size;
    size_t row = (size_t)size[0] * type_size(array->format.type);
    CUDA_MEMCPY3D box = {.WidthInBytes = row, .Height = size[1], .Depth = size[2]};
    if (into_array) {
        box.srcMemoryType = CU_MEMORYTYPE_DEVICE;
        box.srcDevice = dense;
        box.srcPitch = row;
        box.srcHeight = size[1];
        box.dstMemoryType = CU_MEMORYTYPE_ARRAY;
        box.dstArray = array->handle;
    } else {
        box.srcMemoryType = CU_MEMORYTYPE_ARRAY;
        box.srcArray = array->handle;
        box.dstMemoryType = CU_MEMORYTYPE_DEVICE;
        box.dstDevice = dense;
        box.dstPitch = row;
        box.dstHeight = size[1];
    }
    return CU(cuMemcpy3DAsync, &box, ((struct cuda_queue *)queue)->stream);
}

static CUaddress_mode address_mode(enum array_object kind)
{
    if (kind & WRAPPED)
        return CU_TR_ADDRESS_MODE_WRAP;
    if (kind & MIRRORED)
        return CU_TR_ADDRESS_MODE_MIRROR;
    return kind & BORDERED ? CU_TR_ADDRESS_MODE_BORDER : CU_TR_ADDRESS_MODE_CLAMP;
}

int cuda_array_object(void *made, enum array_object kind, uint64_t *object)
{
    struct array *array = made;
    CUDA_RESOURCE_DESC resource;
    memset(&resource, 0, sizeof resource);
    resource.resType = CU_RESOURCE_TYPE_ARRAY;
    resource.res.array.hArray = array->handle;
    bool integers = !(kind & LINEAR_TEXTURE) && scalars[array->format.type.scalar].family != FLOATING;
    CUaddress_mode mode = address_mode(kind);
    CUDA_TEXTURE_DESC sampling = {
        .addressMode = {mode, mode, mode},
        .filterMode = kind & LINEAR_TEXTURE ? CU_TR_FILTER_MODE_LINEAR : CU_TR_FILTER_MODE_POINT,
        .flags = (integers ? CU_TRSF_READ_AS_INTEGER : 0) |
                 (kind & NORMALIZED ? CU_TRSF_NORMALIZED_COORDINATES : 0),
    };
    if (!array->objects[kind] && kind == SURFACE)
        TRY(CU(cuSurfObjectCreate, &array->objects[kind], &resource));
    else if (!array->objects[kind])
        TRY(CU(cuTexObjectCreate, &array->objects[kind], &resource, &sampling, NULL));
    *object = array->objects[kind];
    return 0;
}
