/* The checksum of saved files, which docs/saved-format.md defines. It is a sum over blocks, so that threads
 * can take the blocks in any order. */
#pragma once

#include "common/base.h"

#define CHECKSUM_BLOCK (64 * KIB)

/* What some bytes add to the checksum of the whole. They start at `offset`, which is a multiple of
 * CHECKSUM_BLOCK, and end at another or at the end. */
uint64_t checksum_of(const void *bytes, size_t size, uint64_t offset);

/* For checksum.c. */
uint64_t checksum_block_avx2(const void *bytes, size_t size, uint64_t number);
