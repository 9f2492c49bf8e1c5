/* Choosing what to evict. */
#include "gpu/residence/survey.h"

#include "gpu/records/lock.h"
#include "gpu/residence/move.h"

enum availability unit_availability(struct storage *storage)
{
    enum availability worst = IDLE;
    for (struct storage *member = unit_first(storage); member; member = unit_next(member)) {
        if (member->attached || member->where.moving || member->stranded_by)
            return HELD;
        if (member->where.active > 0) {
            member->where.wanted = true;
            worst = IN_USE;
        }
    }
    return worst;
}

/* Two that grow must not wait for each other. */
enum availability victim_availability(struct storage *storage)
{
    for (struct storage *member = unit_first(storage); member; member = unit_next(member))
        if (member->attached || member->where.needed || (member->where.growing && thread_is_growing()) ||
            storage_is_own_loan(member))
            return HELD;
    return unit_availability(storage);
}

static bool is_small(const struct block *block)
{
    return block->slab && !block_in_pack(block);
}

/* A small block may find a place in a slab where a smaller one does not, so each of their sizes has a bit. */
void survey_note_refusal(const struct storage *storage)
{
    if (is_small(&storage->block))
        storage->account->refused_sizes |= storage->block.size;
    else
        storage->account->refused_region =
            MIN(storage->account->refused_region ?: UINT64_MAX, unit_bytes(storage));
}

void survey_forget_refusals(const struct device *device)
{
    for (struct account *account = device->accounts; account; account = account->next)
        account->refused_sizes = account->refused_region = 0;
}

/* One that has a host copy needs no more room. */
static bool would_be_refused(const struct storage *storage)
{
    const struct account *owner = storage->account;
    if (storage->where.host_copy.region)
        return false;
    if (is_small(&storage->block))
        return owner->refused_sizes & storage->block.size;
    return owner->refused_region && unit_bytes(storage) >= owner->refused_region;
}

uint64_t shortage_bytes(struct shortage shortage)
{
    return round_up(shortage.of_user ? shortage.of_user : shortage.on_device, GRANULE);
}

/* A pack is as recent as its latest member, which stands for it. */
static bool stands_for_unit(const struct storage *storage, uint64_t survey_number)
{
    if (!block_in_pack(&storage->block))
        return true;
    struct pack *pack = storage->pack;
    if (pack->surveyed == survey_number || storage->where.last_used < pack->last_used)
        return false;
    pack->surveyed = survey_number;
    return true;
}

static void add_lent(struct survey *survey, struct storage *storage)
{
    if (storage_is_own_loan(storage) || storage->where.needed)
        return;
    enum release release = storage_release(storage);
    if (release == NEVER) {
        error_copy(survey->obstacle, sizeof survey->obstacle, error_text());
        return;
    }
    survey->lent_bytes += storage->block.size;
    if (release == WHEN_ASKED)
        survey->ready_bytes += storage->block.size;
    *APPEND(survey->lent, survey->lent_count) = (struct lent){storage, release};
}

static void add_unit(struct survey *survey, struct storage *storage)
{
    enum availability availability = victim_availability(storage);
    if (availability == IDLE) {
        survey->idle_bytes += block_share(&storage->block);
        *APPEND(survey->idle, survey->idle_count) = storage_ref(storage);
    } else if (availability == IN_USE) {
        survey->busy_bytes += block_share(&storage->block);
        *APPEND(survey->busy, survey->busy_count) = storage;
    } else if (storage_is_lent_out(storage)) {
        add_lent(survey, storage);
    }
}

/* A user's share is made good only from their own. */
struct survey survey_make(const struct account *account, struct shortage shortage)
{
    static uint64_t last_number;
    lock_assert_held();
    uint64_t number = ++last_number, wanted = shortage_bytes(shortage);
    struct survey survey = {0};
    for (struct storage *storage = account->device->evictable;
         storage && survey.idle_bytes + survey.ready_bytes < wanted;
         storage = storage->where.next_evictable) {
        if (shortage.of_user && storage->account != account)
            continue;
        if (stands_for_unit(storage, number) && !would_be_refused(storage))
            add_unit(&survey, storage);
    }
    return survey;
}

void survey_clear(struct survey *survey)
{
    for (size_t i = 0; i < survey->idle_count; i++)
        storage_unref(survey->idle[i]);
    free(survey->idle);
    free(survey->busy);
    free(survey->lent);
}
