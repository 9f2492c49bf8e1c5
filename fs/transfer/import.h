/* An import: a file on its way to becoming a buffer, or a directory of them. It builds aside, and replaces
 * the old one only when the file is whole and good. Failures go to the user's log. All of these wait.
 *
 *   import.c    the order of the bytes, and when a close commits
 *   receive.c   what becomes of bytes that go straight to the device
 *   unpack.c    what becomes of a file that a worker decodes
 *   lay_out.c   a tree that is described by entries, and not by a header
 *   restore.c   what a restore adds to that
 *   import_record.c  what the next server needs in order to go on with it
 *   install.c   where the result may go, and putting it there */
#pragma once

#include "common/entries.h"
#include "fs/tree/path.h"
#include "fs/views/views.h"

#define SIZE_UNKNOWN UINT64_MAX

/* A file that is decoded stays IN_HEADER. A file of plain bytes has none. */
enum import_stage { IN_HEADER, IN_BODY, INSTALLED };

/* A file that a worker decodes. Most such files do not show where they end, so one is judged afresh at each
 * close that follows a write, and kept until the last. Any other import that outlives the server has its
 * header here. */
struct packed {
    int fd; /* a memfd, whose first `received` bytes are the file; else -1 */
    struct charge descriptor, memory;
};

/* All that changes from one request to the next, besides the bytes. */
struct import_state {
    mode_t mode; /* of a new buffer, before the umask */
    enum import_stage stage;
    int error; /* every later call repeats it */
    uint64_t received, header_size;

    /* For a file that is decoded. */
    bool judged; /* and not written since */
    int verdict;
    uint64_t judged_size;

    /* For one that comes through a descriptor. */
    pid_t opener;
    uint64_t process;     /* that wrote last */
    uint64_t extended_to; /* by a truncation since then, as at the end of a sparse file */
    uint64_t short_at;    /* what had been received when it was last logged as short */
};

/* What the records say, as of the last checkpoint. */
struct kept_import {
    struct import_state state;
    bool unrepeatable;
    uint32_t parts_id;
    struct storage **storages; /* the parts', with references */
    size_t storage_count;
};

struct import {
    /* Fixed at the start. */
    enum import_kind kind;
    struct node *directory;
    char *name, stem[NAME_MAX + 1];
    struct user *user;
    uid_t owner; /* of the result: a buffer that is replaced keeps its owner and its device */
    struct device *device;
    bool managed;
    uint64_t size; /* of the file, which `put` knows and a writer does not tell */

    struct import_state state;
    uint32_t id; /* 0 unless it outlives the server */
    struct kept_import kept;

    struct blob header;
    size_t header_room;
    struct container container; /* what the header describes, with the memory that has been filled so far */
    struct charge charge;       /* for both */
    struct packed packed;

    struct node *tree;          /* the directory that it has built aside, if any */
    struct gpufs_origin origin; /* of a tree */
    bool saved; /* set for an IMPORT_RESTORE whose entries are a saved tree's, before they are laid out */
};

static inline bool import_is_tree(const struct import *import)
{
    return import->kind == IMPORT_TREE || import->kind == IMPORT_RESTORE;
}

static inline bool import_is_decoded(const struct import *import)
{
    return import->kind >= IMPORT_PNG;
}

/* `name` has the format's extension, except for IMPORT_BYTES and a tree. */
int import_begin(struct node *directory, const char *name, enum import_kind kind, struct user *user,
                 uint64_t size, struct import **import);
/* Takes the place of a header for a tree, whose body is then its buffers end to end. */
int import_lay_out(struct import *import, struct entries *entries);
/* Takes the file, in order unless it is decoded. What it skips is zeros. */
int import_write(struct import *import, uint64_t offset, const char *bytes, size_t size);
/* Does not wait. Only a file that is decoded gets shorter. */
void import_truncate(struct import *import, uint64_t size);
/* Takes the body in any order and from any thread. Each byte comes once. The slot that they lie in may be
 * left with an upload in flight, which must be awaited before the import is finished. */
int import_place(struct import *import, uint64_t offset, const char *bytes, size_t size, struct slot *slot);
/* Commits a file that is whole. One that is not may still be continued, but fails if `closing`. */
int import_flush(struct import *import, bool closing);
/* Commits, or fails: no more is coming. */
int import_finish(struct import *import);
void import_free(struct import *import);

/* None of these wait. The first makes an import outlive the server, and the second ends each request on it.
 */
int import_keep(struct import *import);
void import_checkpoint(struct import *import);
/* Whether a restart now would fail one. */
bool imports_are_past_repeating(void);
extern const struct record_kind import_records, parts_records;

/* Imports a file that is already in the mount. */
int import_buffer(struct node *directory, const char *name, enum import_kind kind, struct user *user,
                  const struct content *file);

/* Both unlocked, for a saved tree. Each stretch of its body is summed before it is placed, and runs from one
 * cut to another. The first gives the last cut that is not after `offset`. */
uint64_t restore_cut(const struct import *import, uint64_t offset);
void restore_sum(const struct import *import, uint64_t offset, const unsigned char *bytes, size_t size);

/* The rest is for the files above. */

/* Logs a failure, which is for good. Returns `result`. */
int import_fail(struct import *import, int result);
/* None of these wait. The first two come just before an install, and before a change to the parts' bytes. */
void import_checkpoint_installed(struct import *import);
void import_checkpoint_unrepeatable(struct import *import);
void import_forget(struct import *import);
/* Takes the header from the memfd of an import that has been read from its record. */
int receive_again(struct import *import);

/* Prepares for plain bytes, which take the form of the shaped buffer that they go over, if any. */
int receive_plain_bytes(struct import *import, const struct node *old);
int receive_tree(struct import *import, struct entries *entries);
/* Takes the bytes that come next. */
int receive_next(struct import *import, const char *bytes, size_t size);
int receive_body(struct import *import, uint64_t offset, const char *bytes, size_t size, struct slot *slot);
bool received_whole(const struct import *import);
/* Turns a whole file into parts that are ready to be buffers. */
int receive_finish(struct import *import);
/* Turns a part that was stored as it came into little-endian, row-major elements. */
int part_normalise(struct part *part, struct device *device, uid_t owner);

int packed_open(struct import *import);
int packed_write(struct import *import, uint64_t offset, const char *bytes, size_t size);
/* Gives what was written, for the caller to clear. */
int packed_read(struct import *import, uint64_t offset, size_t size, struct blob *bytes);
/* Whether this close need not be judged, since little has come since the last and another is sure to follow.
 */
bool packed_can_wait(const struct import *import);
/* Fills the import's container. ENODATA if the file is short. */
int packed_decode(struct import *import);
void packed_close(struct import *import);

/* Finds the owner and the device, and whether the result may go there. Gives a reference to any buffer that
 * it would replace. */
int install_check(struct import *import, struct node **old);
/* Starts the import's `tree`, and names a node in it after a part. Neither waits. */
struct node *install_new_directory(struct import *import);
struct entry *install_name(struct node *directory, struct part *part, struct node *node);
/* Checks again, since the tree may have changed meanwhile. */
int install(struct import *import);

/* While a tree is laid out, there is one for each entry, after one for the top of a load. */
struct planned {
    struct node *node; /* a reference; NULL for metadata */
    unsigned depth;
    struct container names; /* of what is in a load's directory. A part's `offset` is its entry's number. */
    uint32_t home;          /* in a saved tree: the loaded model that it is in, or else the directory */
    bool has_part;
};

/* Adds a buffer with no memory yet as the import's next part, which `part` describes but for its content and
 * size. */
struct node *lay_out_buffer(struct import *import, struct node *parent, mode_t mode, uid_t uid,
                            const struct form *form, struct part part);
int lay_out_metadata(struct node *directory, const char *json, size_t size);
/* These take the place of a load's steps. The first two are for a saved tree alone. */
int restore_entry(struct import *import, const struct listed *listed, struct planned *plan, int number);
int restore_take_memory(struct import *import, const struct planned *plan);
int restore_check_place(const struct import *import);
int restore_install(struct import *import);
