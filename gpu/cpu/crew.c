/* The threads that help with the cpu device's work. */
#include "gpu/cpu/crew.h"

#include "gpu/base/list.h"
#include "gpu/base/threads.h"

#include <pthread.h>
#include <stdatomic.h>

/* Waking a core that has gone idle takes about as long. */
#define POLL_FOR (100 * MICROSECOND)

struct loop {
    void (*body)(void *, uint64_t);
    void *argument;
    uint64_t count;
    _Atomic uint64_t taken;
    atomic_bool has_helpers;
    unsigned helpers;
    bool listed;
    struct loop *prev, *next;
};

/* Guards the list, and each change to a loop but `taken`. */
static pthread_mutex_t mutex = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
static pthread_cond_t arrived = PTHREAD_COND_INITIALIZER, left = PTHREAD_COND_INITIALIZER;
static struct loop *loops;
static atomic_bool idle = true;
static unsigned started;

/* Drops the mutex meanwhile. */
static void wait_while(const atomic_bool *holds, pthread_cond_t *changed)
{
    pthread_mutex_unlock(&mutex);
    for (uint64_t until = clock_now() + POLL_FOR; *holds && clock_now() < until;)
        poll_pause();
    pthread_mutex_lock(&mutex);
    while (*holds)
        pthread_cond_wait(changed, &mutex);
}

/* Drops the mutex meanwhile, and returns when no share is left to take. */
static void take_shares(struct loop *loop)
{
    pthread_mutex_unlock(&mutex);
    for (uint64_t share; (share = loop->taken++) < loop->count;)
        loop->body(loop->argument, share);
    pthread_mutex_lock(&mutex);
    if (loop->listed)
        DL_DELETE(loops, loop);
    loop->listed = false;
    idle = !loops;
}

static void *help(void *unused)
{
    pthread_mutex_lock(&mutex);
    for (;;) {
        wait_while(&idle, &arrived);
        struct loop *loop = loops;
        loop->helpers++;
        loop->has_helpers = true;
        take_shares(loop);
        loop->has_helpers = --loop->helpers > 0;
        pthread_cond_broadcast(&left);
    }
    return unused;
}

void crew_share(uint64_t count, void (*body)(void *, uint64_t), void *argument)
{
    struct loop loop = {.body = body, .argument = argument, .count = count, .listed = count > 1};
    uint64_t threads = MIN(count, core_count());
    pthread_mutex_lock(&mutex);
    while (started + 1 < threads && thread_start(help, NULL) == 0)
        started++;
    if (loop.listed)
        DL_APPEND(loops, &loop);
    idle = !loops;
    for (uint64_t i = 1; i < threads; i++)
        pthread_cond_signal(&arrived);
    take_shares(&loop);
    wait_while(&loop.has_helpers, &left);
    pthread_mutex_unlock(&mutex);
}
