/* A choice: the buffers that one attach is to hold, which all lie in one region, and the entries that
 * describe them to the client. */
#pragma once

#include "common/entries.h"
#include "fs/socket/attach.h"

struct choice {
    struct user *user;
    unsigned wants;
    struct device *device;
    struct chosen {
        struct node *node; /* a reference, or NULL for memory that has no name */
        uint64_t version;
        size_t entry_at;
    } * chosen;
    struct content *contents; /* references */
    struct use *uses;         /* of the contents, once they have begun */
    size_t count;
    struct entries entries;
};

/* Adds a buffer and its entry, whose form and offset are filled in later. */
int choice_add(struct choice *choice, struct node *node, const struct content *content,
               struct listed *listed);
/* Waits for the work on what was added. Returns 1 if a buffer changed meanwhile. */
int choice_begin(struct choice *choice, enum access access);
/* The access that orders an attach with those wants. */
enum access choice_access(const struct choice *choice);
/* Empties it, for the end or for another try. */
void choice_clear(struct choice *choice);

/* Both wait, and leave the uses begun. */
int choose_buffer(struct choice *choice, struct node *node);
int choose_listing(struct choice *choice, struct node *directory, struct gpufs_origin origin);
/* Waits. Puts private copies in the place of what was chosen. */
int choice_copy(struct choice *choice);
