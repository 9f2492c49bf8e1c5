/* An import: bytes on their way to becoming a buffer, or a directory of them. They fill memory that nothing
 * else can reach, which is installed only when they are whole and good. Failures go to the user's log. All of
 * these need the server's lock, and wait, unless they say otherwise.
 *
 *   formats.c        the table of formats
 *   import.c         the order of the bytes, and when a close commits
 *   receive.c        what becomes of bytes that go straight to the device
 *   unpack.c         what becomes of a file that a worker decodes
 *   import_record.c  what the next server needs in order to go on with it */
#pragma once

#include "fs/transfer/formats.h"

#define SIZE_UNKNOWN UINT64_MAX

/* A file that is decoded stays IN_HEADER. A file of plain bytes has none. Records hold these numbers. */
enum import_stage { IN_HEADER = 0, IN_BODY = 1, INSTALLED = 2 };

/* A file that a worker decodes. Most such files do not show where they end, so one is judged afresh at each
 * close that follows a write, and kept until the last. Any other import that outlives the server has its
 * header here. */
struct spool {
    int fd;                   /* a memfd, whose first `received` bytes are the file; else -1 */
    bool borrowed;            /* it is the client's own file instead */
    struct timespec modified; /* of that, when its size was taken */
    uint64_t serial;          /* of the latest attempt to decode it */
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
    const struct format *format;
    char *name;
    uint64_t size; /* of the file, which `put` knows and a writer does not tell */
    struct install install;

    struct import_state state;
    uint32_t id; /* 0 unless it outlives the server */
    struct kept_import kept;

    struct blob header;
    size_t header_room;
    struct manifest manifest; /* what the header describes, with the memory that has been filled so far */
    struct charge charge;     /* for both */
    struct spool spool;
};

/* `name` has the format's extension, if that has one. */
int import_begin(struct node *directory, const char *name, enum import_kind kind, struct user *user,
                 uint64_t size, struct import **import);
/* Takes the place of a header for a format that is `laid_out`: a client's file of entries. Its body is then
 * its buffers end to end. */
int import_lay_out(struct import *import, int entries);
/* Takes the file, in order unless it is decoded. What it skips is zeros. */
int import_write(struct import *import, uint64_t offset, const char *bytes, size_t size);
/* Takes all of a file that is decoded, with no copy, and finishes. The decoder maps it, and so must be of the
 * user whose file it is. */
int import_borrowed(struct import *import, int fd, struct timespec modified);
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
uint64_t import_cut(const struct import *import, uint64_t offset);
void import_sum(const struct import *import, uint64_t offset, const unsigned char *bytes, size_t size);

/* The rest is for the files above. */

/* Does not wait. Sets what follows from the kind and the import's `name`. */
void import_set_format(struct import *import, enum import_kind kind);
/* Logs a failure, which is for good. Returns `result`. */
int import_fail(struct import *import, int result);
/* None of these wait. The first two come just before an install, and before a change to the parts' bytes. */
void import_checkpoint_installed(struct import *import);
void import_checkpoint_unrepeatable(struct import *import);
void import_forget(struct import *import);
/* Takes the header from the spool of an import that has been read from its record. */
int receive_again(struct import *import);

/* Prepares for plain bytes, which take the form that they go over unless that is plain. */
int receive_plain_bytes(struct import *import, const struct form *old);
/* Gives storages to the buffers that have been parsed or listed, unless they cannot fit. */
int receive_prepare(struct import *import);
/* Takes the bytes that come next. */
int receive_next(struct import *import, const char *bytes, size_t size);
/* Takes bytes of the body, and leaves the import's state alone. */
int receive_store(const struct import *import, uint64_t offset, const char *bytes, size_t size,
                  struct slot *slot);
bool received_whole(const struct import *import);
/* Turns a whole file into parts that are ready to be buffers. */
int receive_finish(struct import *import);
/* Turns a part that was stored as it came into little-endian, row-major elements. */
int part_normalise(struct part *part, struct device *device, uid_t owner);

int spool_open(struct import *import);
int spool_write(struct import *import, uint64_t offset, const char *bytes, size_t size);
/* Gives what was written, for the caller to clear. */
int spool_read(struct import *import, uint64_t offset, size_t size, struct blob *bytes);
/* Whether this close need not be judged, since little has come since the last and another is sure to follow.
 */
bool spool_can_wait(const struct import *import);
/* Fills the import's manifest. ENODATA if the file is short. */
int spool_decode(struct import *import);
void spool_close(struct import *import);
