/* Hooks for allocating, freeing and sharing. What the mount cannot serve goes to the driver. */
#pragma once

#include "tools/preload/ledger.h"

int hook_allocate(CUdeviceptr *address, size_t size);
int hook_allocate_pitched(CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned element);
int hook_allocate_outside(CUdeviceptr *address, size_t size, uint64_t third, uint64_t fourth);
int hook_free(CUdeviceptr address);
int hook_free_in_stream(CUdeviceptr address, CUstream stream);
int hook_measure(size_t *available, size_t *total);

int hook_share(CUipcMemHandle *handle, CUdeviceptr address);
int hook_open_shared(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags);
int hook_close_shared(CUdeviceptr address);

/* program_allocate(), with the caller's name. It tells the user of any failure but ENOMEM. */
int memory_ask(struct program_wish wish, const struct program_allocation **allocation);
/* Outside the gate. Adds a lot that is the driver's own to the ledger. */
void memory_note_outside(const struct lot *lot);
/* Frees all that a context had, now that it has ended. */
void memory_end_context(CUcontext context);
