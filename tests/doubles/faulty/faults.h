/* A device 0 for tests, made of the cpu back end. It is as unforgiving as a GPU may be: new memory holds
 * junk, the server cannot touch it, and copies happen only when they are waited for. It runs a GPU's own
 * kernels, in blocks of many threads, and a misaligned word faults. It also fails calls on request. */
#pragma once

#include "gpu/device/backend.h"

/* Counts a call, and fails it with `code` if it is the one that the test chose. */
int fault_at(const char *call, int code);
#define MAY_FAIL(code) TRY(fault_at(__func__, code))

/* In the server, device addresses carry this bit, so that using one as a pointer crashes. */
#define DEVICE_TAG (UINT64_C(1) << 62)

static inline uint64_t untagged(uint64_t address)
{
    return address & ~DEVICE_TAG;
}

/* Whether this process runs kernels, which need true addresses. */
extern bool is_worker;

/* Each replaces its share of a table that starts as the cpu's. */
void wrap_lanes(struct backend *backend);
void wrap_engine(struct backend *backend);
