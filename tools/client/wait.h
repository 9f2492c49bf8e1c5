/* Waiting for a change, for the command, the page and Python alike. */
#pragma once

#include "common/base.h"
#include "common/waiting.h"

/* Waits as common/waiting.h says, and replaces `version`. The path need not exist. `deadline` is on the clock
 * of clock_now(), or GPUFS_FOR_EVER. Fails with ETIMEDOUT then, and with EINTR for a signal that is handled.
 */
int wait_for_change(const char *path, enum gpufs_wait_kind kind, uint64_t deadline, uint64_t *version);
/* Gives GPUFS_NO_VERSION for what is missing. */
int wait_present_version(const char *path, uint64_t *version);
/* For a number of seconds that is not negative, and may be infinite. */
uint64_t wait_deadline(double seconds);
