/* Compilers' answers, kept in the user's ~/.cache/gpufs. Where that cannot be used, nothing is kept. */
#pragma once

#include "gpu/base/text.h"

/* `key` is all that the answer depends on. */
bool cache_load(const struct blob *key, struct blob *answer);
void cache_store(const struct blob *key, const struct blob *answer);
