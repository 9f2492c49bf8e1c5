/* Making huge pages ahead of their use. */
#include "gpu/base/pages.h"

#include "common/parallel.h"

#include <pthread.h>
#include <sys/mman.h>

#define PAGES_FOR_A_THREAD 4
#define THREADS_MAX 8

/* A thread that began to fill a page while another was making it would leave it in small pieces. */
static pthread_mutex_t making[64] = {[0 ... 63] = PTHREAD_MUTEX_INITIALIZER};

static int make_if_new(void *first, uint64_t index)
{
    char *page = (char *)first + index * HUGE_PAGE;
    pthread_mutex_t *mutex = &making[address_of(page) / HUGE_PAGE % COUNT(making)];
    unsigned char present;
    pthread_mutex_lock(mutex);
    if (mincore(page, 1, &present) == 0 && !(present & 1))
        make_pages_huge(page, HUGE_PAGE);
    pthread_mutex_unlock(mutex);
    return 0;
}

void pages_make(void *memory, size_t size)
{
    if (size == 0)
        return;
    size_t before = address_of(memory) % HUGE_PAGE, count = divide_up(before + size, HUGE_PAGE);
    unsigned threads = MIN(MIN(core_count(), THREADS_MAX), count / PAGES_FOR_A_THREAD);
    parallel_for(count, MAX(threads, 1), make_if_new, (char *)memory - before);
}

uint64_t pages_room(uint64_t size)
{
    return size < HUGE_PAGE / 2 ? size : round_up(size, HUGE_PAGE);
}

void *pages_map(int fd, uint64_t offset, size_t size)
{
    size_t whole_pages = round_up(size, (size_t)getpagesize());
    void *range = huge_range(whole_pages);
    if (range &&
        mmap(range, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, (off_t)offset) == MAP_FAILED) {
        error_set_errno("cannot map host memory");
        munmap(range, whole_pages);
        return NULL;
    }
    return range;
}
