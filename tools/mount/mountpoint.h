/* The directory that a mount covers: finding it, telling what is on it, and taking that off. */
#pragma once

#include "common/base.h"

#include <dirent.h>
#include <sys/stat.h>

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

/* Opens, for reading, a file at the top of the mount that a directory is in. */
int mountpoint_open(const char *directory, const char *name, FILE **file);

/* Whether this user can open /dev/fuse. */
int fuse_device_check(void);

/* Finds it in PATH, and waits for it. EIO if it ran and failed. */
int run_program(const char *const *words);

/* Takes them off the end of any path but "/". */
void strip_slashes(char *path);
/* Returns DIRECTORY/NAME, to free, with one slash between them. */
char *join_path(const char *directory, const char *name);
/* It follows symlinks. */
bool is_directory(const char *path);
/* A filter for scandir(), which leaves out "." and "..". */
int is_not_dots(const struct dirent *entry);
