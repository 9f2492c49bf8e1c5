/* A digest tells things apart by 128 bits. It starts as zeros, and takes in one piece after another. */
#pragma once

#include "common/base.h"

struct digest {
    uint64_t low, high;
};

void digest_add(struct digest *digest, const void *bytes, size_t size);
