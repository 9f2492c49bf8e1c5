/* Who pays for a storage. Only the count moves: the bytes stay where they are. */
#include "gpu/memory/claim.h"

#include "gpu/base/list.h"
#include "gpu/memory/storage.h"
#include "gpu/records/lock.h"
#include "gpu/records/watch.h"

static void move_count(struct account *from, struct account *to, uint64_t bytes)
{
    assert(from->used >= bytes);
    from->used -= bytes;
    to->used += bytes;
}

/* This may take the payer past their user_size, and then they get nothing more until they let go. */
void storage_settle_payer(struct storage *storage)
{
    struct claims *claims = &storage->claims;
    lock_assert_held();
    if (claims->payer)
        move_count(claims->payer, claims->paid_for, claims->paid);
    claims->payer = NULL;
    if (!claims->orphaned || claims->by_owner > 0 || !claims->by_others)
        return;
    claims->payer = device_account(storage_place(storage), claims->by_others->uid);
    claims->paid_for = storage_holder(storage);
    claims->paid = storage->block.size + storage->block.spare;
    move_count(claims->paid_for, claims->payer, claims->paid);
}

void storage_set_orphaned(struct storage *storage, bool orphaned)
{
    storage->claims.orphaned = orphaned;
    record_touch(storage->id);
    storage_settle_payer(storage);
}

void claim_begin(struct claim *claim, struct storage *storage, uid_t uid)
{
    *claim = (struct claim){.storage = storage_ref(storage), .uid = uid};
    if (uid == storage->account->uid)
        storage->claims.by_owner++;
    else
        DL_APPEND(storage->claims.by_others, claim);
    storage_settle_payer(storage);
    watches_wake(storage->id);
}

void claim_end(struct claim *claim)
{
    struct storage *storage = claim->storage;
    if (claim->uid == storage->account->uid)
        storage->claims.by_owner--;
    else
        DL_DELETE(storage->claims.by_others, claim);
    storage_settle_payer(storage);
    watches_wake(storage->id);
    storage_unref(storage);
    claim->storage = NULL;
}
