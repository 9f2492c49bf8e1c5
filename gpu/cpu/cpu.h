/* What the parts of the cpu back end share. */
#pragma once

#include "gpu/device/backend.h"

#define CPU_ENTRY "gpufs_entry"

void cpu_copy(const struct copy *copy);

int cpu_plan_create(void *queue, const struct transform *transform, void **plan, uint64_t *bytes);
void cpu_plan_destroy(void *plan);
void cpu_plan_run(void *plan, uint64_t from, uint64_t to);

extern const struct engine cpu_engine;
extern const struct toolchain cpu_toolchain;

/* Fails with ENOTSUP if the compiler's words show that the source needs a GPU, and says for what. */
int cpu_explain_lack(const char *words, const struct sources *sources);
