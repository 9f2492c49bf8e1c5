/* The parts of the compiler process. */
#pragma once

#include "gpu/base/digest.h"
#include "gpu/base/text.h"

/* Answers are kept in the user's ~/.cache/gpufs. Where that cannot be used, nothing is kept. `key` is of all
 * that the answer depends on. */
bool cache_load(struct digest key, struct blob *answer);
void cache_store(struct digest key, const struct blob *answer);

/* Of the headers that a source reaches on the host by absolute paths and by -I, as they are now. */
int host_headers_digest(const struct blob *source, struct digest *digest);

/* Prints the lines that signature_lay_out() reads, from an image of the probe with debugging information. */
int layout_print(const struct blob *image, FILE *out);

/* What a C++ symbol says about a kernel. `parameters` lies in the memory of `name`, which is to be freed. It
 * is NULL for a C name, which says nothing about them. */
char *symbol_name(const char *mangled, const char **parameters);
/* Of the kernel that an instance of gpufs_probe is about, among symbols that have a line each. To be freed.
 * NULL if there is no such instance. */
char *symbols_probed(char *symbols);
/* Whether two spellings of a kernel's name differ only in blanks. */
bool same_name(const char *a, const char *b);
