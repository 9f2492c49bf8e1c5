/* Guests: one user's ops on another user's storage. A guest may sit behind a long kernel of its own, and the
 * owner must not. So when the owner is held up, a guest that only reads is given a copy of its own, and any
 * other fails once the owner has waited for GUEST_PATIENCE. */
#pragma once

#include "gpu/order/use.h"

#define GUEST_PATIENCE (3 * SECOND)

/* Unlocked. Starts the thread that watches. */
int guests_start(void);

bool use_is_guest(const struct use *use);
/* Whether anything holds up work of the storage's owner. */
bool guests_owner_waits(const struct storage *storage);
/* A storage is watched from the coming of a guest until its queue is freed. Watching may be repeated. */
void guests_watch(struct storage *storage);
void guests_unwatch(struct storage *storage);
bool guests_are_watched(const struct storage *storage);
/* For the storage that a buffer leaves behind at a change of owner: the old owner's ops are guests too. */
void guests_serve_first(struct storage *storage, uid_t owner);
