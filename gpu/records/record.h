/* Records: what the next server is told of this one's objects. An object that must outlive the server has an
 * id, and is *touched* whenever it changes. All that was touched is committed, as one step, at the next drop
 * of the lock. That is the one door: no thread sees a change before then, and no reply tells of one. The
 * tests' build checks at each commit that nothing changed untouched.
 *
 * All of it is under the server's lock. */
#pragma once

#include "gpu/records/coder.h"

/* These numbers are part of the format. fs/restart/kinds.c gives the order in which they are read. */
enum record_type {
    MOUNT_RECORD = 1,
    ACCOUNT_RECORD = 2,
    REGION_RECORD = 3,
    PACK_RECORD = 4,
    FAULT_RECORD = 5,
    STORAGE_RECORD = 6,
    STREAM_RECORD = 7,
    LINE_RECORD = 8,
    MARK_RECORD = 9,
    OP_RECORD = 10,
    UPLOAD_RECORD = 11,
    WORKER_RECORD = 12,
    NODE_RECORD = 13,
    ENTRY_RECORD = 14,
    METADATA_RECORD = 15,
    GRAPH_RECORD = 16,
    NAME_RECORD = 17,
    USER_STATE_RECORD = 18,
    HANDLE_RECORD = 19,
    LISTING_RECORD = 20,
    NOTICE_RECORD = 21,
    RECEIPT_RECORD = 22,
    LISTENER_RECORD = 23,
    CLIENT_RECORD = 24,
    HOLD_RECORD = 25,
    IMPORT_RECORD = 26,
    PARTS_RECORD = 27,
    MEMBER_RECORD = 28,
    ALLOCATION_RECORD = 29,
    RECORD_TYPES
};

struct record_kind {
    enum record_type type;
    /* So many zeroed bytes are each one's object before any of the type is read. With 0, `code` is given NULL
     * to read, and calls record_adopt(). */
    size_t size;
    bool ordered; /* they are read in the order in which they were last written */
    /* Lists the fields. After reading them, it also gives the object its id and its place in the server's
     * lists and counts. The old server may still go on, so it changes nothing that is shared with that. */
    int (*code)(struct coder *, void *object);
    /* Waits, and may be NULL. Called for each once the takeover is confirmed, with the kinds in reverse
     * order: takes up what was under way, and lets go of what nothing has claimed. */
    void (*resume)(void *object);
};

/* Ids start at 1, and are used again. Touching or dropping 0 does nothing. */
uint32_t record_new(enum record_type type, void *object);
void record_touch(uint32_t id);
void record_drop(uint32_t *id);
/* Needs no lock, while the object is sure to last. NULL for 0. */
void *record_object(uint32_t id);
uint32_t record_adopt(const struct coder *coder, void *object);

/* For a pointer to anything with an `id`, or NULL. It takes no reference. */
#define CODE_ID(coder, pointer)                                                                              \
    ((coder)->reading ? (void)((pointer) = record_object((uint32_t)coder_get(coder)))                        \
                      : coder_put(coder, (pointer) ? (pointer)->id : 0))
/* Likewise, and what is read takes one. */
#define CODE_REFERENCE(coder, pointer)                                                                       \
    (CODE_ID(coder, pointer), (coder)->reading && (pointer) ? (void)(pointer)->refs++ : (void)0)

/* Each drop of the lock calls this. So does whatever has an effect outside the process while it is held. */
void records_commit(void);
/* Whether there is room for the records of so many more files. */
int records_check_room(size_t files);

/* Makes the objects that the file describes, and writes nothing. `kinds` ends with NULL, and each refers only
 * to itself and those before it. Until records_resume(), nothing is committed. */
int records_load(int fd, const struct record_kind *const *kinds);
int records_own(void);
/* Waits. */
void records_resume(void);

/* How many servers came before this one. Set as the records are read. */
extern uint64_t restart_count;

/* The next of a series of numbers that no other server of this mount has given. */
static inline uint64_t next_in_mount(uint64_t *count)
{
    return (restart_count << 40) + ++*count;
}

/* Called before and after each commit takes effect. It does nothing, but tests/doubles/mortal links one that
 * dies. */
void records_checkpoint(bool committed);
/* For that one: aborts if an object differs from its record. Returns how many there are. */
size_t records_audit(void);
