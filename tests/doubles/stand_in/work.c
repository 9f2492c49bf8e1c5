/* The one kernel that the stand-in driver runs, which is tests/kernels/add_slowly.ptx. Like any kernel it
 * goes on after its launch returns, and faults if its memory is not mapped by then. */
#include "tests/doubles/stand_in/stand_in.h"

#include "common/base.h"

#include <pthread.h>
#include <stdatomic.h>

#define POLL_MICROSECONDS 200

struct launch {
    CUdeviceptr address;
    uint64_t count, microseconds;
};

static atomic_int running;
static atomic_bool faulted;

static void *run(void *argument)
{
    AUTO_FREE struct launch *launch = argument;
    usleep((useconds_t)launch->microseconds);
    if (!add_to_words(launch->address, launch->count))
        faulted = true;
    running--;
    return NULL;
}

CUresult work_launch(void **values)
{
    REQUIRE(!faulted, ILLEGAL_ADDRESS);
    struct launch *launch = malloc(sizeof *launch);
    REQUIRE(launch, OUT_OF_MEMORY);
    *launch = (struct launch){*(CUdeviceptr *)values[0], *(uint64_t *)values[1], *(uint64_t *)values[2]};
    pthread_t thread;
    running++;
    if (pthread_create(&thread, NULL, run, launch) != 0)
        abort();
    pthread_detach(thread);
    return CUDA_SUCCESS;
}

CUresult work_wait(void)
{
    while (running > 0)
        usleep(POLL_MICROSECONDS);
    REQUIRE(!faulted, ILLEGAL_ADDRESS);
    return CUDA_SUCCESS;
}
