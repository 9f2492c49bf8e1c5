/* Slots: the pinned host memory that transfers pass through. A slot has one holder. While a transfer that
 * nobody waits for is in flight, the slot is also on its storage's list, and anyone may wait for it. */
#pragma once

#include "gpu/memory/lane.h"
#include "gpu/memory/storage.h"

#define SLOT_PAYLOAD MIB
/* A page before the payload holds the header of a request. */
#define SLOT_MARGIN (4 * KIB)
/* What fits after it. A request or a reply takes SLOT_PAYLOAD at most. */
#define SLOT_ROOM (GRANULE - SLOT_MARGIN)
/* Each upload leaves the bus idle for some microseconds, so a long run of them takes wider slots. */
#define WIDE_SLOT_ROOM (2 * GRANULE - SLOT_MARGIN)

struct transfer {
    struct storage *storage; /* NULL when nothing is in flight */
    struct lane *lane;
    uint64_t begin, end;
    bool upload;
};

struct slot {
    unsigned char *payload;
    bool pooled, wide, failed;

    /* See order/request_slot.h. */
    bool for_requests, thin;
    uint32_t index;
    struct destination {
        uint32_t id;
        struct content to; /* with no reference but the use's, and then the transfer's */
        uint64_t offset, size;
        struct blob kept; /* the payload, while it waits for a server that can reach the storage */
    } destination;

    struct transfer transfer;
    uint64_t transfers_begun;
    unsigned waiters;
    struct slot *prev, *next;
};

/* Both wait. When the pinned pool is used up, a slot is ordinary memory, and merely slower. */
int slot_take(struct slot **slot);
void slot_give_back(struct slot *slot);
/* Both unlocked, for a thread that fills one slot while the other's upload is under way. Even a pair that
 * could not be taken whole is given back. */
int slot_pair_take(struct slot *pair[2], bool wide);
void slot_pair_give_back(struct slot *pair[2]);
/* Unlocked. For good. */
void slot_pin(const struct slot *slot);

/* Hands over a lane on which the slot's transfer is queued. Needs a use of those bytes. */
void slot_track(struct slot *slot, struct transfer transfer);

/* Waits for the slot's transfer, if any. A failure sets `failed`, and an upload's `lost_upload`. */
void slot_await(struct slot *slot);
/* Likewise, and until a slot that is not pooled can be freed. */
void slot_settle(struct slot *slot);

/* Waits for the uploads to these bytes of a storage and, before a write, for the downloads too. */
void storage_await_transfers(struct storage *storage, uint64_t begin, uint64_t end, bool write);

/* Keeps the calling thread's error as that of an upload whose write had already returned. */
void storage_lose_upload(struct storage *storage);
/* Fails if there is one. Only a flush may `forget` it: the kernel turns the error of one part of a large
 * write into a short count, which the client would answer by writing on. */
int storage_report_lost_upload(struct storage *storage, bool forget);
