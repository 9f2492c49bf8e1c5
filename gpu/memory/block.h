/* A block: the memory of one buffer. A large one is a whole region; small ones of one owner share a slab. */
#pragma once

#include "gpu/memory/region.h"

#define SLAB_BLOCK_MAX (GRANULE / 2)

struct block {
    struct region *region; /* NULL for no memory */
    struct slab *slab;     /* NULL where the block has the region to itself */
    uint64_t offset, size;
};

/* Waits. The block is zero, and may be larger than asked. One that is `alone` has no neighbours. */
int block_allocate(struct account *account, struct device *pinned_for, uint64_t size, bool alone,
                   struct block *block);
void block_free(struct block *block);

static inline uint64_t block_address(const struct block *block)
{
    return block->region ? block->region->address + block->offset : 0;
}
