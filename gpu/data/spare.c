/* Keeping jobs' working memory for the next job. */
#include "gpu/data/spare.h"

#include "gpu/base/list.h"
#include "gpu/records/lock.h"

/* A graph may take many, and each job looks through them all. */
#define SPARES_MAX 256

struct spare {
    struct storage *storage;
    uint64_t sandbox;
    uint32_t stream; /* the id of the latest to take it */
    bool shared;     /* with that stream's other jobs */
    bool stale;      /* no job had it at the last round */
    struct spare *prev, *next;
};

static struct spare *spares; /* oldest first */
static size_t spare_count;
static struct chore expiry;

static bool is_idle(const struct spare *spare)
{
    return spare->storage->refs == 1;
}

static void drop(struct spare *spare)
{
    DL_DELETE(spares, spare);
    spare_count--;
    storage_unref(spare->storage);
    free(spare);
}

static bool suits(const struct spare *spare, const struct stream *stream, uint64_t size, bool shared)
{
    const struct storage *storage = spare->storage;
    return storage->account == stream->account && spare->sandbox == stream->user->sandbox &&
           !storage->faults && (is_idle(spare) || (shared && spare->shared && spare->stream == stream->id)) &&
           storage->block.size >= size && storage->block.size <= 2 * size + BLOCK_ALIGNMENT;
}

struct storage *spare_find(const struct stream *stream, uint64_t size, bool shared,
                           struct storage *const *taken, size_t count)
{
    lock_assert_held();
    for (struct spare *spare = spares; spare; spare = spare->next) {
        bool wanted = suits(spare, stream, size, shared);
        for (size_t i = 0; wanted && i < count; i++)
            wanted = taken[i] != spare->storage;
        if (wanted) {
            spare->stream = stream->id;
            spare->shared = shared;
            spare->stale = false;
            return spare->storage;
        }
    }
    return NULL;
}

void spare_keep(const struct stream *stream, struct storage *storage, bool shared)
{
    lock_assert_held();
    if (spare_count == SPARES_MAX)
        drop(spares);
    struct spare *spare = NEW(struct spare);
    *spare = (struct spare){.storage = storage_ref(storage),
                            .sandbox = stream->user->sandbox,
                            .stream = stream->id,
                            .shared = shared};
    DL_APPEND(spares, spare);
    spare_count++;
    chore_make_due(&expiry);
}

void spares_drop(void)
{
    lock_assert_held();
    struct spare *spare, *next;
    DL_FOREACH_SAFE (spares, spare, next)
        if (is_idle(spare))
            drop(spare);
}

static bool drop_the_stale(uint64_t elapsed)
{
    (void)elapsed;
    struct spare *spare, *next;
    DL_FOREACH_SAFE (spares, spare, next)
        if (spare->stale)
            drop(spare);
        else
            spare->stale = is_idle(spare);
    return spares != NULL;
}

int spares_start(void)
{
    return chore_start(&expiry, SECOND, drop_the_stale);
}
