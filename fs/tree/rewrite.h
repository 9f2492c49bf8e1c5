/* Giving a file the type and shape that came with its bytes.
 *
 * A *rewrite* follows a buffer that is being written from empty, or from a truncation to nothing. It learns a
 * form from the buffer that is copied into it, or from the extended attribute. The buffer takes that form
 * when its opener closes it, if it then holds just those bytes. So `cp a b` gives `b` the form of `a`, while
 * `cat a b > c` gives `c` none, and `cat slice* > volume` leaves the volume its own.
 *
 * All of it is under the server's lock, and every node here is a buffer's. */
#pragma once

#include "fs/tree/node.h"
#include "gpu/data/write.h"

#define FORM_ATTRIBUTE "user.gpufs.form"

/* It is plain if the buffer has no attribute. */
const struct form *form_attribute_get(const struct node *node);
/* Both wait. A value is such as "f32 640x480 pitched". The file must have as many bytes, or else none yet. */
int form_attribute_set(struct node *node, const char *value, size_t size);
int form_attribute_remove(struct node *node);

/* Waits. Before a write, a truncation or an allocation. A copy may have given a plain buffer its form early,
 * to pad the rows as they come, and this takes that back. */
int rewrite_interrupt(struct node *node);
/* After a truncation to `size`. */
void rewrite_note_truncation(struct node *node, uint64_t size);
/* After a write that ends at `end`. */
void rewrite_note_write(struct node *node, uint64_t end);

/* Waits. Before a copy into the buffer. A shaped one that is too small for its new form becomes plain. */
int rewrite_begin_copy(struct node *node, const struct node *source, const struct range_copy *copy);
/* `copied` is the result of buffer_copy_range(). */
void rewrite_end_copy(struct node *node, const struct node *source, const struct range_copy *copy,
                      int64_t copied);

/* Waits. For a close by the opener: whether a form is due, but the opener has another descriptor and so may
 * write more. A shell closes a copy around the `>&2` in `{ cat a; echo >&2; cat b; } > c`. */
bool rewrite_may_go_on(const struct handle *handle);
/* Waits. For the opener's last close: gives the buffer its form, if the bytes are all there. */
int rewrite_settle(struct node *node);
/* Waits. Likewise when the last writer has gone, which ends the rewrite. A failure goes to the log. */
void rewrite_finish(struct node *node, uid_t writer);
void rewrite_drop(struct node *node);

void code_rewrite(struct coder *coder, struct node *node);
