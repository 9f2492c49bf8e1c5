/* A digest tells things apart by 128 bits. It starts as zeros, and takes in one piece after another. */
#pragma once

#include "common/base.h"

struct digest {
    uint64_t low, high;
};

void digest_add(struct digest *digest, const void *bytes, size_t size);
/* Likewise for one of 64 bits, which starts as 0. Records hold these, so it must never change. */
uint64_t digest_short(uint64_t before, const void *bytes, size_t size);
