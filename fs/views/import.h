/* An import: a file on its way to becoming a buffer, or a directory of them. It builds aside, and replaces
 * the old one only when the file is whole and good. Failures go to the user's log. All of these wait. */
#pragma once

#include "fs/tree/path.h"
#include "fs/views/views.h"

#define SIZE_UNKNOWN UINT64_MAX

struct import {
    enum import_kind kind;
    struct node *directory;
    char *name, stem[NAME_MAX + 1];
    struct user *user;
    uid_t owner;
    mode_t mode; /* of a new buffer, before the umask */
    struct device *device;
    uint64_t size; /* of the file, if that was known at the start */

    struct blob head; /* the header until it is parsed; all of a PNG */
    size_t head_room;
    bool parsed;
    struct container container;
    uint64_t received;
    uint64_t process;     /* that wrote last */
    uint64_t extended_to; /* by a truncation since then, as at the end of a sparse file */

    int error; /* every later call repeats it */
    bool committed;
    uint64_t reported_at; /* what had been received when it was last called short */
};

/* `name` has the format's extension, except for IMPORT_BYTES. */
int import_begin(struct node *directory, const char *name, enum import_kind kind, struct user *user,
                 uint64_t size, struct import **import);
/* Takes the file in order. What it skips is zeros, except in a PNG. */
int import_write(struct import *import, uint64_t offset, const char *bytes, size_t size);
/* Once `parsed`, takes the rest in any order and from any thread. Each byte comes once. The slot may be
 * left in flight, and must land before the import is finished. */
int import_place(struct import *import, uint64_t offset, struct slot *slot, size_t size);

/* Commits a file that is whole. One that is not may still be continued, but fails if `closing`. */
int import_flush(struct import *import, bool closing);
/* Commits, or fails: no more is coming. */
int import_finish(struct import *import);
void import_free(struct import *import);

/* Imports a file that is already in the mount. */
int import_buffer(struct node *directory, const char *name, enum import_kind kind, struct user *user,
                  const struct content *file);

/* For import.c: whether the result may go where it is to go, and putting it there. */
int install_check(struct import *import);
int install(struct import *import);

/* Turns a part that was stored as it came into little-endian, row-major elements. */
int part_normalise(struct part *part, struct device *device, uid_t owner);
