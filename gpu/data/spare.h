/* A *spare* is working memory that outlives its job by a second or two, since making it and mapping it in a
 * worker takes longer than a sort. Its bytes are not cleared, so it serves one user in one sandbox. Jobs that
 * are queued on one stream share it. A new server has none. */
#pragma once

#include "gpu/order/stream.h"

/* Unlocked. */
int spares_start(void);

/* Gives one of about that size that is none of `taken`, with no reference; or NULL. Unless it is `shared`, no
 * one else has it while there is a reference to it. */
struct storage *spare_find(const struct stream *stream, uint64_t size, bool shared,
                           struct storage *const *taken, size_t count);
/* Makes a spare of new memory that a job on the stream has. */
void spare_keep(const struct stream *stream, struct storage *storage, bool shared);
/* Frees those that no job has. */
void spares_drop(void);
