/* What happens at each of the program's calls to the driver. */
#pragma once

#include "common/base.h"

/* Every function of the driver's is called as if it had these parameters. On x86-64 and aarch64 an integer, a
 * pointer or a structure then arrives where it was put, and what is passed beyond a function's own is never
 * used. The few that take a float are harmless, and so never come this way. */
/* clang-format off */
#define WORDS(type) \
    type a0, type a1, type a2, type a3, type a4, type a5, type a6, type a7, type a8, type a9, type a10, \
    type a11, type a12, type a13, type a14, type a15, type a16, type a17
/* clang-format on */
typedef int driver_function(WORDS(uint64_t));

/* One version and variant of one function. */
struct call {
    const char *symbol; /* as the driver exports it, such as "cuMemcpyHtoD_v2_ptds" */
    const struct rule *rule;
    bool per_thread; /* stream 0 is the thread's own */
    driver_function *_Atomic function;
};

/* Fills in the rest of one that has its symbol. False if it is harmless, and so needs none of this. */
bool call_prepare(struct call *call, driver_function *function);

/* Makes the call that is `chosen`, by its rule. */
extern _Thread_local struct call *chosen;
int call_chosen(WORDS(uint64_t));

/* A *hook* runs in place of a function, and has the parameters of the longest that it serves. It calls
 * the very version and variant that the program asked for as REAL(its own name). */
extern _Thread_local const struct call *hooked;
#define REAL(hook) ((__typeof__(hook) *)(void *)hooked->function)

/* A hook's result for CUDA_ERROR_OUT_OF_MEMORY when the mount has already made all the room that it can. */
#define NO_ROOM_IN_MOUNT (-1)

/* For a hook: names the default stream that its variant means by 0. */
struct CUstream_st *explicit_stream(struct CUstream_st *stream);
/* For a hook that runs outside the gate: program_enter(), with an error of CUDA's. */
int gate_enter(void);
