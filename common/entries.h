/* A file of entries, in which a tree travels between processes. See struct gpufs_entry in protocol.h. */
#pragma once

#include "common/base.h"
#include "common/protocol.h"

#define ENTRIES_MAX (256 * MIB)

/* An entry with its texts, which it does not own, and which end in no NUL. */
struct listed {
    struct gpufs_entry entry;
    const char *original, *name, *text;
};

/* It starts as zeros, and is cleared even after a failure. */
struct entries {
    char *bytes;
    size_t size, room, cursor;
};

int entries_add(struct entries *entries, const struct listed *listed);
/* Returns 1, or 0 at the end. */
int entries_next(struct entries *entries, struct listed *listed);
void entries_clear(struct entries *entries);

/* Returns a new descriptor. */
int entries_save(const struct entries *entries);
/* Returns the size of a file of entries, which must be a memfd. */
int entries_measure(int fd);
/* Takes what that returned, even a failure. */
int entries_load(struct entries *entries, int fd, int size);
