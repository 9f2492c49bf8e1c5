/* Digests, by xxHash. */
#include "gpu/base/digest.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

void digest_add(struct digest *digest, const void *bytes, size_t size)
{
    XXH128_hash_t chained[] = {{digest->low, digest->high}, XXH3_128bits(bytes, size)};
    XXH128_hash_t hash = XXH3_128bits(chained, sizeof chained);
    *digest = (struct digest){hash.low64, hash.high64};
}

uint64_t digest_short(uint64_t before, const void *bytes, size_t size)
{
    return XXH3_64bits_withSeed(bytes, size, before);
}
