/* Fourier transforms on the host, as the plans of an engine. A run returns when it is done. */
#pragma once

#include "gpu/shape/transform.h"

int fourier_create(void *queue, const struct transform *transform, void **plan, uint64_t *bytes);
void fourier_destroy(void *plan);
void fourier_run(void *plan, uint64_t from, uint64_t to);
