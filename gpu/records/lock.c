/* The server's one lock, and waiting under it. */
#include "gpu/records/lock.h"

#include "gpu/base/list.h"
#include "gpu/base/threads.h"
#include "gpu/records/record.h"

#include <pthread.h>
#include <stdatomic.h>

/* Waking a thread costs as much as a small kernel, so a waiter polls before it hands over, and again
 * before it sleeps. */
#define POLL_ALONE (80 * MICROSECOND)
#define POLL_IN_ALL (1000 * MICROSECOND)
/* A commit outlasts the mutex's own spinning, and is still far shorter than a sleep. */
#define POLL_FOR_LOCK (50 * MICROSECOND)
#define ASK_EVERY (50 * MILLISECOND)
/* Each asking reads /proc, so in a crowd each thread asks less often. */
#define ASK_IN_ALL_EVERY (500 * MICROSECOND)

struct deferred {
    void (*work)(void *);
    void *argument;
    struct deferred *next;
};

static pthread_mutex_t mutex = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER, chore_is_due = PTHREAD_COND_INITIALIZER;
static atomic_uint wakes, sleepers;
static const struct wait_context own_work;

static _Thread_local struct {
    struct deferred *deferred;
    const struct wait_context *context;
    uint64_t first_waited, last_asked;
    bool holds;
} self;

bool lock_is_held(void)
{
    return self.holds;
}

static bool poll_for_lock(void)
{
    for (uint64_t start = 0; pthread_mutex_trylock(&mutex) != 0; poll_pause()) {
        start = start ?: clock_now();
        if (!polling_pays() || clock_now() - start > POLL_FOR_LOCK)
            return false;
    }
    return true;
}

void lock_take(void)
{
    assert(!self.holds);
    if (!poll_for_lock())
        pthread_mutex_lock(&mutex);
    self.holds = true;
}

static void announce_blocking(void)
{
    if (lock_context()->will_block)
        lock_context()->will_block();
}

void lock_drop(void)
{
    struct deferred *list = self.deferred, *item, *next;
    lock_assert_held();
    records_commit();
    self.deferred = NULL;
    self.holds = false;
    pthread_mutex_unlock(&mutex);
    lock_yield();
    LL_FOREACH_SAFE (list, item, next) {
        item->work(item->argument);
        free(item);
    }
}

void lock_drop_for_long(void)
{
    lock_drop();
    announce_blocking();
}

void lock_drop_for(uint64_t bytes, uint64_t quick_bytes)
{
    lock_drop();
    if (bytes > quick_bytes)
        announce_blocking();
}

void lock_defer(void (*work)(void *), void *argument)
{
    lock_assert_held();
    struct deferred *item = NEW(struct deferred);
    *item = (struct deferred){work, argument, NULL};
    LL_PREPEND(self.deferred, item);
}

void lock_wake(void)
{
    wakes++;
    pthread_cond_broadcast(&changed);
}

void lock_set_context(const struct wait_context *context)
{
    self.context = context;
    self.first_waited = self.last_asked = 0;
}

const struct wait_context *lock_context(void)
{
    return self.context ? self.context : &own_work;
}

static uint64_t asking_interval(void)
{
    return MAX(ASK_EVERY, sleepers * ASK_IN_ALL_EVERY);
}

int lock_check_context(void)
{
    uint64_t now = clock_now();
    if (!self.last_asked)
        self.last_asked = now;
    if (!lock_context()->check || now - self.last_asked < asking_interval())
        return 0;
    TRY(lock_context()->check());
    self.last_asked = now;
    return 0;
}

static bool poll_for_wake(unsigned seen, uint64_t patience)
{
    while (wakes == seen && polling_pays() && clock_now() - self.first_waited < patience)
        poll_pause();
    return wakes != seen;
}

void lock_wait_firmly(void)
{
    unsigned seen = wakes;
    if (!self.first_waited)
        self.first_waited = clock_now();
    lock_drop();
    if (!poll_for_wake(seen, POLL_ALONE) || clock_now() - self.first_waited >= POLL_ALONE) {
        announce_blocking();
        poll_for_wake(seen, POLL_IN_ALL);
    }
    lock_take();
    if (wakes == seen) {
        struct timespec until = timespec_of(clock_now() + asking_interval());
        sleepers++;
        pthread_cond_clockwait(&changed, &mutex, CLOCK_MONOTONIC, &until);
        sleepers--;
    }
}

int lock_wait(void)
{
    if (lock_context()->check && clock_now() - self.last_asked >= asking_interval()) {
        lock_drop();
        int result = lock_check_context();
        lock_take();
        return result;
    }
    lock_wait_firmly();
    return 0;
}

static void *do_chore(void *argument)
{
    struct chore *chore = argument;
    for (uint64_t last = clock_now();;) {
        lock_take();
        for (; !chore->due; last = clock_now())
            pthread_cond_wait(&chore_is_due, &mutex);
        lock_drop();
        usleep((useconds_t)(chore->period / MICROSECOND));
        lock_take();
        uint64_t elapsed = clock_now() - last;
        last += elapsed;
        chore->due = chore->round(elapsed);
        lock_drop();
    }
    return NULL;
}

int chore_start(struct chore *chore, uint64_t period, bool (*round)(uint64_t elapsed))
{
    chore->period = period;
    chore->round = round;
    return thread_start(do_chore, chore);
}

void chore_make_due(struct chore *chore)
{
    lock_assert_held();
    if (!chore->due)
        pthread_cond_broadcast(&chore_is_due);
    chore->due = true;
}
