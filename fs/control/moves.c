/* `evict` and `prefetch`. */
#include "fs/control/commands.h"

#include "gpu/records/lock.h"
#include "gpu/residence/sleeper.h"

struct collection {
    const struct call *call;
    struct op *op;
    uint64_t walk;
    struct node **directories; /* that are still to be looked in */
    size_t directory_count;
};

/* Evicting spends its owner's share of the spill, and so takes the right to write. Pinned memory has nowhere
 * to go. */
static int collect(struct collection *collection, struct node *node, const char *name)
{
    bool evicts = collection->op->moves_to == ON_HOST;
    if (node->walk == collection->walk || (node->kind != &buffer_kind && node->kind != &directory_kind))
        return 0;
    node->walk = collection->walk;
    int rights = evicts ? W_OK : R_OK;
    if (node->kind == &directory_kind)
        rights = R_OK | X_OK;
    if (!node_allows(node, collection->call->user, rights))
        return fail(EACCES, "no permission to %s \"%s\"", rights == W_OK ? "write" : "read", name);
    if (node->kind == &directory_kind) {
        *APPEND(collection->directories, collection->directory_count) = node;
    } else if (!node->buffer.content.form.pinned) {
        struct storage *storage = node->buffer.content.storage;
        if (evicts && storage->attached && !storage->loans)
            return fail(EBUSY, "a process has \"%s\" attached", name);
        if (evicts)
            storage_forget_refusals(storage);
        op_use_new(collection->op, storage, ORDER_ONLY);
    }
    return 0;
}

static int collect_all(struct collection *collection, struct node *top, const char *name)
{
    if (!top || (top->kind != &buffer_kind && top->kind != &directory_kind))
        return fail(top ? EINVAL : ENOENT, "no buffer or directory \"%s\"", name);
    TRY(collect(collection, top, name));
    for (size_t i = 0; i < collection->directory_count; i++)
        for (const struct entry *entry = collection->directories[i]->directory.entries; entry;
             entry = entry->hh.next) {
            TRY(quota_check(collection->call->stream->account->quota, QUOTA_MEMORY,
                            2 * collection->op->use_count * sizeof(struct use)));
            TRY(collect(collection, entry->node, entry->name));
        }
    return 0;
}

static bool has_work_before_it(const struct op *op, const struct stream *stream)
{
    for (size_t i = 0; i < op->use_count; i++)
        for (const struct use *use = storage_uses(op->uses[i].storage); use; use = use->next)
            if (use->op)
                return true;
    return stream->ops != NULL;
}

static int wake_programs(const struct op *op)
{
    uint64_t start = clock_now();
    residence_rouse(op->uses, op->use_count);
    for (size_t i = 0; i < op->use_count; i++)
        while (storage_may_wake(op->uses[i].storage, start))
            TRY(lock_wait());
    return 0;
}

/* With nothing to wait for, it is done at once, so that a failure is the command's and not the stream's. */
static int move_named(struct call *call, enum residence residence)
{
    AUTO(path_clear) struct path path = {0};
    TRY(path_resolve(call->user, call->directory, call->words[0], &path));
    struct collection collection = {call, edit_nothing(), node_new_walk(), NULL, 0};
    struct op *op = collection.op;
    op->moves_to = residence;
    int result = collect_all(&collection, path.node, call->words[0]);
    free(collection.directories);
    if (result == 0 && has_work_before_it(op, call->stream))
        return call_commit(call, op);
    if (result == 0)
        result = residence_await(op->uses, op->use_count, residence);
    if (result == 0 && residence == ON_DEVICE)
        result = wake_programs(op);
    op_discard(op);
    return result;
}

int command_evict(struct call *call)
{
    return move_named(call, ON_HOST);
}

int command_prefetch(struct call *call)
{
    return move_named(call, ON_DEVICE);
}
