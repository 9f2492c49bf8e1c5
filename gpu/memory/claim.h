/* Claims: references to a storage that say which user keeps it alive. Queued work, attached processes and
 * open files hold them. An *orphan* is a storage that no name leads to any more. While only other users claim
 * one, it counts against the first of them, and not against its owner. */
#pragma once

#include "gpu/device/device.h"

struct storage;

struct claim {
    struct storage *storage;
    uid_t uid;
    struct claim *prev, *next;
};

/* A storage's part. */
struct claims {
    bool orphaned;
    unsigned by_owner;
    struct claim *by_others;
    /* While another user pays, `paid` bytes are counted in their account, and not in `paid_for`. */
    struct account *payer, *paid_for;
    uint64_t paid;
};

/* The claim must stay at its address until it ends. */
void claim_begin(struct claim *claim, struct storage *storage, uid_t uid);
void claim_end(struct claim *claim);

void storage_set_orphaned(struct storage *storage, bool orphaned);
/* For storage_recount(). */
void storage_settle_payer(struct storage *storage);
