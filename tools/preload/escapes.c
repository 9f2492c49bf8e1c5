/* Keeping a process awake once its memory has gone where the gate cannot see. */
#include "tools/preload/escapes.h"

#include "tools/preload/caller.h"
#include "tools/preload/calls.h"
#include "tools/preload/ledger.h"

#include <pthread.h>

/* The runtime and the math libraries ask for the driver's private functions too, but do their work by the
 * public ones. These libraries drive other engines: ray tracing, video and storage. */
#define OTHER_ENGINES "lib@(nvoptix|nvcuvid|nvidia-encode|nvidia-opticalflow|cufile).so*"

/* A child of fork() has the same libraries. */
static void keep_children_awake(void)
{
    pthread_atfork(NULL, NULL, program_stay_awake);
}

int escape_note(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, keep_children_awake);
    int result = gate_enter();
    if (result != CUDA_SUCCESS)
        return result;
    program_stay_awake();
    program_leave();
    return CUDA_SUCCESS;
}

static int note_if_in_mount(uint64_t address, size_t size)
{
    struct lot lot;
    return ledger_find_within(address, size, &lot) && lot.allocation ? escape_note() : CUDA_SUCCESS;
}

int hook_private_table(const void **table, const void *id)
{
    int result = REAL(hook_private_table)(table, id);
    if (result == CUDA_SUCCESS && caller_is_in(OTHER_ENGINES))
        return escape_note();
    return result;
}

int hook_lend_range(void *handle, uint64_t address, size_t size, int type, uint64_t flags)
{
    return REAL(hook_lend_range)(handle, address, size, type, flags) ?: note_if_in_mount(address, size);
}

int hook_multicast_range(uint64_t group, size_t offset, uint64_t address, size_t size, uint64_t flags)
{
    return REAL(hook_multicast_range)(group, offset, address, size, flags) ?: note_if_in_mount(address, size);
}
