/* Matrix products on the host, of f32 or f64. */
#pragma once

#include "gpu/device/backend.h"

/* Opens the library if it is not open. Only the runner's main thread calls this. */
int cpu_blas_open(void);
void cpu_blas_multiply(const struct product *product, const uint64_t matrices[3]);
