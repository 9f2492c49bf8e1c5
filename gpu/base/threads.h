/* Starting threads, and letting them poll. Nothing here uses the server's lock. */
#pragma once

#include "common/parallel.h"

#include <time.h>

/* Whether there are cores to spare for a thread that polls instead of sleeping. */
bool polling_pays(void);
void poll_pause(void);

struct timespec timespec_of(uint64_t nanoseconds);

/* Starts a detached thread. */
int thread_start(void *(*body)(void *), void *argument);
