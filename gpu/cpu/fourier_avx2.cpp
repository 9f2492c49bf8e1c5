// fourier_lines.h for processors with AVX2.
#include "gpu/cpu/fourier_axis.h"

#if defined(__x86_64__) && !defined(__clang__)
#pragma GCC push_options
#pragma GCC target("avx2,fma")
#define VECTOR_BYTES 32
#include "gpu/cpu/fourier_lines.h"
#pragma GCC pop_options

fourier_axis *fourier_axis_avx2(const struct transform &pass, unsigned axis)
{
    return plan_axis(pass, axis);
}
#endif
