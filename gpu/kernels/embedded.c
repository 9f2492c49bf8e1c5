/* The headers in this folder, built into the program. */
#include "gpu/kernels/embedded.h"

#define HEADERS(X)                                                                                           \
    X(gpufs_complex, cuh)                                                                                    \
    X(gpufs_constants, cuh)                                                                                  \
    X(gpufs_cpu, cuh)                                                                                        \
    X(gpufs_cpu_abi, h)                                                                                      \
    X(gpufs_cpu_arrays, cuh)                                                                                 \
    X(gpufs_cpu_complex, cuh)                                                                                \
    X(gpufs_cpu_cumsum, cuh)                                                                                 \
    X(gpufs_cpu_launch, cuh)                                                                                 \
    X(gpufs_cpu_map, cuh)                                                                                    \
    X(gpufs_cpu_map_placed, cuh)                                                                             \
    X(gpufs_cpu_math, cuh)                                                                                   \
    X(gpufs_cpu_nest, cuh)                                                                                   \
    X(gpufs_cpu_reduce, cuh)                                                                                 \
    X(gpufs_cpu_reducers, cuh)                                                                               \
    X(gpufs_cpu_select, cuh)                                                                                 \
    X(gpufs_cpu_shrink, cuh)                                                                                 \
    X(gpufs_cpu_sweep, cuh)                                                                                  \
    X(gpufs_cpu_tiles, cuh)                                                                                  \
    X(gpufs_cpu_transpose, cuh)                                                                              \
    X(gpufs_cumsum, cuh)                                                                                     \
    X(gpufs_deflate, cuh)                                                                                    \
    X(gpufs_elements, cuh)                                                                                   \
    X(gpufs_function_names, h)                                                                               \
    X(gpufs_functions, cuh)                                                                                  \
    X(gpufs_hist, cuh)                                                                                       \
    X(gpufs_huge, cuh)                                                                                       \
    X(gpufs_inputs, cuh)                                                                                     \
    X(gpufs_label, cuh)                                                                                      \
    X(gpufs_label, h)                                                                                        \
    X(gpufs_libc, cuh)                                                                                       \
    X(gpufs_lines, cuh)                                                                                      \
    X(gpufs_lines, h)                                                                                        \
    X(gpufs_map, cuh)                                                                                        \
    X(gpufs_map_nest, cuh)                                                                                   \
    X(gpufs_nest, cuh)                                                                                       \
    X(gpufs_number, h)                                                                                       \
    X(gpufs_paint, cuh)                                                                                      \
    X(gpufs_paint, h)                                                                                        \
    X(gpufs_png, cuh)                                                                                        \
    X(gpufs_png, h)                                                                                          \
    X(gpufs_probe, cuh)                                                                                      \
    X(gpufs_quantile, cuh)                                                                                   \
    X(gpufs_rearrange, cuh)                                                                                  \
    X(gpufs_reduce, cuh)                                                                                     \
    X(gpufs_reducers, cuh)                                                                                   \
    X(gpufs_select, cuh)                                                                                     \
    X(gpufs_select, h)                                                                                       \
    X(gpufs_shrink, cuh)                                                                                     \
    X(gpufs_sort, cuh)                                                                                       \
    X(gpufs_summary, h)                                                                                      \
    X(gpufs_sweep, cuh)                                                                                      \
    X(minifloat, h)

#define DEFINE(stem, extension) EMBED(stem##_##extension, "gpu/kernels/" #stem "." #extension)
HEADERS(DEFINE)

#define LIST(stem, extension) {#stem "." #extension, stem##_##extension},
const struct embedded embedded_headers[] = {HEADERS(LIST){0, 0}};
