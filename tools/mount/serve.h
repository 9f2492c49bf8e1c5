/* The processes of a mount. */
#pragma once

#include "fs/server.h"

/* Becomes the keeper, and returns an exit status when the mount is over. `ready` is as for keeper_run(). */
int keep_mount(const struct mount_options *options, int ready);
/* `gpufs serve`, which only a keeper runs. Returns an exit status. */
int cli_serve(int count, char **words);

/* Asks the server of a directory to name its keeper and, if that is `wanted`, first to restart. Gives 0 if
 * the keeper has gone. */
pid_t mount_keeper(const char *path, bool wanted);
