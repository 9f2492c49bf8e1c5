/* Fourier transforms on the host. The work is split into shares, which may run at once. */
#pragma once

#include "gpu/shape/transform.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The transforms along one axis of a pass, with the memory that they work in. */
struct fourier;

/* NULL if there is no memory. It lowers `shares` to what the work is worth, and adds its size to `bytes`. */
struct fourier *fourier_create(const struct transform *transform, unsigned axis, unsigned *shares,
                               uint64_t *bytes);
void fourier_destroy(struct fourier *fourier);
/* The first axis reads `from`, and the others work in `to`. */
void fourier_run(struct fourier *fourier, unsigned share, const void *from, void *to);

#ifdef __cplusplus
}
#endif
