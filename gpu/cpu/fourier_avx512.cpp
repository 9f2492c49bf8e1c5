// fourier_lines.h for processors with AVX-512.
#include "gpu/cpu/fourier_axis.h"

#if defined(__x86_64__) && !defined(__clang__)
#pragma GCC push_options
#pragma GCC target("avx512f,fma")
#define VECTOR_BYTES 64
#include "gpu/cpu/fourier_lines.h"
#pragma GCC pop_options

fourier_axis *fourier_axis_avx512(const struct transform &pass, unsigned axis)
{
    return plan_axis(pass, axis);
}
#endif
