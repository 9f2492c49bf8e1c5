/* Starting threads, and letting them poll. */
#include "gpu/base/threads.h"

#include <pthread.h>
#include <sched.h>

bool polling_pays(void)
{
    return core_count() >= 6;
}

void poll_pause(void)
{
    sched_yield();
}

struct timespec timespec_of(uint64_t nanoseconds)
{
    return (struct timespec){(time_t)(nanoseconds / SECOND), (long)(nanoseconds % SECOND)};
}

int thread_start(void *(*body)(void *), void *argument)
{
    pthread_t thread;
    int code = pthread_create(&thread, NULL, body, argument);
    if (code)
        return fail(code, "cannot start a thread: %s", strerror(code));
    pthread_detach(thread);
    return 0;
}
