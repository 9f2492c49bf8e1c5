// Kernels that take their time, or fail. None runs for longer than it is told.

__device__ unsigned long long nanoseconds()
{
#ifdef __CUDA_ARCH__
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
#else
    __nanosleep(200000);
    return clock64(); // nanoseconds, on cpu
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
