/* Copies between a content and host memory, or another content, in order with other work. */
#pragma once

#include "gpu/memory/box.h"
#include "gpu/memory/slot.h"
#include "gpu/order/use.h"

/* Waits. Begins a use of a content, and fails if it reads bad data or the memory has been cut short. */
int content_begin(struct use *use, const struct content *content, enum access access, uint64_t begin,
                  uint64_t end);

/* A write to a slice keeps the rest, which must therefore be good. */
static inline enum access content_access(const struct content *content, enum access access)
{
    return content->form.sliced ? access | READ : access;
}

/* Both wait, until the bytes have arrived. */
int content_read(const struct content *content, uint64_t offset, uint64_t size, void *to);
int content_write(const struct content *content, uint64_t offset, uint64_t size, const void *from);

/* These wait, and are for the holder of a use of those bytes. */
int content_transfer(const struct content *content, uint64_t offset, uint64_t size, void *host,
                     enum access access);
/* Leaves the upload in flight. The bytes lie in `slot`. */
int content_upload(const struct content *content, uint64_t offset, uint64_t size, const void *from,
                   struct slot *slot);
/* Likewise, into the slot's payload. */
int content_download(const struct content *content, uint64_t offset, uint64_t size, struct slot *slot);

/* Gives the file's bytes if they lie side by side in the host's memory, or else NULL. Locked or not. */
const char *content_at_hand(const struct content *content);

extern const struct record_kind upload_records;

/* The rest are called unlocked, by the holder of a use, and return when the copy is done. */

struct run content_run(const struct content *content, uint64_t offset, uint64_t size);
int transfer_run(const struct content *content, uint64_t offset, uint64_t size, void *host,
                 enum access access);
/* The host makes its memory only as that is touched, so this speeds a write. All but transfer_box() call it.
 */
void content_make_pages(const struct content *content, uint64_t offset, uint64_t size);
/* The host's side is dense. */
int transfer_box(const struct content *content, const uint64_t *corner, const struct shape *box, void *host,
                 enum access access);
/* Copies a file's bytes to another's, whatever their layouts. */
int transfer_between(const struct content *to, uint64_t to_offset, const struct content *from,
                     uint64_t from_offset, uint64_t size);
