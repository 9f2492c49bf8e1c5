/* The spans are taken end to end, and cut into blocks, which threads take in turn. */
#include "tools/client/copy.h"

#include "common/parallel.h"
#include "tools/client/driver.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* Each copy leaves the bus idle for some microseconds, and larger blocks fall out of the cache. */
#define BLOCK (4 * MIB)
#define THREADS_MAX 12
/* Within a GPU, one copy starts while another ends. */
#define STREAMS 4
#define CACHE_LINE 64

struct stage {
    int device;
    void *stream;
    char *memory; /* a block, pinned */
    struct stage *next;
};

/* A place in the spans. */
struct cursor {
    const struct span *span, *end;
    uint64_t within;
    uint64_t offset; /* from the start of its block */
};

struct job {
    int device;
    unsigned flags;
    struct cursor *blocks;
    size_t block_count;
    atomic_size_t taken;
};

static pthread_mutex_t idle_lock = PTHREAD_MUTEX_INITIALIZER;
static struct stage *idle_stages;

static int stage_create(struct stage *stage)
{
    if (!(stage->memory = huge_pages(BLOCK)))
        return -ENOMEM;
    TRY(driver_stream_create(stage->device, &stage->stream));
    /* Memory that cannot be pinned still works. */
    driver_pin(stage->device, stage->memory, BLOCK, false);
    return 0;
}

static int stage_take(int device, struct stage **taken)
{
    pthread_mutex_lock(&idle_lock);
    struct stage **link = &idle_stages;
    while (*link && (*link)->device != device)
        link = &(*link)->next;
    *taken = *link;
    if (*taken)
        *link = (*taken)->next;
    pthread_mutex_unlock(&idle_lock);
    if (*taken)
        return 0;
    struct stage made = {.device = device};
    int result = stage_create(&made);
    if (result < 0)
        free(made.memory);
    else
        *taken = memcpy(NEW(struct stage), &made, sizeof made);
    return result;
}

/* Waits for its copies even after a failure, and gives the first. It may be NULL. */
static int stage_give_back(struct stage *stage, int result)
{
    if (!stage)
        return result;
    int waited = driver_stream_wait(stage->device, stage->stream);
    pthread_mutex_lock(&idle_lock);
    stage->next = idle_stages;
    idle_stages = stage;
    pthread_mutex_unlock(&idle_lock);
    return result < 0 ? result : waited;
}

/* Gives what the block has of its next span, and false at its end. */
static bool next_piece(struct cursor *cursor, struct span *piece)
{
    const struct span *span = cursor->span;
    if (span == cursor->end || cursor->offset == BLOCK)
        return false;
    uint64_t size = MIN(span->size - cursor->within, BLOCK - cursor->offset);
    *piece = (struct span){span->to + cursor->within, span->from + cursor->within, size};
    cursor->offset += size;
    cursor->within += size;
    if (cursor->within == span->size)
        *cursor = (struct cursor){span + 1, cursor->end, 0, cursor->offset};
    return true;
}

/* Each huge page is made for the piece in which it starts, unless the memory is an earlier load's. */
static void make_pages(const struct job *job, struct cursor block)
{
    for (struct span piece; job->flags & COPY_TO_LOAD && next_piece(&block, &piece);) {
        char *page = pointer_to(round_up(address_of(piece.to), HUGE_PAGE));
        for (unsigned char present; page < piece.to + piece.size; page += HUGE_PAGE)
            if (mincore(page, 1, &present) == 0 && !(present & 1))
                make_pages_huge(page, HUGE_PAGE);
    }
}

/* Making small pages takes longer than filling them. NumPy asks for huge ones itself, but PyTorch does not.
 */
static void ask_for_huge_pages(const struct span *span)
{
    uint64_t begin = round_up(address_of(span->to), HUGE_PAGE);
    uint64_t end = (address_of(span->to) + span->size) / HUGE_PAGE * HUGE_PAGE;
    if (begin < end)
        madvise(pointer_to(begin), end - begin, MADV_HUGEPAGE);
}

/* An ordinary store first reads its line from memory, whose speed is what bounds many threads. */
static void copy_past_cache(char *to, const char *from, uint64_t size)
{
    uint64_t done = MIN(size, round_up(address_of(to), CACHE_LINE) - address_of(to));
    memcpy(to, from, done);
#ifdef __SSE2__
    for (; done + sizeof(__m128i) <= size; done += sizeof(__m128i))
        _mm_stream_si128((__m128i *)(to + done), _mm_loadu_si128((const __m128i *)(from + done)));
    _mm_sfence();
#endif
    memcpy(to + done, from + done, size - done);
}

static int queue_pieces(const struct job *job, struct cursor block, const struct stage *stage)
{
    for (struct span piece; next_piece(&block, &piece);) {
        char *staged = stage->memory + block.offset - piece.size;
        if (job->flags & COPY_TO_GPU)
            piece.from = memcpy(staged, piece.from, piece.size);
        else
            piece.to = staged;
        TRY(driver_stream_copy(stage->device, stage->stream, piece.to, piece.from, piece.size));
    }
    return 0;
}

/* Waits for the block that is on its way through a stage. */
static int finish_block(const struct job *job, struct cursor block, const struct stage *stage)
{
    make_pages(job, block);
    TRY(driver_stream_wait(stage->device, stage->stream));
    for (struct span piece; job->flags & COPY_FROM_GPU && next_piece(&block, &piece);)
        copy_past_cache(piece.to, stage->memory + block.offset - piece.size, piece.size);
    return 0;
}

/* One stage is on the bus while the thread works on the other. */
static int pass_blocks(struct job *job, struct stage *stages[2])
{
    const struct cursor *earlier = NULL;
    for (unsigned turn = 0;; turn = 1 - turn) {
        size_t number = job->taken++;
        if (number < job->block_count && !stages[turn])
            TRY(stage_take(job->device, &stages[turn]));
        if (number < job->block_count)
            TRY(queue_pieces(job, job->blocks[number], stages[turn]));
        if (earlier)
            TRY(finish_block(job, *earlier, stages[1 - turn]));
        if (number >= job->block_count)
            return 0;
        earlier = &job->blocks[number];
    }
}

static int cross_bus(void *job, uint64_t thread)
{
    (void)thread;
    struct stage *stages[2] = {0};
    int result = pass_blocks(job, stages);
    return stage_give_back(stages[1], stage_give_back(stages[0], result));
}

static int copy_on_host(void *argument, uint64_t number)
{
    const struct job *job = argument;
    struct cursor block = job->blocks[number];
    make_pages(job, block);
    for (struct span piece; next_piece(&block, &piece);)
        copy_past_cache(piece.to, piece.from, piece.size);
    return 0;
}

static int queue_on_gpus(int device, const struct span *spans, size_t count, struct stage **stages)
{
    for (size_t i = 0; i < count; i++) {
        struct stage **stage = &stages[i % STREAMS];
        if (!*stage)
            TRY(stage_take(device, stage));
        TRY(driver_stream_copy(device, (*stage)->stream, spans[i].to, spans[i].from, spans[i].size));
    }
    return 0;
}

static int copy_on_gpus(int device, const struct span *spans, size_t count)
{
    struct stage *stages[STREAMS] = {0};
    int result = queue_on_gpus(device, spans, count, stages);
    for (size_t i = 0; i < STREAMS; i++)
        result = stage_give_back(stages[i], result);
    return result;
}

int copy_spans(int device, unsigned flags, const struct span *spans, size_t count)
{
    bool uses_gpu = flags & (COPY_FROM_GPU | COPY_TO_GPU);
    assert(!(flags & COPY_TO_GPU && flags & COPY_TO_LOAD));
    if (uses_gpu)
        TRY(driver_open(device));
    if (flags & COPY_FROM_GPU && flags & COPY_TO_GPU)
        return copy_on_gpus(device, spans, count);
    for (size_t i = 0; flags & COPY_TO_NEW && i < count; i++)
        ask_for_huge_pages(&spans[i]);
    struct job job = {.device = device, .flags = flags};
    for (struct cursor cursor = {spans, spans + count, 0, 0}; cursor.span < cursor.end; cursor.offset = 0) {
        *APPEND(job.blocks, job.block_count) = cursor;
        while (next_piece(&cursor, &(struct span){0}))
            continue;
    }
    unsigned threads = MIN(MIN(core_count(), THREADS_MAX), divide_up(job.block_count, 2));
    int result = uses_gpu ? parallel_for(threads, threads, cross_bus, &job)
                          : parallel_for(job.block_count, threads, copy_on_host, &job);
    free(job.blocks);
    return result;
}
