// What cuComplex.h declares, for the cpu device.
#pragma once

#define GPUFS_COMPLEX(C, T, f)                                                                               \
    typedef T##2 C;                                                                                          \
    inline C make_##C(T real, T imaginary) { return {real, imaginary}; }                                     \
    inline T cuCreal##f(C a) { return a.x; }                                                                 \
    inline T cuCimag##f(C a) { return a.y; }                                                                 \
    inline T cuCabs##f(C a) { return hypot##f(a.x, a.y); }                                                   \
    inline C cuConj##f(C a) { return {a.x, -a.y}; }                                                          \
    inline C cuCadd##f(C a, C b) { return {a.x + b.x, a.y + b.y}; }                                          \
    inline C cuCsub##f(C a, C b) { return {a.x - b.x, a.y - b.y}; }                                          \
    inline C cuCmul##f(C a, C b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; }                  \
    inline C cuCfma##f(C a, C b, C c) { return cuCadd##f(cuCmul##f(a, b), c); }                              \
    inline C cuCdiv##f(C a, C b)                                                                             \
    {                                                                                                        \
        const T size = cuCabs##f(b);                                                                         \
        return cuCmul##f({a.x / size, a.y / size}, {b.x / size, -b.y / size});                               \
    }
GPUFS_COMPLEX(cuFloatComplex, float, f) GPUFS_COMPLEX(cuDoubleComplex, double, )

typedef cuFloatComplex cuComplex;
inline cuComplex make_cuComplex(float real, float imaginary) { return {real, imaginary}; }
