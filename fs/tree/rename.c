/* Renaming, which between devices also moves the data. */
#include "fs/tree/directory.h"

#include "fs/tree/user_state.h"
#include "gpu/data/change.h"

/* All that is at or below the renamed node, each once and with a reference. */
struct migration {
    struct member {
        struct node *node;
        struct change change;
        UT_hash_handle hh;
    } * members;
};

static void add_member(struct migration *migration, struct node *node)
{
    struct member *member;
    HASH_FIND_PTR(migration->members, &node, member);
    if (member)
        return;
    member = NEW(struct member);
    member->node = node_ref(node);
    HASH_ADD_PTR(migration->members, node, member);
}

/* Takes all of the new memory first, so that a move that does not fit changes nothing. */
static int plan(struct migration *migration, struct node *top, struct device *device)
{
    add_member(migration, top);
    for (struct member *member = migration->members; member; member = member->hh.next) {
        struct node *node = member->node;
        if (node->kind == &buffer_kind && node->buffer.device != device)
            TRY(plan_migration(&member->change, &node->buffer, device));
        for (const struct entry *entry = S_ISDIR(node->mode) ? node->directory.entries : NULL; entry;
             entry = entry->hh.next)
            add_member(migration, entry->node);
    }
    for (struct member *member = migration->members; member; member = member->hh.next)
        if (member->change.op)
            TRY(change_check(&member->change));
    return 0;
}

static int apply(struct migration *migration, struct device *device)
{
    for (struct member *member = migration->members; member; member = member->hh.next) {
        int result = member->change.op ? change_apply(&member->change, NULL) : 0;
        for (struct member *done = migration->members; result < 0 && done != member; done = done->hh.next)
            if (done->change.buffer)
                change_undo(&done->change);
        TRY(result);
    }
    for (struct member *member = migration->members; member; member = member->hh.next) {
        struct node *node = member->node;
        node->device = device;
        record_touch(node->id);
        if (!S_ISDIR(node->mode))
            continue;
        user_states_clear(node);
        if (node->directory.views) {
            node->directory.views->device = device;
            record_touch(node->directory.views->id);
        }
    }
    return 0;
}

static int migrate(struct node *top, struct device *device)
{
    struct migration migration = {0};
    int result = plan(&migration, top, device);
    if (result == 0)
        result = apply(&migration, device);
    struct member *member = migration.members, *next;
    HASH_CLEAR(hh, migration.members);
    for (; member; member = next) {
        next = member->hh.next;
        change_clear(&member->change);
        node_unref(member->node);
        free(member);
    }
    return result == -ERESTART ? fail(EBUSY, "a buffer changed while it was being moved") : result;
}

static int check(const struct node *from, const char *name, const struct node *to, const char *new_name,
                 unsigned flags)
{
    if (!from->device || !to->device || name_is_reserved(name) || name_is_reserved(new_name))
        return fail(EPERM, "that name is part of the mount");
    const struct node *node = directory_find(from, name), *old = directory_find(to, new_name);
    if (!node)
        return fail(from->kind == &directory_kind ? ENOENT : EXDEV, "\"%s\" is not stored there", name);
    /* The kernel has both directories locked, so it could not be told what an import changed in the other.
     * On this error, mv copies instead. */
    if (to != from && (to->kind->adopt || from->kind->adopt))
        return fail(EXDEV, "a file is copied into .as, not moved");
    if (flags & RENAME_EXCHANGE)
        return old && to->device == from->device && !to->kind->adopt ? 0
                                                                     : fail(EINVAL, "cannot exchange those");
    if (flags & ~(unsigned)RENAME_NOREPLACE)
        return fail(EINVAL, "unknown flags for rename");
    if (!old || flags & RENAME_NOREPLACE)
        return directory_check_new(to, new_name);
    if (S_ISDIR(old->mode) != S_ISDIR(node->mode))
        return fail(S_ISDIR(old->mode) ? EISDIR : ENOTDIR, "\"%s\" is in the way", new_name);
    return S_ISDIR(old->mode) && old->directory.entries ? fail(ENOTEMPTY, "\"%s\" is not empty", new_name)
                                                        : 0;
}

/* An extra link keeps each node from counting as removed on its way. */
static void swap_names(struct node *from, const char *name, struct node *to, const char *new_name,
                       bool exchange)
{
    struct node *node = directory_find(from, name), *old = directory_find(to, new_name);
    if (old == node)
        return;
    struct node *moved[] = {node, exchange ? old : NULL};
    for (size_t i = 0; i < COUNT(moved) && moved[i]; i++)
        node_ref(moved[i])->links++;
    directory_drop(from, name);
    if (old)
        directory_drop(to, new_name);
    for (size_t i = 0; i < COUNT(moved) && moved[i]; i++) {
        directory_add(i == 0 ? to : from, i == 0 ? new_name : name, moved[i]);
        moved[i]->links--;
        node_unref(moved[i]);
    }
}

int tree_rename(struct node *from, const char *name, struct node *to, const char *new_name, unsigned flags,
                struct user *user)
{
    TRY(check(from, name, to, new_name, flags));
    struct node *node = node_ref(directory_find(from, name));
    int result = 0;
    if (to->kind->adopt)
        result = to->kind->adopt(to, new_name, node, user);
    else if (to->device != from->device)
        result = migrate(node, to->device);
    if (result == 0 && directory_find(from, name) != node)
        result = fail(ENOENT, "\"%s\" was replaced meanwhile", name);
    if (result == 0 && to->kind->adopt)
        directory_drop(from, name);
    else if (result == 0 && (result = check(from, name, to, new_name, flags)) == 0)
        swap_names(from, name, to, new_name, flags & RENAME_EXCHANGE);
    node_unref(node);
    return result;
}
