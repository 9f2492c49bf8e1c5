/* Residence: which storages are on their device, and which are evicted to make room.
 *
 * A move changes no byte, so it takes no place in the queue of uses. It needs only that no use is *active*:
 * begun by a thread, or held by an op that runs. So work that is merely queued keeps nothing on the device.
 * One thread moves at a time, brings back all that its work needs before any of it is active, and never waits
 * for a use while it does. So no two can each hold what the other needs. */
#pragma once

#include "gpu/order/use.h"

enum residence { ANYWHERE, ON_DEVICE, ON_HOST };

/* What functions here return while an active use, a move or a sleeper that has been asked is in the way. */
#define EBUSY_FOR_NOW EINPROGRESS

/* Unlocked. */
int residence_start(void);

/* Waits. Evicts, puts programs to sleep, or drops host copies. See device_reclaim. */
int residence_make_room(const struct account *account, struct shortage shortage);
/* Waits. Evicts up to so many bytes, for what a worker allocates itself. 0 if it is worth its trying again.
 */
int residence_make_room_for_worker(const struct account *account, uint64_t bytes);

/* Whether residence_try() would have nothing to do or to wait for. */
bool residence_is_ready(const struct use *uses, size_t count, enum residence residence);
/* Waits, but not for uses. Gets the uses' storages there, where they stay until the lock is dropped. One that
 * is too large for its device, or is attached on the host, counts as being on it. */
int residence_try(struct use *uses, size_t count, enum residence residence);
/* Waits. Likewise, and for uses too. */
int residence_await(struct use *uses, size_t count, enum residence residence);
/* Whether there will be room for them on the device once the work that runs now is over. */
bool residence_will_fit(struct use *uses, size_t count);

/* What evicting could give, of anyone's or of the account's own, as far as the spill has room for it. */
uint64_t residence_could_free(const struct account *account, bool own_only);
/* Asks the sleepers that the storages are lent to to wake. */
void residence_rouse(const struct use *uses, size_t count);

/* Follows residence_try(), and lasts until use_end(). */
void residence_activate(struct use *uses, size_t count);
void residence_deactivate(struct use *use);
/* Goes up whenever something that was in the way has gone. */
uint64_t residence_chances(void);
void residence_announce_chance(void);
