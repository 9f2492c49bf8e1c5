/* What the toolchains share: the text that asks for a kernel, and running a compiler that works on files. */
#pragma once

#include "gpu/device/backend.h"

/* Whether the kernel is one of gpufs's own, whose source no user wrote. */
static inline bool is_built_in(const char *kernel)
{
    return after_prefix(kernel, "gpufs::") != NULL;
}

/* These return text to free. The lines that include the source: */
char *unit_includes(const struct sources *sources);
/* The instance of the probe for a kernel at `address`, which is an expression: */
char *unit_probe(const struct sources *sources, const char *address);
/* For a compiler that gives no symbols by itself: a whole unit, which defines that instance, and an array
 * UNIT_ADDRESSES of the kernel and the variables. */
#define UNIT_ADDRESSES "gpufs_addresses"
char *unit_whole(const struct sources *sources, const char *kernel, const char *specifiers);

/* Frees the lists that sources_add() has made. */
void sources_clear(struct sources *sources);
void compiled_add_variable(struct compiled *compiled, const char *symbol, size_t length);
void compiled_clear(struct compiled *compiled);

/* Makes a temporary folder the current one. It goes at scratch_leave(), or when this process is killed. One
 * that starts as zeros may be left even if it could not be entered. */
struct scratch {
    pid_t sweeper;
    int lifeline;
};
int scratch_enter(struct scratch *scratch);
void scratch_leave(struct scratch *scratch);

/* The rest work in the current folder. */
int scratch_write(const char *name, const char *text);
int scratch_read(const char *name, struct blob *bytes);
/* Runs a program, and copies what it prints to `out`. EINVAL if it fails, and EIO if it cannot be run. */
int scratch_run(char *const *words, FILE *out);
