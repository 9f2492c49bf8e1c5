/* A libcuda.so.1 with two GPUs whose memory is memfds. It refuses what NVIDIA documents that its driver
 * refuses, copies at once, and loads kernels but runs only the one in work.c. These words in GPUFS_STAND_IN
 * change it:
 *
 *   peers       the GPUs have peer access
 *   peer-limit  they say so, but granting access fails, as when a GPU has too many peers
 *   mig         they are two MIG instances of one GPU
 *   no-export   device 1 cannot export memory
 *   old-gpu     device 1 has compute capability 3.0, and not 8.0
 *   new-gpu     device 1 has 99.0
 *   exclusive   device 1 is in exclusive-process mode
 *   prohibited  device 1 takes no context
 *   crowded     other programs leave 32 MiB in all
 *   no-read-only  host memory cannot be registered as read-only
 *   overheads   a context, a module, a kernel's first launch and a plan of cuFFT each take 4 MiB
 *   integrated  their memory is the host's RAM
 *   driver=N    the driver serves that CUDA version, such as 12020
 *   values      a launch also notes its module's last variable, or with none, 64 bytes of its first argument
 *
 * It appends the calls that tests look for to the file named by GPUFS_STAND_IN_LOG.
 *
 * The GPUs are `a` and `b`. A file of that name with ".gpus" after it lists those that a new process finds,
 * in their order. A `!` at its end says that they were reset, so that no earlier memory can be imported. */
#pragma once

#include <cuda.h>
#include <stdbool.h>

#define GPUS 2

struct CUctx_st {
    int device;
    bool open;
    int retains;
};

struct CUstream_st {
    CUcontext context;
};

extern _Thread_local CUcontext current;

bool has_switch(const char *word);
bool exports_memory(int device);
int capability(int device);
/* The letters of the GPUs that this process has, by their indices. */
extern char listed_gpus[GPUS + 2];
extern bool was_reset;
/* False if there is no room for it. It lasts as long as the process. */
bool take_overhead(void);
/* Invalidates a capture that is under way: `always`, or unless this thread is relaxed. Returns whether it
 * did. */
bool ruins_capture(bool always);
/* Queues the kernel `add_slowly`. */
CUresult work_launch(void **values);
/* Waits for those, and gives the fault of any. */
CUresult work_wait(void);
/* Adds 1 to each word. False if some are not mapped. */
bool add_to_words(CUdeviceptr address, size_t count);
void free_memory_of(CUcontext context);
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define REQUIRE(condition, error)                                                                            \
    do {                                                                                                     \
        if (!(condition))                                                                                    \
            return CUDA_ERROR_##error;                                                                       \
    } while (0)
#define REQUIRE_DEVICE(device)                                                                               \
    REQUIRE((device) >= 0 && (device) < GPUS && listed_gpus[device], INVALID_DEVICE)
#define REQUIRE_CONTEXT(context) REQUIRE((context) && (context)->open, INVALID_CONTEXT)
#define REQUIRE_STREAM(stream)                                                                               \
    REQUIRE(current && ((stream) <= CU_STREAM_PER_THREAD || (stream)->context == current), INVALID_CONTEXT)
