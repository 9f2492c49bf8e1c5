/* Storage: a buffer's memory, with the state that orders work on it. Buffers, queued work and attached
 * processes each hold a reference, so it outlives a remove or a resize for as long as it is needed. */
#pragma once

#include "gpu/memory/block.h"
#include "gpu/memory/claim.h"
#include "gpu/memory/pack.h"
#include "gpu/memory/spill.h"

/* As the end of a range of bytes. */
#define ALL_BYTES UINT64_MAX

/* The transfers to and from a storage that go on after their requests have been answered. */
struct traffic {
    struct slot *slots; /* whose transfers are in flight */
    unsigned promised;  /* writes that have returned, and whose upload is not yet queued */
    unsigned flushers;  /* threads that wait for those */
    char *lost_upload;  /* why an upload failed after its write had returned */
};

struct storage {
    uint32_t id;
    int refs;
    struct account *account; /* whose memory it is. It never changes: a new owner gets a new storage */
    uid_t first_served;      /* the buffer's owner, which is another user after such a change */
    struct device *pinned_for;
    struct device *stranded_by; /* see storage_check_reachable() */
    /* It changes only under a use that writes all of it, or in a move while no use is active. */
    struct block block;
    bool managed;
    bool alone;   /* never again in a slab or a pack */
    bool exposed; /* it was lent to another user, who may keep it mapped whatever the mode says later */
    unsigned attached;
    uint64_t generation; /* unique to this storage's present bytes */
    uint64_t version;    /* the generation at which they last changed, as far as the server knows */

    /* Each subsystem's part. */
    struct claims claims;       /* claim.h */
    struct whereabouts where;   /* spill.h */
    struct traffic traffic;     /* slot.h */
    struct borne_fault *faults; /* fault.h */
    struct pack *pack;          /* pack.h, with the next */
    struct storage *prev_member, *next_member;
    struct use_queue *queue; /* order/use.h */
    struct loan *loans;      /* residence/sleeper.h */
};

/* A storage, and the form of its bytes at some moment. Holds a reference. */
struct content {
    struct form form;
    struct storage *storage;
};

/* Waits. Makes zeroed memory for a form on `device`, or in host memory for a pinned form. */
int content_create(struct device *device, uid_t owner, const struct form *form, struct content *content);
struct content content_ref(const struct content *content);
void content_clear(struct content *content);

/* An empty storage, which grows. */
struct storage *storage_new(struct device *device, uid_t owner);
struct storage *storage_ref(struct storage *storage);
void storage_unref(struct storage *storage);

static inline struct device *storage_device(const struct storage *storage)
{
    return storage->account->device;
}

/* Whose memory its bytes are in now: its own account's, or that user's in the device's spill. */
static inline struct account *storage_holder(const struct storage *storage)
{
    return storage->block.region ? storage->block.region->account : storage->account;
}

/* The device whose lanes reach them. */
static inline struct device *storage_place(const struct storage *storage)
{
    return storage_holder(storage)->device;
}

static inline bool storage_is_evicted(const struct storage *storage)
{
    return storage_place(storage)->home != NULL;
}

/* Whether a process has it attached, or will have again when it wakes. */
static inline bool storage_is_held(const struct storage *storage)
{
    return storage->attached || storage->loans;
}

static inline uint64_t storage_address(const struct storage *storage)
{
    return block_address(&storage->block);
}

/* The next member of its pack, or NULL. */
static inline struct storage *pack_next(const struct storage *member)
{
    return member->next_member;
}

/* Generations and directories' versions are one series, which starts at 1. */
uint64_t version_new(void);
/* For a change of its bytes, which is also a new version. */
void storage_new_generation(struct storage *storage);
/* A new generation alone, for when the trace of who has had its memory mapped is lost. */
void storage_doubt_caches(struct storage *storage);
void storage_expose(struct storage *storage);

void code_shape(struct coder *coder, struct shape *shape);
void code_form(struct coder *coder, struct form *form);
/* Its storage may be NULL. */
void code_content(struct coder *coder, struct content *content);
extern const struct record_kind storage_records;

/* These wait, and need a use that writes all of the storage. On failure nothing has changed. */

/* Makes room for `size` bytes, and for further growth up to `most`. */
int storage_grow(struct storage *storage, uint64_t size, uint64_t most);
/* Takes a block for its bytes to pass through: where they are, or else for a managed one in the spill. */
int storage_allocate_beside(struct storage *storage, uint64_t size, struct block *block);
/* Gives back memory past `size`, where that is cheap. */
void storage_trim(struct storage *storage, uint64_t size);
/* The most that storage_trim() would leave. Does not wait, and needs no lock. */
uint64_t storage_size_after_trim(const struct storage *storage, uint64_t size);
/* Moves to a new block of `size` bytes. */
int storage_move(struct storage *storage, uint64_t size);
/* Moves to a region of its own, the rest of which is spare. */
int storage_move_apart(struct storage *storage);
/* Takes over a block that already has its bytes. Does not wait. */
void storage_replace_block(struct storage *storage, struct block block);

/* Waits, under a use that reads all of each storage. Copies them into a block, at the places that block_cut()
 * would give, as far as it holds them. */
int storages_copy(struct device *device, const struct block *to, struct storage *const *from, size_t count);
/* Likewise. Makes a copy of it for a user. */
int storage_clone(struct storage *storage, uid_t owner, struct storage **clone);

/* Whether its block has `size` bytes. One that is attached takes them from its spare ones. */
bool storage_stretch(struct storage *storage, uint64_t size);
/* Whether the calling thread is taking memory for a storage, which is `growing` meanwhile. */
bool thread_is_growing(void);
/* A storage is *stranded* for as long as this server lasts if it could not map the memory, or could not
 * finish the last server's work on it for that reason. Nothing may then use it, so that a later server finds
 * it as it was. */
int storage_check_reachable(const struct storage *storage);
/* For the holder of a use: ESTALE if the memory has been cut to less than `span`. */
int storage_check_holds(const struct storage *storage, uint64_t span);
