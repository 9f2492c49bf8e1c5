/* Host memory that the server sets aside. It is never touched, so it takes addresses but no pages. */
#include "gpu/base/reserve.h"

#include <pthread.h>
#include <stdatomic.h>

#define PIECES 32
#define NAP_MICROSECONDS 10000

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void *pieces[PIECES];
static size_t piece_size;
static atomic_uint spent;

static bool spend(unsigned most)
{
    pthread_mutex_lock(&mutex);
    bool any = piece_size > 0 && spent < most;
    if (any)
        free(pieces[spent++]);
    pthread_mutex_unlock(&mutex);
    return any;
}

bool reserve_spare(void)
{
    return spend(PIECES / 2);
}

/* With nothing left to give, it waits for other threads to free what they hold for a moment. */
static bool rescue(void)
{
    if (!spend(PIECES))
        usleep(NAP_MICROSECONDS);
    return true;
}

static void refill(void)
{
    pthread_mutex_lock(&mutex);
    while (spent > 0 && (pieces[spent - 1] = malloc(piece_size)))
        spent--;
    pthread_mutex_unlock(&mutex);
}

void reserve_start(uint64_t bytes)
{
    piece_size = bytes / PIECES;
    spent = PIECES;
    refill();
    memory_rescue = rescue;
}

bool reserve_is_low(void)
{
    return spent > PIECES / 2;
}

int reserve_check(enum urgency urgency)
{
    if (spent > 0)
        refill();
    if (urgency == URGENT ? reserve_is_low() : spent > 0)
        return fail(ENOMEM, "the server has no host memory left");
    return 0;
}

int host_allocate(size_t size, void *memory_pointer)
{
    TRY(reserve_check(ORDINARY));
    void *memory = calloc(size + 1, 1);
    memcpy(memory_pointer, &memory, sizeof memory);
    return memory ? 0 : fail(ENOMEM, "the server has no host memory for %zu bytes", size);
}
