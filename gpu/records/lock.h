/* The server's one lock. It guards the tree, the description of every buffer, and every queue. It is never
 * held across a copy, a wait or a call that allocates on a device.
 *
 * Server functions are called with it held unless they say otherwise. One marked "Waits" lets go of it for a
 * while, so its caller holds references to what it needs, and looks again at what may have changed. */
#pragma once

#include "common/base.h"

void lock_take(void);
/* Commits what was changed: see gpu/records/record.h. */
void lock_drop(void);

/* Drops the lock before something slow, so that another thread takes over this one's duties. */
void lock_drop_for_long(void);
/* One or the other, by whether work on so many bytes is more than is quick. */
void lock_drop_for(uint64_t bytes, uint64_t quick_bytes);

/* Called at each drop. It does nothing, but tests/doubles/yielding links one that lets other threads in. */
void lock_yield(void);
/* Runs `work`, unlocked, when this thread next drops the lock. */
void lock_defer(void (*work)(void *), void *argument);

/* Waits for lock_wake(), or for no reason. Fails if this thread's wait context says to stop, as with EINTR.
 */
int lock_wait(void);
/* Likewise, for a wait that is short and must not be abandoned. */
void lock_wait_firmly(void);
void lock_wake(void);

/* A chore has a thread of its own, which does a round of it in each period from when it is due. */
struct chore {
    bool due;
    uint64_t period;
    bool (*round)(uint64_t elapsed); /* may wait. Returns whether it is still due */
};

/* Unlocked. */
int chore_start(struct chore *chore, uint64_t period, bool (*round)(uint64_t elapsed));
void chore_make_due(struct chore *chore);

bool lock_is_held(void);
#define lock_assert_held() assert(lock_is_held())

/* For whom a thread works and waits. Both functions are called unlocked, and may be NULL. */
struct wait_context {
    uid_t uid;
    bool blocks_writers; /* the kernel holds the file's lock for this request, and so keeps the owner out */
    void (*will_block)(void);
    int (*check)(void); /* fails to end the wait */
};

/* NULL is for the server's own work, which counts as root's. */
void lock_set_context(const struct wait_context *context);
const struct wait_context *lock_context(void);
/* Unlocked. For long work that is not a wait: fails as lock_wait() would. */
int lock_check_context(void);
