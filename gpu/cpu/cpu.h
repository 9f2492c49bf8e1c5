/* What the parts of the cpu back end share. */
#pragma once

#include "gpu/device/backend.h"

#define CPU_ENTRY "gpufs_entry"

void cpu_copy(const struct copy *copy);

extern const struct engine cpu_engine;
extern const struct toolchain cpu_toolchain;

/* Fails with ENOTSUP if the compiler's words show that the source needs a GPU, and says for what. */
int cpu_explain_lack(const char *words, const struct sources *sources);
