// Running a grid on the cpu device. Threads run one after another, or as fibres that take turns
// if the kernel has a barrier (GPUFS_BARRIERS).
#pragma once

#include "gpufs_cpu_abi.h"

#include <sys/mman.h>
#include <ucontext.h>

// The compiler process rewrites `extern __shared__ T name[]` as a pointer that starts from this.
alignas(128) static thread_local char gpufs_dynamic_bytes[228 * 1024];
struct gpufs_dynamic_shared {
    template <class T> operator T *() const { return (T *)gpufs_dynamic_bytes; }
};

// Switching by __builtin_longjmp makes no system call, unlike swapcontext, which only starts a fibre.
struct gpufs_fibre {
    void *jump[5];
    bool started, finished;
};
static thread_local struct {
    gpufs_fibre scheduler, *current;
    void (*body)(void **);
    void **values;
    int votes, tally;
} gpufs_block;

__attribute__((noinline)) static void gpufs_resume(gpufs_fibre *fibre) { __builtin_longjmp(fibre->jump, 1); }

__attribute__((noinline)) static void gpufs_yield()
{
    if (!__builtin_setjmp(gpufs_block.current->jump))
        gpufs_resume(&gpufs_block.scheduler);
}

inline int __syncthreads_count(int vote)
{
#ifdef GPUFS_TRACE
    asm(" bar.sync");
#endif
    if (!gpufs_block.current)
        return vote != 0;
    gpufs_block.votes += vote != 0;
    gpufs_yield();
    return gpufs_block.tally;
}
inline void __syncthreads() { __syncthreads_count(0); }
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline int __syncthreads_and(int vote) { return __syncthreads_count(!vote) == 0; }

static void gpufs_fibre_main()
{
    for (;;) {
        gpufs_block.body(gpufs_block.values);
        gpufs_block.current->finished = true;
        gpufs_yield();
    }
}

// Stacks a power of two apart would all compete for the same few places in the cache.
constexpr size_t GPUFS_STACK = 256 * 1024 + 4096 + 192;

__attribute__((noinline)) static void gpufs_take_turn(gpufs_fibre *fibre, char *stack)
{
    gpufs_block.current = fibre;
    if (__builtin_setjmp(gpufs_block.scheduler.jump))
        return;
    if (fibre->started)
        gpufs_resume(fibre);
    fibre->started = true;
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stack, 0, GPUFS_STACK};
    makecontext(&context, gpufs_fibre_main, 0);
    setcontext(&context);
}

template <class F> inline void gpufs_each_thread(F visit)
{
    const uint3 size = blockDim;
    for (unsigned z = 0, number = 0; z < size.z; z++)
        for (unsigned y = 0; y < size.y; y++)
            for (unsigned x = 0; x < size.x; x++) {
                threadIdx = {x, y, z};
#ifdef GPUFS_EMULATED
                // A missing barrier shows in one order or the other.
                if (blockIdx.x % 2)
                    threadIdx = {size.x - 1 - x, size.y - 1 - y, size.z - 1 - z};
#endif
                visit(number++);
            }
}

inline void gpufs_run_as_fibres(gpufs_fibre *fibres, char *stacks, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        fibres[i].finished = false;
    for (bool waiting = true; waiting;) {
        waiting = false;
        gpufs_block.tally = gpufs_block.votes;
        gpufs_block.votes = 0;
        gpufs_each_thread([&](unsigned i) {
            if (!fibres[i].finished)
                gpufs_take_turn(&fibres[i], stacks + i * GPUFS_STACK);
            waiting |= !fibres[i].finished;
        });
    }
    gpufs_block.current = nullptr;
}

template <size_t... I> struct gpufs_numbers {};
template <class F, class... P, size_t... I>
__forceinline__ void gpufs_apply(F call, void (*)(P...), void **values, gpufs_numbers<I...>)
{
    call(*(P *)values[I]...);
}
template <size_t Count, size_t... I> inline auto gpufs_count_to()
{
    if constexpr (sizeof...(I) == Count)
        return gpufs_numbers<I...>();
    else
        return gpufs_count_to<Count, I..., sizeof...(I)>();
}
template <class... P> inline auto gpufs_numbers_for(void (*)(P...)) { return gpufs_count_to<sizeof...(P)>(); }

template <auto Kernel> inline void gpufs_call(void **values)
{
    gpufs_apply(Kernel, Kernel, values, gpufs_numbers_for(Kernel));
}

// A second copy of a kernel takes time to compile, which is wasted where blocks have one thread or fibres.
#if defined GPUFS_BUILT_IN || GPUFS_BARRIERS
#define GPUFS_WHOLE
#else
#define GPUFS_WHOLE __attribute__((flatten))
#endif

// Runs `count` blocks from blockIdx along x. A row of threads goes through all of them before the next row starts, so
// that it walks through memory. With the kernel inside the loops, a thread costs little more than its own work.
template <auto Kernel> struct gpufs_in_rows {
    unsigned count;

    template <class... P> GPUFS_WHOLE void operator()(P... arguments) const
    {
        const uint3 size = blockDim;
        const unsigned first = blockIdx.x, end = (first + count) * size.x;
        for (unsigned z = 0; z < size.z; z++)
            for (unsigned y = 0; y < size.y; y++) {
                // Where a kernel only puts x together again, the compiler drops all that takes it apart. For that,
                // the indices' last values must be of no use.
                for (unsigned block = first, x = first * size.x, next = x + size.x; x != end; x++) {
                    if (x == next) {
                        block++;
                        next += size.x;
                    }
                    blockIdx.x = block;
                    threadIdx = {x - block * size.x, y, z};
                    Kernel(arguments...);
                }
                blockIdx.x = threadIdx.x = 0;
            }
    }
};

// With more, a kernel that reads down columns would lose their lines from the cache before its next row.
constexpr unsigned GPUFS_BLOCKS_IN_A_ROW = 256;

// `used` keeps this kernel under -fwhole-program, which drops all the others.
template <auto Kernel>
__attribute__((used)) inline void gpufs_run(const gpufs_launch *launch, unsigned long long first, unsigned long long end)
{
    gridDim = {launch->grid[0], launch->grid[1], launch->grid[2]};
    blockDim = {launch->block[0], launch->block[1], launch->block[2]};
    const unsigned count = blockDim.x * blockDim.y * blockDim.z;
    const bool as_fibres = GPUFS_BARRIERS && count > 1;
    gpufs_fibre *fibres = as_fibres ? (gpufs_fibre *)calloc(count, sizeof *fibres) : nullptr;
    char *stacks = as_fibres ? (char *)mmap(nullptr, count * GPUFS_STACK, PROT_READ | PROT_WRITE,
                                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0)
                             : nullptr;
    gpufs_block.body = gpufs_call<Kernel>;
    gpufs_block.values = launch->values;
    for (unsigned long long block = first, together; block < end; block += together) {
        blockIdx = {(unsigned)(block % gridDim.x), (unsigned)(block / gridDim.x % gridDim.y),
                    (unsigned)(block / gridDim.x / gridDim.y)};
        together = as_fibres ? 1 : min(min(end - block, gridDim.x - blockIdx.x), GPUFS_BLOCKS_IN_A_ROW);
        if (as_fibres)
            gpufs_run_as_fibres(fibres, stacks, count);
        else
            gpufs_apply(gpufs_in_rows<Kernel>{(unsigned)together}, Kernel, launch->values, gpufs_numbers_for(Kernel));
    }
    if (as_fibres)
        munmap(stacks, count * GPUFS_STACK);
    free(fibres);
}
