/* Spreading a loop over the cores. */
#include "common/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#define MOST_THREADS 64

unsigned core_count(void)
{
    static atomic_uint count;
    if (!count) {
        cpu_set_t cores;
        count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? (unsigned)CPU_COUNT(&cores) : MOST_THREADS;
    }
    return count;
}

struct loop {
    int (*body)(void *, uint64_t);
    void *argument;
    uint64_t count;
    _Atomic uint64_t next;
    atomic_int result;
    char cause[ERROR_MAX];
};

static void *run_loop(void *argument)
{
    struct loop *loop = argument;
    for (uint64_t index; !loop->result && (index = loop->next++) < loop->count;) {
        int result = loop->body(loop->argument, index), none = 0;
        if (result < 0 && atomic_compare_exchange_strong(&loop->result, &none, result))
            snprintf(loop->cause, sizeof loop->cause, "%s", error_text());
    }
    return NULL;
}

int parallel_for(uint64_t count, unsigned threads, int (*body)(void *, uint64_t), void *argument)
{
    struct loop loop = {.body = body, .argument = argument, .count = count};
    pthread_t helpers[MOST_THREADS];
    uint64_t wanted = MIN(MIN(count, threads), MOST_THREADS), started = 0;
    while (started + 1 < wanted && pthread_create(&helpers[started], NULL, run_loop, &loop) == 0)
        started++;
    run_loop(&loop);
    while (started > 0)
        pthread_join(helpers[--started], NULL);
    return loop.result < 0 ? fail(-loop.result, "%s", loop.cause) : 0;
}
