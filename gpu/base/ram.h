/* How much RAM the host has for this process, within the limits of its cgroups. */
#pragma once

#include <stdint.h>

struct ram {
    uint64_t total;
    uint64_t available; /* without swapping, so files' cached pages count */
};

struct ram ram_measure(void);
