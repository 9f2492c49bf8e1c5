/* Making packs, and moving their members. */
#include "gpu/memory/pack.h"

#include "gpu/base/list.h"
#include "gpu/memory/leftover.h"
#include "gpu/memory/storage.h"

/* Removals come in runs, and a program that has detached often attaches again. */
#define QUIET (2 * SECOND)

struct pack *packs;
struct chore tidying;

size_t pack_count(const struct pack *pack)
{
    size_t count;
    const struct storage *member;
    DL_COUNT2(pack->members, member, count, next_member);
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
    DL_APPEND2((*pack)->members, storage, prev_member, next_member);
}

void pack_disturb(struct pack *pack)
{
    chore_make_due(&tidying);
    pack->tidy_at = clock_now() + QUIET;
}

void pack_leave(struct storage *storage)
{
    lock_assert_held();
    struct pack *pack = storage->pack;
    if (!pack)
        return;
    storage->pack = NULL;
    record_touch(storage->id);
    if (pack->last_used == storage->where.last_used)
        pack->last_used = 0;
    DL_DELETE2(pack->members, storage, prev_member, next_member);
    if (pack->members) {
        pack_disturb(pack);
    } else {
        DL_DELETE(packs, pack);
        record_drop(&pack->id);
        free(pack);
    }
}

static uint64_t size_of_pack(const struct content *contents, size_t count)
{
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total = size_add(total, round_up(form_span(&contents[i].form), BLOCK_ALIGNMENT));
    return total;
}

static void share_out(struct block whole, struct content *contents, size_t count)
{
    struct pack *pack = NULL;
    for (struct content *content = contents; content < contents + count; content++)
        if (form_span(&content->form) > 0) {
            storage_replace_block(content->storage, block_cut(&whole, form_span(&content->form)));
            pack_join(&pack, content->storage);
        }
    block_free(&whole);
}

int pack_fill(struct content *contents, size_t count)
{
    uint64_t total = size_of_pack(contents, count);
    if (total == 0)
        return 0;
    const struct storage *first = contents[0].storage;
    struct block whole;
    TRY(block_allocate_for_pack(spill_first_holder(first, total), first->pinned_for, total, &whole));
    share_out(whole, contents, count);
    return 0;
}

/* Unlocked. Clears all of a region of the host's that the contents will not cover. */
static void clear_gaps(const struct region *region, const struct content *contents, size_t count)
{
    char *memory = pointer_to(region->address);
    uint64_t at = 0;
    for (const struct content *content = contents; content < contents + count; content++) {
        uint64_t end = at + form_bytes(&content->form);
        at += round_up(form_span(&content->form), BLOCK_ALIGNMENT);
        memset(memory + end, 0, at - end);
    }
    memset(memory + at, 0, region->size - at);
}

int pack_fill_for_overwriting(struct content *contents, size_t count, uint64_t sandbox)
{
    uint64_t total = size_of_pack(contents, count);
    struct region *region = leftover_take(contents[0].storage->account, sandbox, round_up(total, GRANULE));
    if (!region)
        return pack_fill(contents, count);
    lock_drop();
    clear_gaps(region, contents, count);
    lock_take();
    share_out(block_for_pack(region, total), contents, count);
    return 0;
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
    /* Those that have stepped out rejoin the rest, wherever that is. */
    struct account *holder = first->account;
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        total += round_up(members[i]->block.size, BLOCK_ALIGNMENT);
        if (storage_is_evicted(members[i]))
            holder = storage_holder(members[i]);
    }
    AUTO(block_free) struct block whole = {0};
    TRY(block_allocate_for_pack(holder, first->pinned_for, total, &whole));
    TRY(storages_copy(storage_device(first), &whole, members, count));
    for (size_t i = 0; i < count; i++)
        storage_replace_block(members[i], block_cut(&whole, members[i]->block.size));
    return 0;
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
