/* A block: the memory of one buffer. A large one is a whole region; small ones of one owner share a slab,
 * and so do those of a pack. */
#pragma once

#include "gpu/memory/region.h"

#define SLAB_BLOCK_MAX (GRANULE / 2)
/* As from cudaMalloc. */
#define BLOCK_ALIGNMENT UINT64_C(256)

struct block {
    struct region *region; /* NULL for no memory */
    struct slab *slab;     /* NULL where the block has the region to itself */
    uint64_t offset, size;
    uint64_t spare; /* the rest of a region that it has to itself only for a while */
};

/* Waits. The block is zero, and may be larger than asked. One that is `alone` has no neighbours. */
int block_allocate(struct account *account, struct device *pinned_for, uint64_t size, bool alone,
                   struct block *block);
/* Waits. Makes a slab for a pack, whose places are never used again, and gives all of it as one block. */
int block_allocate_for_pack(struct account *account, struct device *pinned_for, uint64_t size,
                            struct block *whole);
/* The same of a region that no block is in, with no wait. */
struct block block_for_pack(struct region *region, uint64_t size);
/* Takes the next place off the front of that. What is left must be freed, however little it is. */
struct block block_cut(struct block *whole, uint64_t size);
bool block_in_pack(const struct block *block);
/* The bytes of all the blocks that its pack's slab has had. */
uint64_t block_pack_extent(const struct block *block);
/* Of its region, which is freed only with the last of a slab's blocks. A pack's each stand for all of them.
 */
uint64_t block_share(const struct block *block);

void block_free(struct block *block);
/* Reading takes its place in its slab again. */
void code_block(struct coder *coder, struct block *block);

static inline uint64_t block_address(const struct block *block)
{
    return block->region ? block->region->address + block->offset : 0;
}

/* Unlocked, before those bytes are written. If they are in host memory, and many, they get huge pages. */
void block_make_pages(const struct block *block, uint64_t offset, uint64_t size);
