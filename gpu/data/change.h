/* Changes to a buffer's form or device. Planning one takes any memory that it needs, and alters nothing;
 * applying it alters the buffer at once, and queues the move of its data. */
#pragma once

#include "gpu/data/buffer.h"
#include "gpu/data/edit.h"

struct change {
    struct buffer *buffer;
    uint64_t revision;
    struct content from, to;
    struct device *device;
    uid_t owner;
    struct op *op;
};

/* All of these wait. */
int plan_resize(struct change *change, struct buffer *buffer, const struct shape *shape, const void *element);
/* Adds zeros along the slowest axis. A buffer that has to move gets room for more, if there is any. */
int plan_lengthening(struct change *change, struct buffer *buffer, uint64_t added);
int plan_reserve(struct change *change, struct buffer *buffer, const struct shape *room);
int plan_shrink(struct change *change, struct buffer *buffer);
int plan_reshape(struct change *change, struct buffer *buffer, const struct form *form);
/* As plan_reshape(), but the form may be plain, or of another size, and then keeps the first bytes. */
int plan_recast(struct change *change, struct buffer *buffer, const struct form *form);
int plan_migration(struct change *change, struct buffer *buffer, struct device *device);

/* For a change of rights: moves the bytes out of reach of whoever has mapped them, or has work queued. */
int plan_withdrawal(struct change *change, struct buffer *buffer, uid_t owner);

/* ERESTART if the buffer has changed since it was planned, and EBUSY if an attachment forbids it. */
int change_check(const struct change *change);
/* Waits. `stream` may be NULL. If the data is moved at once and that fails, the buffer is as it was. */
int change_apply(struct change *change, struct stream *stream);
/* Likewise, for a change that has just passed its check. It does not wait, so other ops can follow at once.
 */
void change_queue(struct change *change, struct stream *stream);
/* Puts the buffer back as it was, unless it has changed again. */
void change_undo(struct change *change);
/* Follows every plan, whether or not it worked. */
void change_clear(struct change *change);
