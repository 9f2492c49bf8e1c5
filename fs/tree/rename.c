/* Renaming, which between devices also moves the data. */
#include "fs/tree/directory.h"

#include "fs/tree/program_files.h"
#include "fs/tree/user_state.h"
#include "gpu/data/change.h"

/* One of the nodes at or below the renamed one, with a reference. */
struct member {
    struct node *node;
    struct change change;
    UT_hash_handle hh;
};

static void add_member(struct member **members, struct node *node)
{
    struct member *member;
    HASH_FIND_PTR(*members, &node, member);
    if (member)
        return;
    member = NEW(struct member);
    member->node = node_ref(node);
    HASH_ADD_PTR(*members, node, member);
}

static void clear_members(struct member **members)
{
    struct member *member = *members, *next;
    HASH_CLEAR(hh, *members);
    for (; member; member = next) {
        next = member->hh.next;
        change_clear(&member->change);
        node_unref(member->node);
        free(member);
    }
}

static void set_device(struct node *node, struct device *device)
{
    node->device = device;
    record_touch(node->id);
    if (!S_ISDIR(node->mode))
        return;
    user_states_clear(node);
    if (node->directory.views)
        set_device(node->directory.views, device);
}

/* Takes all of the new memory first, so that a move that does not fit changes nothing. */
static int migrate(struct node *top, struct device *device)
{
    AUTO(clear_members) struct member *members = NULL;
    add_member(&members, top);
    for (struct member *member = members; member; member = member->hh.next) {
        struct node *node = member->node;
        TRY(program_check_removal(node->parent, node));
        if (node->kind == &buffer_kind && node->buffer.device != device)
            TRY(plan_migration(&member->change, &node->buffer, device));
        for (const struct entry *entry = node_entries(node); entry; entry = entry->hh.next)
            add_member(&members, entry->node);
    }
    for (struct member *member = members; member; member = member->hh.next)
        if (member->change.op)
            TRY(change_check(&member->change));
    for (struct member *member = members; member; member = member->hh.next) {
        int result = member->change.op ? change_apply(&member->change, NULL) : 0;
        for (struct member *done = members; result < 0 && done != member; done = done->hh.next)
            if (done->change.buffer)
                change_undo(&done->change);
        TRY(result);
    }
    for (struct member *member = members; member; member = member->hh.next)
        set_device(member->node, device);
    return 0;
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
    if (to != from && node->kind == &buffer_kind)
        TRY(program_check_removal(from, node));
    if (old)
        TRY(program_check_removal(to, old));
    if (flags & RENAME_EXCHANGE) {
        bool possible = old && to->device == from->device && !to->kind->adopt;
        return possible ? 0 : fail(EINVAL, "cannot exchange those");
    }
    if (flags & ~(unsigned)RENAME_NOREPLACE)
        return fail(EINVAL, "unknown flags for rename");
    if (!old || flags & RENAME_NOREPLACE)
        return directory_check_new(to, new_name);
    if (S_ISDIR(old->mode) != S_ISDIR(node->mode))
        return fail(S_ISDIR(old->mode) ? EISDIR : ENOTDIR, "\"%s\" is in the way", new_name);
    return node_entries(old) ? fail(ENOTEMPTY, "\"%s\" is not empty", new_name) : 0;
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
    AUTO_NODE struct node *node = node_ref(directory_find(from, name));
    int result = 0;
    if (to->kind->adopt)
        result = to->kind->adopt(to, new_name, node, user);
    else if (to->device != from->device)
        result = migrate(node, to->device);
    if (result == -ERESTART)
        return fail(EBUSY, "a buffer changed while it was being moved");
    TRY(result);
    if (directory_find(from, name) != node)
        return fail(ENOENT, "\"%s\" was replaced meanwhile", name);
    if (to->kind->adopt) {
        directory_drop(from, name);
        return 0;
    }
    TRY(check(from, name, to, new_name, flags));
    swap_names(from, name, to, new_name, flags & RENAME_EXCHANGE);
    return 0;
}
