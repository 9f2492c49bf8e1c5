// Stands in for the C headers that NVRTC lacks. Their functions are built in; this adds types and limits.
#pragma once

#include <cuda/std/cfloat>
#include <cuda/std/climits>
#include <cuda/std/cstdint>

#include "gpufs_constants.cuh"

#ifndef NULL
#define NULL nullptr
#endif

namespace std {
using ::size_t, ::ptrdiff_t, ::int8_t, ::uint8_t, ::int16_t, ::uint16_t, ::int32_t, ::uint32_t, ::int64_t,
    ::uint64_t, ::uintptr_t, ::intptr_t;
using ::printf, ::memcpy, ::memset, ::abs, ::fabs, ::sqrt, ::cbrt, ::exp, ::exp2, ::log, ::log2, ::log10, ::pow,
    ::sin, ::cos, ::tan, ::asin, ::acos, ::atan, ::atan2, ::sinh, ::cosh, ::tanh, ::hypot, ::floor, ::ceil,
    ::round, ::trunc, ::rint, ::fmod, ::fmin, ::fmax, ::fma, ::erf, ::isnan, ::isinf, ::isfinite, ::copysign;
} // namespace std
