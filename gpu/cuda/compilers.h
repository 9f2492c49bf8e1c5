/* The two compilers behind the CUDA toolchain. */
#pragma once

#include "gpu/device/compiling.h"

/* What to make: PTX, which the driver translates, or a cubin. */
struct architecture {
    int number;
    bool ptx;
};

/* Each fills in the image, and with a kernel named, the assembly, its entry and the probe's symbol. They
 * fail as a toolchain's compile() does. */
int nvrtc_compile(struct architecture, const struct sources *, const char *kernel, struct compiled *,
                  struct blob *log);
int nvcc_compile(struct architecture, const struct sources *, const char *kernel, struct compiled *,
                 FILE *log);

int nvrtc_identify(FILE *out);
void nvcc_identify(FILE *out);

/* Comes before any compile. For a GPU newer than the compilers, it gives an older target. */
int nvrtc_nearest_target(int target);
/* Fails with ENOTSUP, and says why, if nvcc is missing or is not to be given the source's options. */
int nvcc_check(const struct sources *sources);

bool names_standard(const struct sources *sources);
/* Returns the symbols of the kernels in PTX, one a line, to be freed. */
char *list_entries(const char *ptx);
