/* The compiler, the decoder and the viewer are programs of their own, so that only they load their libraries.
 * `gpufs` carries them inside itself: a copy of it is complete, and a server that outlives an upgrade of the
 * files goes on starting workers of its own release. */
#pragma once

#include "gpu/worker/link.h"

extern const struct worker_program carried_workers[];
