/* Following a user's path inside the mount, and storing a buffer at one, with that user's rights. */
#pragma once

#include "fs/tree/directory.h"
#include "gpu/records/watch.h"

/* Holds references. `node` is NULL if only the last name is missing. */
struct path {
    struct node *directory, *node;
    char name[NAME_MAX + 1];
};

/* Follows symlinks, the last one too. */
int path_resolve(const struct user *user, struct node *base, const char *text, struct path *path);
/* Likewise, and adds each directory that it looks in to the watch. The path ends at the first missing name.
 */
int path_watch(const struct user *user, struct node *base, const char *text, struct watch *watch,
               struct path *path);
void path_clear(struct path *path);

/* Whether the user may make the missing last name, or write the buffer that has it. */
int path_check_store(const struct path *path, const struct user *user);

/* Who owns, and where lives, what is stored at a path. */
uid_t path_owner(const struct path *path, const struct user *user);
struct device *path_device(const struct path *path);

/* Takes over `content`, as a buffer under the missing name, which has been checked. */
void path_make(struct path *path, const struct user *user, mode_t mode, struct content *content);
/* Waits. Takes over `content`, as a new buffer or as the whole content of the one that is there. */
int path_store(struct path *path, const struct user *user, mode_t mode, struct content *content);
/* Likewise, and stamps it before anyone else can see it: see origin.h. */
int path_import(struct path *path, const struct user *user, mode_t mode, struct content *content,
                uint32_t format, const char *columns);
