/* A region: contiguous addresses over one or more chunks. It is the unit that other processes map. */
#pragma once

#include "gpu/device/device.h"

struct chunk {
    uint64_t handle, size;
    int fd;         /* which the keeper holds too. For host memory it is the handle */
    bool inherited; /* from an earlier server: CUDA exports only the handles that this process made */
};

struct region {
    uint32_t id;
    uint64_t serial; /* by which other processes know it: unique, and changes whenever the chunks do */
    struct account *account;
    struct device *pinned_for; /* the device for which host memory is page-locked, or NULL */
    struct pinning *pinning;   /* in a spill: see pinning.h */
    struct leftover *leftover; /* see leftover.h; or NULL */
    uint64_t address, size, reserved;
    struct chunk *chunks;
    size_t chunk_count;
    unsigned *maker_count; /* until a storage has it: see region_arrived() */
    bool shared;           /* a worker has mapped it, and so may have written anywhere in it */
    bool unmapped;     /* inherited, and its chunks are only descriptors, since the GPU will not have them */
    bool occupied;     /* while the records are read: a storage has a block in it, */
    struct slab *slab; /* and is in this slab */
};

/* Waits. `size` is a multiple of GRANULE, and new memory is zero. */
int region_create(struct account *account, struct device *pinned_for, uint64_t size, struct region **region);
void region_destroy(struct region *region);
/* A new region cannot be evicted until a storage has it, which this notes. */
void region_arrived(struct region *region);
/* Whether another thread has such a region on the device. */
bool regions_are_arriving(const struct device *device);

/* Both wait, and need the region to themselves. Growth copies nothing, but may change the address. */
int region_grow(struct region *region, uint64_t more);
void region_trim(struct region *region, uint64_t size);

/* Unlocked. Returns a new descriptor for a chunk. */
int region_export(const struct region *region, size_t chunk);

/* Waits until other processes should have let go of the memory that has been freed so far. */
void regions_await_release(void);

void region_set_shared(struct region *region, bool shared);

/* Set by whoever lends regions out, to hear that a serial is no longer good. True if it was lent. */
extern bool (*region_retired)(uint64_t serial);

extern const struct record_kind region_records;
