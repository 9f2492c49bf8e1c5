/* Changing a node's owner, group and mode. */
#include "fs/tree/rights.h"

#include "fs/tree/user_state.h"
#include "gpu/data/change.h"
#include "gpu/order/guests.h"
#include "gpu/records/lock.h"

struct rights {
    uid_t uid;
    gid_t gid;
    mode_t mode;
};

static struct rights rights_after(const struct node *node, const struct attributes *wanted)
{
    struct rights rights = {node->uid, node->gid, node->mode};
    if (wanted->uid)
        rights.uid = *wanted->uid;
    if (wanted->gid)
        rights.gid = *wanted->gid;
    if (wanted->mode)
        rights.mode = (node->mode & S_IFMT) | (*wanted->mode & ALLPERMS);
    return rights;
}

static bool narrows(const struct node *node, struct rights rights)
{
    return rights.gid != node->gid || node->mode & ~rights.mode & (S_IRWXG | S_IRWXO);
}

/* Returns the rights that it replaced. */
static struct rights apply(struct node *node, struct rights rights)
{
    struct rights before = {node->uid, node->gid, node->mode};
    node->uid = rights.uid;
    node->gid = rights.gid;
    node->mode = rights.mode;
    record_touch(node->id);
    if (node->file_charge.quota)
        charge_force(&node->file_charge, node->uid, QUOTA_FILES, 1);
    return before;
}

/* The rights and the content change under one hold of the lock. A command that was planned with the old ones
 * then finds another revision, and starts again. */
static int withdraw(struct node *node, const struct attributes *wanted)
{
    AUTO(change_clear) struct change change = {0};
    TRY(plan_withdrawal(&change, &node->buffer, rights_after(node, wanted).uid));
    TRY(change_check(&change));
    struct rights before = apply(node, rights_after(node, wanted));
    int result = change_apply(&change, NULL);
    /* If the move failed, the content is usually the old one again. */
    if (node->buffer.content.storage == change.from.storage)
        apply(node, before);
    else
        node->must_withdraw = false;
    record_touch(node->id);
    return result;
}

/* An attached process writes outside any order, so other users' queued reads must be over before it goes on.
 */
static int await_queued_work(struct storage *storage)
{
    AUTO(use_end) struct use use = {0};
    return use_begin(&use, storage, UPDATE, 0, ALL_BYTES);
}

static int try_set_rights(struct node *node, const struct attributes *wanted)
{
    struct rights rights = rights_after(node, wanted);
    struct storage *storage = node->kind == &buffer_kind ? node->buffer.content.storage : NULL;
    bool loses = storage && (node->must_withdraw || narrows(node, rights));
    if (rights.uid != node->uid && node->file_charge.quota)
        TRY(quota_check(quota_of(rights.uid), QUOTA_FILES, 1));
    if (storage && (rights.uid != node->uid || (loses && storage->exposed && !storage_is_held(storage))))
        return withdraw(node, wanted);
    apply(node, rights);
    if (loses)
        node->must_withdraw = storage->exposed;
    if (loses && storage->attached && guests_are_watched(storage))
        return await_queued_work(storage);
    return 0;
}

int node_set_rights(struct node *node, const struct attributes *wanted)
{
    lock_assert_held();
    int result;
    while ((result = try_set_rights(node, wanted)) == -ERESTART)
        continue;
    assert(node->kind != &buffer_kind || node->buffer.content.storage->account->uid == node->uid);
    return result;
}

void node_detached(struct node *node)
{
    if (node->must_withdraw && node->links > 0 && node_set_rights(node, &(struct attributes){0}) < 0)
        user_log_error(node, node->uid, "putting a buffer out of other users' reach after a chmod");
}
