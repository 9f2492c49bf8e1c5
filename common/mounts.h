/* The kernel's table of mounts, as one process sees it. Reading it asks no filesystem's server. */
#pragma once

#include "common/base.h"

#define OWN_MOUNTS "/proc/self/mountinfo"

struct mount {
    int id, parent;
    dev_t filesystem;
    char *root, *point; /* with "" for "/", so that paths join by concatenation */
    bool read_only;

    /* For gpufs, the kernel's list, such as "rw,nosuid,user_id=0", and who mounted it. Otherwise NULL. */
    char *flags;
    uid_t uid;
    gid_t gid;
};

struct mounts {
    struct mount *list;
    size_t count;
};

/* Gives the first `most` of a mountinfo file, and none if it cannot be read. */
struct mounts mounts_read(const char *table, size_t most);
void mounts_clear(struct mounts *mounts);

/* NULL unless a gpufs is on top at that resolved path. */
const struct mount *mounts_gpufs_at(const struct mounts *mounts, const char *point);
/* For a user who names no mount: the one at `usual`, or else their only one, or else root's only one. Any
 * other user's server could read or make up their data. */
int mounts_choose(const struct mounts *mounts, const char *usual, uid_t uid, const struct mount **chosen);

/* What follows `folder` in a path at or below it; otherwise NULL. */
const char *path_below(const char *path, const char *folder);
