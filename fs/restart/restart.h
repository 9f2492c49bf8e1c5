/* What passes from one server of a mount to the next, and asking for the next.
 *
 *   kinds.c  every kind of record, in the order that they are read
 *   mount.c  the mount's own record
 *   tree.c   the records of nodes, names, and open files and directories
 *   drain.c  `gpufs restart` */
#pragma once

#include "common/ioctls.h"
#include "fs/status/status.h"

extern const struct record_kind *const record_kinds[];
extern const struct record_kind mount_records, node_records, entry_records, handle_records, listing_records;

/* The id of the mount's record, and the kernel's first request, which that keeps for later servers. */
extern uint32_t mount_record;
extern struct blob init_request;

/* Unlocked, once requests are being served. Tells the kernel of changes that the last server may not have. */
int restart_announce(void);

/* All three wait. The first admits root and the user who mounted, where the server runs, and the others are
 * only for them. The last succeeds in the next server. */
int mount_check_manager(const struct caller *caller, const char *verb);
int mount_resize(const struct caller *caller, const struct gpufs_sizes *sizes);
int mount_restart(const struct caller *caller);
