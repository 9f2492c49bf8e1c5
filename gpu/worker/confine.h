/* Confining a worker whose caller is in a container or a chroot. */
#pragma once

#include "common/base.h"

/* For good, and for all that the process starts. It must have just one thread, and no_new_privs set. Only one
 * that `compiles` may run programs, and only one that is `on_gpu` may use the driver. */
int confine(bool compiles, bool on_gpu);
/* Whether this kernel lets that be done. */
int confine_check(void);
