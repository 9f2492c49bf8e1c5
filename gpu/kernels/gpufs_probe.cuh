// Compilers name a kernel's parameters only in mangled symbols, so this gives them one to mangle.
#pragma once

template <class Kernel> __global__ void gpufs_probe() {}
