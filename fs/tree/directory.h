/* Names in directories. The kernel has checked the rights for whatever comes from FUSE. */
#pragma once

#include "common/names.h"
#include "fs/tree/node.h"

/* A directory that the kernel has open. It is listed once, and an offset is a place in those bytes. */
struct open_directory {
    uint32_t id;
    struct blob records;
    bool kept; /* for the next server */
    struct charge charge;
};

/* Gives no reference. */
struct node *directory_find(const struct node *directory, const char *name);
void directory_list(struct node *directory, struct listing *listing);

/* Whether a new name may be made here. */
int directory_check_new(const struct node *directory, const char *name);
/* Whether a user may have this many more files. */
int directory_check_files(uid_t uid, size_t count);
void directory_new_version(struct node *directory);
/* Adds a name that has passed those checks. */
struct entry *directory_add(struct node *directory, const char *name, struct node *node);
/* Counts a further name of a file against the user that the thread works for. */
void directory_charge_link(struct node *node);
void directory_drop(struct node *directory, const char *name);
/* Empties a directory that was built aside and never had a name, and lets go of it. It may be NULL. */
void directory_discard(struct node *directory);
/* Takes over the text, which may be NULL. Returns what it had before. */
char *directory_set_metadata(struct node *directory, char *metadata);
extern const struct record_kind metadata_records;
/* Gives a directory the name of any that is there, in one step. With NULL, nothing takes that one's place. */
void directory_replace(struct node *parent, const char *name, struct node *made);
/* A path walk may have entered a directory just before it was replaced. For a moment, this gives its
 * successor, and otherwise the directory itself. */
struct node *directory_current(struct node *directory);

/* Makes an empty buffer, directory, symlink or special file, as `mode` says. */
int directory_create(struct node *directory, const char *name, mode_t mode, const struct caller *caller,
                     struct node **made);
int directory_link(struct node *directory, const char *name, struct node *node);
int directory_remove(struct node *directory, const char *name, const struct caller *caller);

/* Waits. `flags` are renameat2()'s, and `user` is needed only where the target directory adopts files. */
int tree_rename(struct node *from, const char *name, struct node *to, const char *new_name, unsigned flags,
                struct user *user);
