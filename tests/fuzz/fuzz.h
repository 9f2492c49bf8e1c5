/* What the fuzz targets share. */
#pragma once

#include "gpu/base/text.h"

#include <assert.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The input up to its first NUL, in an allocation of just that size, so that any overrun shows. */
static inline char *text_of(const uint8_t *data, size_t size)
{
    return must(strndup(size ? (const char *)data : "", size));
}

/* Whether a call succeeded. One that failed must have given an errno and a new message. */
#define ACCEPTED(call) (error_set("%s", ""), accepted(call))

static inline bool accepted(int64_t result)
{
    assert(result >= 0 || (result > -4096 && *error_text()));
    return result >= 0;
}
