// Kernels that take their time, or fail. None runs for longer than it is told.
#ifndef __CUDA_ARCH__
#include <time.h>
#endif

__device__ unsigned long long nanoseconds()
{
#ifdef __CUDA_ARCH__
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
#else
    struct timespec now, nap = {0, 200000};
    nanosleep(&nap, 0);
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
#endif
}

__global__ void hold(unsigned *out, unsigned milliseconds, unsigned value)
{
    unsigned long long end = nanoseconds() + milliseconds * 1000000ull;
    while (nanoseconds() < end) {
    }
    *out = value;
}

// Reads its input late, so that a write which fails to wait for it shows.
__global__ void late_copy(const unsigned *in, unsigned *out, unsigned milliseconds)
{
    unsigned long long end = nanoseconds() + milliseconds * 1000000ull;
    while (nanoseconds() < end) {
    }
    *out = *(const volatile unsigned *)in;
}

__global__ void bump(unsigned *out)
{
    *out += 1;
}

__global__ void stray(unsigned *out, unsigned long long address)
{
    *(volatile unsigned *)address = *out;
}

__global__ void trapped(unsigned *out)
{
    __trap();
}

// Casts its const away, as a careless kernel might.
__global__ void scribble(const unsigned *in, unsigned *out)
{
    *out = *in;
    *(volatile unsigned *)in = 0xdead;
}
