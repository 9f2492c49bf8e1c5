/* Blocks, and the slabs that small ones share. */
#include "gpu/memory/block.h"

#include "gpu/base/list.h"
#include "gpu/base/pages.h"
#include "gpu/memory/lane.h"
#include "gpu/memory/leftover.h"
#include "gpu/records/lock.h"

#define SMALLEST BLOCK_ALIGNMENT
/* Clearing a huge page takes about as long as making small ones for this much. */
#define WORTH_A_HUGE_PAGE (192 * KIB)
/* In a large block or a pack, a write of this much is usually one of many. */
#define STARTS_A_HUGE_PAGE (64 * KIB)

/* One granule, cut into places of one power of two. A slab with a free place is on its account's list. A
 * pack's slab is of any size, and has no `places` but those that are taken. */
struct slab {
    struct region *region;
    unsigned size_class, places, taken;
    uint64_t untouched; /* the offset from which no place has been taken yet, so that all is still zero */
    uint64_t taken_bits[GRANULE / SMALLEST / 64];
    struct slab *prev, *next;
};

/* No block may be taken from memory that is not mapped, so such slabs are listed where no one looks. */
static struct slab **open_list(const struct slab *slab)
{
    static struct slab *unmapped;
    if (slab->region->unmapped)
        return &unmapped;
    return &slab->region->account->open_slabs[slab->size_class];
}

static unsigned size_class_for(uint64_t size)
{
    unsigned size_class = 0;
    while (SMALLEST << size_class < size)
        size_class++;
    return size_class;
}

/* With no `size` for its blocks, it is a pack's. */
static struct slab *slab_new(struct region *region, uint64_t size, uint64_t untouched)
{
    struct slab *slab = NEW(struct slab);
    *slab = (struct slab){.region = region, .size_class = size_class_for(size), .untouched = untouched};
    if (size > 0) {
        slab->places = (unsigned)(GRANULE / (SMALLEST << slab->size_class));
        DL_PREPEND(*open_list(slab), slab);
    }
    return slab;
}

static void mark_taken(struct slab *slab, uint64_t place)
{
    slab->taken_bits[place / 64] |= UINT64_C(1) << place % 64;
    if (++slab->taken == slab->places)
        DL_DELETE(*open_list(slab), slab);
}

static struct block take_place(struct slab *slab)
{
    uint64_t word = 0, size = SMALLEST << slab->size_class;
    while (slab->taken_bits[word] == UINT64_MAX)
        word++;
    uint64_t place = word * 64 + (unsigned)__builtin_ctzll(~slab->taken_bits[word]);
    mark_taken(slab, place);
    return (struct block){slab->region, slab, place * size, size, 0};
}

static void give_place_back(const struct block *block)
{
    struct slab *slab = block->slab;
    uint64_t place = block->offset / block->size;
    slab->taken_bits[place / 64] &= ~(UINT64_C(1) << place % 64);
    if (slab->taken-- == slab->places)
        DL_APPEND(*open_list(slab), slab);
    if (slab->taken == 0)
        DL_DELETE(*open_list(slab), slab);
}

static int allocate_small(struct account *account, uint64_t size, struct block *block)
{
    unsigned size_class = size_class_for(size);
    if (!account->open_slabs[size_class]) {
        struct region *region;
        TRY(region_create(account, NULL, GRANULE, &region));
        slab_new(region, size, 0);
    }
    *block = take_place(account->open_slabs[size_class]);
    bool clean = block->offset >= block->slab->untouched && !block->region->shared;
    block->slab->untouched = MAX(block->slab->untouched, block->offset + block->size);
    if (clean)
        return 0;
    lock_drop();
    int result = device_zero(account->device, block_address(block), block->size);
    lock_take();
    if (result < 0)
        block_free(block);
    return result;
}

int block_allocate(struct account *account, struct device *pinned_for, uint64_t size, bool alone,
                   struct block *block)
{
    lock_assert_held();
    *block = (struct block){0};
    if (size == 0)
        return 0;
    if (size <= SLAB_BLOCK_MAX && !alone && !pinned_for)
        return allocate_small(account, size, block);
    TRY(region_create(account, pinned_for, round_up(size, GRANULE), &block->region));
    block->size = block->region->size;
    return 0;
}

struct block block_for_pack(struct region *region, uint64_t size)
{
    struct block whole = {.region = region, .slab = slab_new(region, 0, size), .size = size};
    whole.slab->taken++;
    return whole;
}

int block_allocate_for_pack(struct account *account, struct device *pinned_for, uint64_t size,
                            struct block *whole)
{
    struct region *region;
    TRY(region_create(account, pinned_for, round_up(size, GRANULE), &region));
    *whole = block_for_pack(region, size);
    return 0;
}

struct block block_cut(struct block *whole, uint64_t size)
{
    struct block front = *whole;
    front.size = round_up(size, BLOCK_ALIGNMENT);
    assert(front.size > 0 && front.size <= whole->size);
    whole->offset += front.size;
    whole->size -= front.size;
    whole->slab->taken++;
    return front;
}

void block_make_pages(const struct block *block, uint64_t offset, uint64_t size)
{
    bool small = block->size <= SLAB_BLOCK_MAX && !block_in_pack(block);
    uint64_t least = small ? WORTH_A_HUGE_PAGE : STARTS_A_HUGE_PAGE;
    if (size >= least && offset < block->size && block->region->account->device->backend->host)
        pages_make(pointer_to(block_address(block) + offset), MIN(size, block->size - offset));
}

bool block_in_pack(const struct block *block)
{
    return block->slab && block->slab->places == 0;
}

uint64_t block_pack_extent(const struct block *block)
{
    return block->slab->untouched;
}

uint64_t block_share(const struct block *block)
{
    if (block->slab && !block_in_pack(block))
        return divide_up(block->region->size, block->slab->taken);
    return block->region->size;
}

void block_free(struct block *block)
{
    lock_assert_held();
    if (block->region)
        region_arrived(block->region);
    if (block_in_pack(block))
        block->slab->taken--;
    else if (block->slab)
        give_place_back(block);
    if (block->region && (!block->slab || block->slab->taken == 0)) {
        if (!leftover_keep(block->region))
            region_destroy(block->region);
        free(block->slab);
    }
    *block = (struct block){0};
}

/* Any free place of a slab that is read may have been used. */
void code_block(struct coder *coder, struct block *block)
{
    CODE_ID(coder, block->region);
    CODE(coder, block->offset);
    CODE(coder, block->size);
    CODE(coder, block->spare);
    bool in_slab = code_value(coder, block->slab != NULL);
    uint64_t extent = code_value(coder, block_in_pack(block) ? block_pack_extent(block) : 0);
    struct region *region = block->region;
    if (!coder->reading || !region)
        return;
    region->occupied = true;
    if (!in_slab)
        return;
    if (!region->slab)
        region->slab = extent ? slab_new(region, 0, extent) : slab_new(region, block->size, GRANULE);
    block->slab = region->slab;
    if (extent)
        block->slab->taken++;
    else
        mark_taken(block->slab, block->offset / block->size);
}
