/* Entries: the one description of a tree, in the server, in a client and between the two. See struct
 * gpufs_entry in protocol.h. */
#pragma once

#include "common/base.h"
#include "common/protocol.h"

/* For a file of entries. */
#define ENTRIES_MAX (256 * MIB)

/* An entry with its texts. */
struct listed {
    struct gpufs_entry entry;
    const char *name, *file, *text;
};

struct entries {
    struct listed *listed; /* by their numbers, from 1. It owns their texts, and each ends in a NUL */
    uint32_t count, room;
    uint32_t cursor; /* the last that entries_next() gave */
    size_t size;     /* as a file */
};

/* Copies the entry and its texts, and returns its number. Its `parent` and `link` must be smaller. */
int entries_add(struct entries *entries, const struct listed *listed);
/* Returns the next entry's number, or 0 at the end. */
int entries_next(struct entries *entries, struct listed *listed);
void entries_clear(struct entries *entries);

/* Returns a new descriptor. */
int entries_save(const struct entries *entries);
/* Returns the size of a file of entries, which must be a memfd. */
int64_t entries_measure(int fd);
/* The caller clears the entries even after a failure. */
int entries_load(struct entries *entries, int fd, size_t size);
/* Does both. */
int entries_receive(struct entries *entries, int fd);
