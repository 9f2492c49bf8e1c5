/* Lets other threads in at every drop of the lock, so that code which forgets to look again is caught. */
#include "gpu/records/lock.h"

#include <sched.h>
#include <unistd.h>

/* One drop in this many lasts long enough for another client to make several requests. */
#define LONG_EVERY 16
#define LONG_MICROSECONDS 400

void lock_yield(void)
{
    if (random() % LONG_EVERY == 0)
        usleep(LONG_MICROSECONDS);
    else
        sched_yield();
}
