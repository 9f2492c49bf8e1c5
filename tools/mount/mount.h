/* The subcommands that make, end and examine a mount, and the processes of one. */
#pragma once

#include "gpu/worker/link.h"
#include "tools/base/report.h"
#include "tools/mount/config.h"
#include "tools/mount/mountpoint.h"

int cli_mount(int count, char **words);
int cli_umount(int count, char **words);
int cli_restart(int count, char **words);
int cli_config(int count, char **words);
int cli_devices(int count, char **words);
int cli_ps(int count, char **words);
int cli_doctor(int count, char **words);
/* What mount(8) runs as mount.gpufs or mount.fuse.gpufs. It returns mount(8)'s exit status. */
int mount_helper(int count, char **words);

/* Becomes the keeper, and returns an exit status when the mount is over. `ready` is as for keeper_run(). */
int keep_mount(const struct mount_options *options, int ready);
/* `gpufs serve`, which only a keeper runs, and `gpufs worker`, which only a server does. */
int cli_serve(int count, char **words);
int cli_worker(void);
/* The program that links the server defines these. */
extern const struct worker_program carried_workers[];

/* Moves this process from a terminal's or a session's scope, which systemd kills whole, to one of its own. A
 * service, and a scope from systemd-run, are where their user wants the mount, and are not left. */
int scope_leave(void);

/* Applies `list`, which is what -o takes, to the mount at a resolved path. All of it takes effect, or none.
 * A list `from_mount`(8) states every flag of the kernel's that is to stay on, and leaves out the rest. */
int remount(const char *path, const char *list, bool from_mount);

/* For the mount that a directory is in: prints a warning for each attached process that this user may see. */
int ps_name_attached(const char *directory, FILE *out);
