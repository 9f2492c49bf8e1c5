/* A runner's messages from the server, in their order. Asking for room puts those that come meanwhile aside.
 */
#pragma once

#include "gpu/worker/messages.h"

union message {
    struct resource resource; /* its `type` is every message's */
    uint64_t room[MESSAGE_MAX / sizeof(uint64_t)];
};

/* Passes the next one to `take`, and then closes its descriptor. Returns 1 if there was one. */
int inbox_take(int (*take)(const union message *, int fd));

/* Has the server evict idle buffers, more at each attempt. False if it has no more. */
bool inbox_ask_for_room(unsigned attempt);
