/* Planning and applying changes to a buffer's form or device. */
#include "gpu/data/change.h"

#include "gpu/order/guests.h"

static const struct form *begin(struct change *change, struct buffer *buffer)
{
    *change = (struct change){.buffer = buffer, .revision = buffer->revision, .device = buffer->device};
    change->from = content_ref(&buffer->content);
    change->owner = change->from.storage->account->uid;
    return &change->from.form;
}

static int stay(struct change *change, const struct form *form)
{
    TRY(device_check_form(change->device, form));
    change->to = (struct content){*form, storage_ref(change->from.storage)};
    return 0;
}

static int move(struct change *change, const struct form *form)
{
    TRY(buffer_check_detached(change->buffer));
    struct form asked = *form;
    asked.managed = change->from.storage->managed;
    asked.unmanaged = !asked.managed;
    TRY(content_create(change->device, change->owner, &asked, &change->to));
    if (form->plain)
        change->to.form.room = form->shape;
    return 0;
}

/* Whether every element that both forms have is at the same address in each. */
static bool same_addresses(const struct form *a, const struct form *b)
{
    uint64_t strides_a[AXES_MAX], strides_b[AXES_MAX];
    form_strides(a, strides_a);
    form_strides(b, strides_b);
    for (unsigned axis = 0; axis < AXES_MAX; axis++)
        if (strides_a[axis] != strides_b[axis] && MIN(a->shape.size[axis], b->shape.size[axis]) > 1)
            return false;
    return true;
}

static struct shape larger_of(struct shape a, const struct shape *b)
{
    for (unsigned axis = 0; axis < AXES_MAX; axis++)
        a.size[axis] = MAX(a.size[axis], b->size[axis]);
    return a;
}

static int check_axes(const struct form *form, const struct shape *shape)
{
    if (shape->axes != form->shape.axes)
        return fail(EINVAL, "the buffer has %u axes and %s has %u: only reshape changes their number",
                    form->shape.axes, shape_name(shape).text, shape->axes);
    return 0;
}

int plan_resize(struct change *change, struct buffer *buffer, const struct shape *shape, const void *element)
{
    const struct form *old = begin(change, buffer);
    TRY(check_axes(old, shape));
    if (change->from.storage->loans)
        return buffer_check_detached(buffer);
    struct form form = *old;
    form.shape = *shape;
    bool fits = shape_within(shape, &old->room);
    if (old->plain) {
        fits = shape_within(&old->shape, shape) && storage_stretch(change->from.storage, shape->size[0]);
        form.room = *shape;
    } else if (!fits) {
        /* Room that was reserved, rather than left over from the old shape, is kept. */
        struct form tight = form_make(old->type, &old->shape, old->layout);
        struct shape room = shape_equal(&tight.room, &old->room) ? *shape : larger_of(old->room, shape);
        form_set_room(&form, &room);
    }
    /* A plain buffer's spare memory is safe to count on only while no truncation is queued. */
    if (old->plain && storage_uses(change->from.storage))
        fits = false;
    if (fits && same_addresses(old, &form))
        TRY(stay(change, &form));
    else
        TRY(move(change, &form));
    change->op = edit_resize(&change->to, &change->from, element);
    return 0;
}

int plan_lengthening(struct change *change, struct buffer *buffer, uint64_t added)
{
    struct form form = *begin(change, buffer);
    unsigned slowest = form.shape.axes - 1;
    assert(form.shape.axes > 0 && !form.plain);
    TRY(storage_check_reachable(change->from.storage));
    uint64_t length = form.shape.size[slowest] = size_add(form.shape.size[slowest], added);
    if (shape_within(&form.shape, &form.room)) {
        TRY(stay(change, &form));
    } else {
        /* The spare room halves until it fits, so that even a device that is nearly full sees few moves. */
        struct shape room = form.shape;
        int result = -ENOSPC;
        for (uint64_t share = length; share > 0 && (result == -ENOSPC || result == -EDQUOT); share /= 2) {
            room.size[slowest] = size_add(length, share / 2);
            form_set_room(&form, &room);
            result = move(change, &form);
        }
        TRY(result);
    }
    change->op = edit_resize(&change->to, &change->from, NULL);
    return 0;
}

static int plan_room(struct change *change, const struct shape *room, bool needed)
{
    struct form form = change->from.form;
    form_set_room(&form, room);
    if (needed)
        TRY(move(change, &form));
    else
        TRY(stay(change, &change->from.form));
    change->op = edit_resize(&change->to, &change->from, NULL);
    return 0;
}

int plan_reserve(struct change *change, struct buffer *buffer, const struct shape *room)
{
    const struct form *old = begin(change, buffer);
    TRY(check_axes(old, room));
    struct shape larger = larger_of(old->room, room);
    bool fits =
        old->plain ? storage_stretch(change->from.storage, room->size[0]) : shape_within(room, &old->room);
    return plan_room(change, &larger, !fits);
}

int plan_shrink(struct change *change, struct buffer *buffer)
{
    const struct form *old = begin(change, buffer);
    struct form tight = form_make(old->type, &old->shape, old->layout);
    const struct block *block = &change->from.storage->block;
    uint64_t size = form_span(&tight), held = block->size + block->spare;
    bool spare = held > round_up(size, GRANULE) ||
                 (!change->from.storage->attached && held >= 2 * MAX(size, 256) && !old->pinned);
    return plan_room(change, &old->shape, spare || !shape_equal(&tight.room, &old->room));
}

static bool same_rows(const struct form *old, const struct form *next)
{
    struct grid a = form_grid(old), b = form_grid(next);
    return old->layout == PITCHED && next->layout == PITCHED && a.pitch == b.pitch &&
           a.width * type_size(old->type) == b.width * type_size(next->type) && a.slice == a.pitch * a.height;
}

int plan_reshape(struct change *change, struct buffer *buffer, const struct form *form)
{
    const struct form *old = begin(change, buffer);
    struct form next = *form;
    next.pinned = old->pinned;
    if (form_bytes(&next) != form_bytes(old))
        return fail(EINVAL, "the buffer has %" PRIu64 " bytes, and %s of %s has %" PRIu64, form_bytes(old),
                    shape_name(&next.shape).text, type_name(next.type).text, form_bytes(&next));
    bool both_dense = form_is_dense(old) && form_is_dense(&next);
    if (form_span(&next) <= form_span(old) && (both_dense || same_rows(old, &next)))
        TRY(stay(change, &next));
    else
        TRY(move(change, &next));
    change->op = edit_copy_bytes(&change->to, &change->from);
    return 0;
}

/* A plain buffer's memory must be zero past its end, which only new memory is sure to be. */
int plan_recast(struct change *change, struct buffer *buffer, const struct form *form)
{
    uint64_t size = form_bytes(&buffer->content.form);
    if (!form->plain && form_bytes(form) == size)
        return plan_reshape(change, buffer, form);
    const struct form *old = begin(change, buffer);
    struct form next = *form;
    next.pinned = old->pinned && !form->plain;
    TRY(move(change, &next));
    change->op = edit_copy_bytes(&change->to, &change->from);
    return 0;
}

int plan_migration(struct change *change, struct buffer *buffer, struct device *device)
{
    const struct form *old = begin(change, buffer);
    change->device = device;
    return plan_room(change, &old->room, true);
}

/* Writers wait meanwhile, since a file that kept growing would never be as it was planned. The plan is good
 * for as long as the caller keeps the lock. */
int plan_withdrawal(struct change *change, struct buffer *buffer, uid_t owner)
{
    begin(change, buffer);
    change->owner = owner;
    AUTO(use_end) struct use use = {0};
    TRY(use_begin(&use, change->from.storage, UPDATE, 0, ALL_BYTES));
    if (buffer->revision != change->revision)
        return -ERESTART;
    change->from.form = buffer->content.form;
    struct shape room = change->from.form.room;
    if (change->from.form.plain)
        room.size[0] = MAX(room.size[0], use.storage->block.size);
    uses_pause(&use, 1);
    return plan_room(change, &room, true);
}

int change_check(const struct change *change)
{
    const struct buffer *buffer = change->buffer;
    if (buffer->revision != change->revision ||
        !shape_equal(&buffer->content.form.shape, &change->from.form.shape))
        return fail(ERESTART, "the buffer changed meanwhile");
    bool shrinks = !shape_within(&change->from.form.shape, &change->to.form.shape) &&
                   form_bytes(&change->from.form) != form_bytes(&change->to.form);
    return change->to.storage != change->from.storage || shrinks ? buffer_check_detached(buffer) : 0;
}

static void swap_in(struct change *change, const struct content *content)
{
    struct content held = content_ref(content);
    struct device *other = change->buffer->device;
    buffer_set(change->buffer, &held);
    change->buffer->device = change->device;
    change->device = other;
    change->revision = change->buffer->revision;
}

void change_undo(struct change *change)
{
    if (change->buffer->revision == change->revision)
        swap_in(change, &change->from);
    change->from.storage->first_served = change->from.storage->account->uid;
}

/* Alters the buffer, and gives the op that makes that true, with a reference to the stream for it. The buffer
 * cannot be used until the op has run, so it stays out of any stream but its owner's. */
static struct op *take_effect(struct change *change, struct stream **stream)
{
    struct op *op = change->op;
    change->op = NULL;
    op->vital = op->quick = true;
    swap_in(change, &change->to);
    if (change->owner != change->from.storage->first_served)
        guests_serve_first(change->from.storage, change->owner);
    bool owners = *stream && (*stream)->account->uid == change->owner;
    *stream = owners ? stream_ref(*stream) : stream_new(change->buffer->device, NULL);
    return op;
}

int change_apply(struct change *change, struct stream *stream)
{
    TRY(change_check(change));
    struct op *op = take_effect(change, &stream);
    int result = op_submit(op, stream);
    stream_unref(stream);
    if (result < 0)
        change_undo(change);
    return result;
}

void change_queue(struct change *change, struct stream *stream)
{
    struct op *op = take_effect(change, &stream);
    op_queue(op, stream);
    stream_unref(stream);
}

void change_clear(struct change *change)
{
    if (change->op)
        op_discard(change->op);
    change->op = NULL;
    content_clear(&change->from);
    content_clear(&change->to);
}
