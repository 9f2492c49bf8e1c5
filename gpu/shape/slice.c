/* Slices and broadcasting, as arithmetic on a start and strides. */
#include "gpu/shape/slice.h"

static struct form as_slice(const struct form *form)
{
    struct form sliced = *form;
    sliced.slice = form_slice(form);
    sliced.sliced = true;
    sliced.plain = false;
    return sliced;
}

struct form form_crop(const struct form *form, const uint64_t *corner, const struct shape *box)
{
    if (shape_within(&form->shape, box))
        return *form;
    struct form crop = as_slice(form);
    crop.shape = *box;
    for (unsigned axis = 0; corner && axis < AXES_MAX; axis++)
        crop.slice.start += corner[axis] * (uint64_t)crop.slice.stride[axis];
    return crop;
}

struct form form_compact(const struct form *form)
{
    return form_make(form->type, &form->shape, form->layout == PITCHED ? PITCHED : LINEAR);
}

bool shape_broadcasts(const struct shape *from, const struct shape *to)
{
    for (unsigned axis = 0; axis < AXES_MAX; axis++)
        if (from->size[axis] != 1 && from->size[axis] != to->size[axis])
            return false;
    return true;
}

bool shape_join(struct shape *shape, const struct shape *other)
{
    struct shape both = shape->axes >= other->axes ? *shape : *other;
    for (unsigned axis = 0; axis < AXES_MAX; axis++)
        both.size[axis] = shape->size[axis] == 1 ? other->size[axis] : shape->size[axis];
    if (!shape_broadcasts(other, &both))
        return false;
    *shape = both;
    return true;
}

struct form form_broadcast(const struct form *form, const struct shape *shape)
{
    assert(shape_broadcasts(&form->shape, shape));
    if (shape_equal(&form->shape, shape))
        return *form;
    struct form wide = as_slice(form);
    wide.shape = *shape;
    for (unsigned axis = 0; axis < AXES_MAX; axis++)
        if (form->shape.size[axis] != shape->size[axis])
            wide.slice.stride[axis] = 0;
    return wide;
}

struct nest nest_over(const struct form *form)
{
    struct nest nest = {.axes = NEST_AXES, .size = {form->type.channels}};
    memcpy(nest.size + 1, form->shape.size, sizeof form->shape.size);
    return nest;
}

unsigned nest_add(struct nest *nest, const struct form *form)
{
    assert(nest->tracks < NEST_TRACKS);
    struct slice slice = form_slice(form);
    int64_t *stride = nest->stride[nest->tracks];
    stride[0] = form->type.channels > 1 ? slice.channel : 0;
    for (unsigned axis = 0; axis < AXES_MAX; axis++)
        stride[axis + 1] = form->shape.size[axis] > 1 ? slice.stride[axis] : 0;
    return nest->tracks++;
}

void nest_merge(struct nest *nest)
{
    unsigned kept = 0;
    for (unsigned axis = 0; axis < nest->axes; axis++) {
        if (nest->size[axis] == 1)
            continue;
        bool joins = kept > 0;
        for (unsigned i = 0; i < nest->tracks && joins; i++)
            joins = nest->stride[i][axis] == nest->stride[i][kept - 1] * (int64_t)nest->size[kept - 1];
        for (unsigned i = 0; i < nest->tracks && !joins; i++)
            nest->stride[i][kept] = nest->stride[i][axis];
        if (joins)
            nest->size[kept - 1] *= nest->size[axis];
        else
            nest->size[kept++] = nest->size[axis];
    }
    nest->axes = MAX(kept, 1);
}

/* Strides that are multiples of a period bring a form back to the same places within it. So two forms are
 * apart if what the other strides reach is, as the left and right halves of a picture are within its pitch.
 */
static bool apart_within(const struct form *a, const struct form *b, int64_t period)
{
    struct reach first = form_reach(a, period), second = form_reach(b, period);
    int64_t gap = ((second.begin - first.begin) % period + period) % period;
    return gap >= first.end - first.begin && period - gap >= second.end - second.begin;
}

bool forms_may_overlap(const struct form *a, const struct form *b)
{
    if (shape_count(&a->shape) == 0 || shape_count(&b->shape) == 0 || apart_within(a, b, NO_PERIOD))
        return false;
    struct slice slice = form_slice(a);
    for (unsigned axis = 0; axis < AXES_MAX; axis++)
        if (slice.stride[axis] != 0 && apart_within(a, b, llabs(slice.stride[axis])))
            return false;
    return true;
}

bool forms_coincide(const struct form *a, const struct form *b)
{
    struct slice first = form_slice(a), second = form_slice(b);
    for (unsigned axis = 0; axis < AXES_MAX; axis++)
        if (a->shape.size[axis] > 1 && first.stride[axis] != second.stride[axis])
            return false;
    return first.start == second.start && first.channel == second.channel && type_equal(a->type, b->type);
}
