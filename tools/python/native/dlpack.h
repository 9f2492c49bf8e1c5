/* The memory layout of DLPack's two kinds of tensor. Distributions' dlpack.h predates the versioned one. */
#pragma once

#include <stdint.h>

/* 1.1 is the first version with 8-bit floats. */
#define DLPACK_MAJOR 1
#define DLPACK_MINOR 1

#define DLPACK_READ_ONLY 1U
#define DLPACK_IS_COPIED 2U

struct dl_tensor {
    void *data;
    int32_t device_type, device_index;
    int32_t axes;
    uint8_t type_code, bits;
    uint16_t lanes;
    int64_t *shape, *strides; /* strides are in elements */
    uint64_t byte_offset;
};

struct dl_legacy {
    struct dl_tensor tensor;
    void *context;
    void (*deleter)(struct dl_legacy *);
};

struct dl_versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct dl_versioned *);
    uint64_t flags;
    struct dl_tensor tensor;
};
