/* The directory that a mount covers: finding it, telling what is on it, and taking that off. */
#pragma once

#include "tools/base/files.h"

enum mount_state { UNMOUNTED, SERVING, STALE };

/* Replaces the path with an absolute one that has no symlinks. It works on a stale mount. */
int mountpoint_resolve(char **path);

/* These take a resolved path. */
enum mount_state mountpoint_state(const char *path);
/* The kernel's list, such as "rw,nosuid", to free; or NULL if no gpufs is on top there. */
char *mountpoint_flags(const char *path);
int mountpoint_unmount(const char *path, bool lazily);

/* Whether another mount shows this one's filesystem, whole or in part, here or in a container in sight. The
 * copy that a sandboxed command inherits does not count: it ends with the command. */
bool mountpoint_is_bound(const struct statx *mount);

/* Makes an ioctl on a directory. */
int mountpoint_ask(const char *path, unsigned long request, void *argument);
/* The process that serves a directory of a mount. */
pid_t mountpoint_server(const char *path);

/* Asks that server to name its keeper and, if that is `wanted`, first to restart. 0 if the keeper has gone.
 */
pid_t mountpoint_keeper(const char *path, bool wanted);

/* Gives the resolved path, to free, of the top of the mount that a directory is in. */
int mountpoint_top(const char *directory, char **top);

/* Gives the text, to free, of a file at the top of the mount that a directory is in. */
int mountpoint_read(const char *directory, const char *name, char **text);

/* Whether this user could mount on what is at the path, if anything is. */
int mountpoint_check(const char *path);

/* Whether this user can open /dev/fuse. */
int fuse_device_check(void);

/* Finds it in PATH, and waits for it. EIO if it ran and failed. */
int run_program(const char *const *words);
