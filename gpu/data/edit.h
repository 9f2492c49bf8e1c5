/* Edits: the ops that the server does itself, with copies and fills. Each function makes an op to submit. */
#pragma once

#include "gpu/data/transfer.h"
#include "gpu/order/stream.h"

/* These two take slices. A copy's have the same type and sizes, and may overlap. */
struct op *edit_fill(const struct content *content, const void *element);
struct op *edit_copy(const struct content *to, const struct content *from);
/* Copies a file's first bytes, as many as both have. */
struct op *edit_copy_bytes(const struct content *to, const struct content *from);
/* Elements keep their coordinates, and new ones get `element`. Both may have one storage and one layout.
 * `from` may be a slice. */
struct op *edit_resize(const struct content *to, const struct content *from, const void *element);
/* Zeroes from `size` to the end, and gives a plain buffer's spare memory back. */
struct op *edit_truncate(const struct content *content, uint64_t size);
/* Logs `text` when the stream gets there. */
struct op *edit_note(const char *text);
/* Does nothing but take its turn. */
struct op *edit_nothing(void);

/* Adds what an edit does to its op's record, if it may be begun again, and returns whether it may. Any op can
 * be written, and is read into one from edit_nothing(). */
bool code_edit(struct coder *coder, struct op *op);
extern const struct record_kind op_records;

/* Whether the calling thread's user may leave one more such op queued on a content. */
int edit_admit_alone(const struct content *content);
/* Waits. Submits an op that belongs to no directory. */
int edit_submit_alone(struct op *op, struct device *device);
