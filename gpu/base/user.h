/* The identity that a command runs with. Shared by reference, under the server's lock. */
#pragma once

#include "common/base.h"

/* A part of the mount, as a mount in the caller's sandbox shows it or hides it. */
struct subtree {
    enum subtree_kind { HIDDEN = 0, READ_ONLY = 1, WRITABLE = 2 } kind;
    uint64_t number;        /* of the node at its top */
    char *inside, *outside; /* that node's path in the mount, and for the caller */
};

struct user {
    int refs;
    uid_t uid;
    gid_t gid;
    mode_t umask;
    gid_t *groups;
    size_t group_count;

    /* See fs/tree/sandbox.h. It is 0 for a caller beside the server, and otherwise a digest of the subtrees:
     * two containers that have the same ones have nothing to hide from each other, and share their workers.
     */
    uint64_t sandbox;
    bool has_part; /* of the mount, and not all */
    bool unplaced; /* its record is from a release that knew no sandboxes, and counts as the host's */
    struct subtree *subtrees;
    size_t subtree_count;
};

static inline void user_drop_subtrees(struct user *user)
{
    for (; user->subtree_count > 0; user->subtree_count--) {
        free(user->subtrees[user->subtree_count - 1].inside);
        free(user->subtrees[user->subtree_count - 1].outside);
    }
}

static inline struct user *user_ref(struct user *user)
{
    user->refs++;
    return user;
}

static inline void user_unref(struct user *user)
{
    if (user && --user->refs == 0) {
        user_drop_subtrees(user);
        free(user->subtrees);
        free(user->groups);
        free(user);
    }
}
