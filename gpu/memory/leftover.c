/* Keeping leftovers, and giving them up. */
#include "gpu/memory/leftover.h"

#include "gpu/base/list.h"
#include "gpu/records/lock.h"

#define SMALLEST (128 * MIB)
/* Whoever publishes less often than this loses little by waiting for new pages. */
#define KEPT_FOR (60 * SECOND)

struct leftover {
    struct region *region;
    uint64_t sandbox, kept_at;
    struct leftover *prev, *next;
};

static struct leftover *kept; /* oldest first */
static struct chore expiry;

void leftover_promise(struct region *region, uint64_t sandbox)
{
    const struct device *device = region->account->device;
    if (region->leftover || !device->backend->host || device->home || region->size < SMALLEST)
        return;
    region->leftover = NEW(struct leftover);
    *region->leftover = (struct leftover){.region = region, .sandbox = sandbox};
}

void leftover_forget(struct region *region)
{
    if (!region)
        return;
    free(region->leftover);
    region->leftover = NULL;
}

bool leftover_keep(struct region *region)
{
    lock_assert_held();
    if (region->shared)
        leftover_forget(region);
    if (!region->leftover)
        return false;
    region->leftover->kept_at = clock_now();
    DL_APPEND(kept, region->leftover);
    chore_make_due(&expiry);
    return true;
}

static struct region *take(struct leftover *leftover)
{
    struct region *region = leftover->region;
    DL_DELETE(kept, leftover);
    leftover_forget(region);
    return region;
}

/* One goes for each that a user could not use, so that publishes of changing sizes do not pile them up. */
struct region *leftover_take(const struct account *account, uint64_t sandbox, uint64_t size)
{
    lock_assert_held();
    struct leftover *each, *oldest = NULL;
    DL_FOREACH (kept, each) {
        if (each->region->account != account)
            continue;
        if (each->sandbox == sandbox && each->region->size == size)
            return take(each);
        oldest = oldest ?: each;
    }
    if (oldest && size >= SMALLEST)
        region_destroy(take(oldest));
    return NULL;
}

bool leftovers_drop(void)
{
    bool any = kept != NULL;
    while (kept)
        region_destroy(take(kept));
    return any;
}

static bool drop_the_old(uint64_t elapsed)
{
    (void)elapsed;
    while (kept && clock_now() - kept->kept_at > KEPT_FOR)
        region_destroy(take(kept));
    return kept != NULL;
}

int leftovers_start(void)
{
    return chore_start(&expiry, SECOND, drop_the_old);
}
