/* The threads that help with the cpu device's work. Nothing here uses the server's lock. */
#pragma once

#include "common/base.h"

/* Calls `body` for each share below `count`, here and on any helpers that are free. Unlike the threads of
 * parallel_for(), they outlive the call, which matters for work that takes under a millisecond. */
void crew_share(uint64_t count, void (*body)(void *, uint64_t share), void *argument);
