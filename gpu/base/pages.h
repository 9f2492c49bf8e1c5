/* Huge pages for a memfd that is about to be filled. Making and freeing small ones takes several times as
 * long as filling them. No byte changes, and where the kernel refuses, small pages serve. None of this needs
 * the lock. */
#pragma once

#include "common/base.h"

/* Makes each huge page that those bytes touch and nothing has yet. The mapping must hold all of each, at an
 * address from huge_range(). */
void pages_make(void *memory, size_t size);

/* The length that a file of `size` bytes needs for that, which is at most twice as much. */
uint64_t pages_room(uint64_t size);
/* Maps a part of a file at such an address, for munmap(); or gives NULL with an error. */
void *pages_map(int fd, uint64_t offset, size_t size);
