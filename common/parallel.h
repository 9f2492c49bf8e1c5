/* Spreading a loop over the cores. */
#pragma once

#include "common/base.h"

unsigned core_count(void);

/* Calls `body` for each index below `count`, on up to `threads` threads, the caller among them. The first
 * failure stops the rest, and is returned with its message. */
int parallel_for(uint64_t count, unsigned threads, int (*body)(void *, uint64_t), void *argument);
