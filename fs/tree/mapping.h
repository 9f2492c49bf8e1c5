/* What a shared mapping has stored.
 *
 * The kernel writes back whole pages, which would undo whatever else had changed them since it read them. So
 * while a buffer is open for reading and writing, the server keeps a *baseline* of each page that it gives to
 * the page cache, and takes from a write-back only the bytes that differ from it.
 *
 * Baselines are not in the records. A new server has the kernel write back and drop those pages at once, and
 * a page with no baseline is taken whole. All of it is under the server's lock. */
#pragma once

#include "fs/tree/node.h"

/* Before these bytes go to the page cache. Does nothing unless someone could store into them. */
void mapping_note_read(struct node *node, uint64_t offset, const unsigned char *bytes, size_t size);
/* After the kernel has itself put a write's bytes in its pages. */
void mapping_note_write(struct node *node, uint64_t offset, const unsigned char *bytes, size_t size);
/* Turns the `pages` of a write-back into what the file is to hold, given what it holds at `present`. */
void mapping_merge(struct node *node, uint64_t offset, unsigned char *pages, const unsigned char *present,
                   size_t size);
/* The bytes from `offset` on have been replaced, and so have the stores to them that are not yet written
 * back. The caller has the kernel drop its pages before it answers. */
void mapping_supersede(struct node *node, uint64_t offset);
/* Waits. After a read: if the baselines take too much of their user's memory, lets go of them, once
 * `drop_pages` has made the kernel let go of the pages. */
void mapping_trim(struct node *node, void (*drop_pages)(const struct node *, uint64_t offset, uint64_t size));
/* Waits. Before a read: keeps a mapping from outrunning a trim. */
void mapping_await_trim(const struct node *node);
void mapping_drop(struct node *node);
