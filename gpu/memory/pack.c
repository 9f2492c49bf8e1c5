/* Making packs, and moving their members. */
#include "gpu/memory/pack.h"

#include "gpu/base/list.h"
#include "gpu/memory/storage.h"
#include "gpu/records/lock.h"

/* Removals come in runs, and a program that has detached often attaches again. */
#define QUIET (2 * SECOND)

struct pack *packs;
sem_t packs_disturbed;

struct storage *pack_next(const struct storage *member)
{
    return member->packed.next;
}

size_t pack_count(const struct pack *pack)
{
    size_t count = 0;
    for (const struct storage *member = pack->members; member; member = pack_next(member))
        count++;
    return count;
}

void pack_join(struct pack **pack, struct storage *storage)
{
    if (!*pack) {
        *pack = NEW(struct pack);
        (*pack)->id = record_new(PACK_RECORD, *pack);
        (*pack)->device = storage_device(storage);
        DL_APPEND(packs, *pack);
    }
    storage->pack = *pack;
    record_touch(storage->id);
    DL_APPEND2((*pack)->members, storage, packed.prev, packed.next);
}

void pack_disturb(struct pack *pack)
{
    lock_assert_held();
    if (!pack->tidy_at)
        sem_post(&packs_disturbed);
    pack->tidy_at = clock_now() + QUIET;
}

void pack_leave(struct storage *storage)
{
    struct pack *pack = storage->pack;
    if (!pack)
        return;
    storage->pack = NULL;
    record_touch(storage->id);
    if (pack->last_used == storage->where.last_used)
        pack->last_used = 0;
    DL_DELETE2(pack->members, storage, packed.prev, packed.next);
    if (pack->members) {
        pack_disturb(pack);
    } else {
        DL_DELETE(packs, pack);
        record_drop(&pack->id);
        free(pack);
    }
}

int pack_fill(struct content *contents, size_t count)
{
    if (count == 0)
        return 0;
    struct block *blocks;
    TRY(host_allocate(count * sizeof *blocks, &blocks));
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        blocks[i].size = form_span(&contents[i].form);
        total = size_add(total, round_up(blocks[i].size, BLOCK_ALIGNMENT));
    }
    const struct storage *first = contents[0].storage;
    int result = blocks_allocate_packed(spill_first_holder(first, total), first->pinned_for, blocks, count);
    struct pack *pack = NULL;
    for (size_t i = 0; result == 0 && i < count; i++) {
        storage_replace_block(contents[i].storage, blocks[i]);
        if (blocks[i].region)
            pack_join(&pack, contents[i].storage);
    }
    free(blocks);
    return result;
}

int pack_step_out(struct storage *storage)
{
    TRY(storage_move_apart(storage));
    if (!storage->pack) {
        pack_join(&storage->pack, storage);
        storage->pack->from_slab = true;
    }
    pack_disturb(storage->pack);
    return 0;
}

/* Those that have stepped out rejoin the rest, wherever that is. */
static struct account *holder_of(struct storage *const *members, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (storage_is_evicted(members[i]))
            return storage_holder(members[i]);
    return members[0]->account;
}

static int move_members(struct storage *const *members, struct block *blocks, size_t count)
{
    for (size_t i = 0; i < count; i++)
        blocks[i].size = members[i]->block.size;
    TRY(blocks_allocate_packed(holder_of(members, count), members[0]->pinned_for, blocks, count));
    int result = storages_copy(storage_device(members[0]), blocks, members, count);
    for (size_t i = 0; i < count; i++)
        if (result == 0)
            storage_replace_block(members[i], blocks[i]);
        else
            block_free(&blocks[i]);
    return result;
}

int pack_gather(struct storage *const *members, size_t count)
{
    struct storage *first = members[0];
    lock_assert_held();
    if (first->pack->from_slab) {
        if (first->block.size <= SLAB_BLOCK_MAX)
            return storage_move(first, first->block.size);
        pack_leave(first);
        return 0;
    }
    struct block *blocks;
    TRY(host_allocate(count * sizeof *blocks, &blocks));
    int result = move_members(members, blocks, count);
    free(blocks);
    return result;
}

static int code_pack(struct coder *coder, void *object)
{
    struct pack *pack = object;
    code_device(coder, &pack->device);
    CODE(coder, pack->from_slab);
    if (coder->reading) {
        pack->id = coder->id;
        DL_APPEND(packs, pack);
    }
    return 0;
}

static void resume_pack(void *pack)
{
    pack_disturb(pack);
}

const struct record_kind pack_records = {PACK_RECORD, sizeof(struct pack), false, code_pack, resume_pack};
