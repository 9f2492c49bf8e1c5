/* The server's one lock. It guards the tree, the description of every buffer, and every queue. It is never
 * held across a copy, a wait or a call that allocates on a device.
 *
 * Server functions are called with it held unless they say otherwise. One marked "Waits" lets go of it for a
 * while, so its caller holds references to what it needs, and looks again at what may have changed. */
#pragma once

#include "common/base.h"

#include <sys/types.h>

void lock_take(void);
/* Commits what was changed: see gpu/records/record.h. */
void lock_drop(void);

/* Drops the lock before something slow, so that another thread takes over this one's duties. */
void lock_drop_for_long(void);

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
