/* Hooks for contexts and for the capture of graphs, and waiting for the GPUs before a sleep. */
#pragma once

#include "tools/preload/cuda.h"

int hook_create_context(CUcontext *context, uint64_t second, uint64_t third, uint64_t fourth, uint64_t fifth);
int hook_destroy_context(CUcontext context);
/* A release or a reset, as at cudaDeviceReset(). */
int hook_end_primary(CUdevice device);

int hook_begin_capture(CUstream stream, uint64_t second, uint64_t third, uint64_t fourth, uint64_t fifth,
                       uint64_t sixth);
int hook_end_capture(CUstream stream, CUgraph *graph);
int hook_destroy_stream(CUstream stream);

/* Whether any stream of the process is being captured. */
bool contexts_capturing(void);
/* Waits for the work of every context. */
void contexts_drain(void);
