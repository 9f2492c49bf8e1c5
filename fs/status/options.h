/* The options of the live mount, under the server's lock: `.options` shows them, and a remount changes them.
 */
#pragma once

#include "fs/server.h"

extern struct mount_options *live_options;
/* Of the record that has what a remount has changed. */
extern uint32_t options_record;

/* As a mount.conf, less the kernel's flags, which may change without the server's hearing of it. */
void options_print(FILE *out);
/* Waits. Leaves any error in `sizes`. */
void options_resize(uid_t caller, struct gpufs_sizes *sizes);
/* The keeper gives every server the options that the mount began with, and this the later changes. */
int code_options(struct coder *coder);
