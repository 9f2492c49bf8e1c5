/* Shapes and layouts. */
#include "gpu/shape/form.h"

#include "gpu/base/text.h"

const char *const layout_names[3] = {"linear", "pitched", "array"};

struct shape shape_of(uint32_t axes, const uint64_t *width_first)
{
    struct shape shape = {.axes = axes};
    for (uint32_t axis = 0; axis < AXES_MAX; axis++)
        shape.size[axis] = axis < axes ? width_first[axis] : 1;
    return shape;
}

/* Returns how many sizes there are, or -1. A NumPy shape may have brackets, and a last comma. */
static int scan_sizes(const char *cursor, bool numpy, uint64_t sizes[AXES_MAX])
{
    const char *end = numpy && *cursor == '(' ? ")" : "";
    int count = 0;
    for (cursor += strlen(end); strcmp(cursor, end) != 0; count++) {
        if (count == AXES_MAX || !scan_count(&cursor, &sizes[count]))
            return -1;
        if (numpy && *cursor == ',')
            cursor += 1 + strspn(cursor + 1, " ");
        else if (!numpy && (*cursor == 'x' || *cursor == 'X') && cursor[1])
            cursor++;
        else if (strcmp(cursor, end) != 0)
            return -1;
    }
    return count > 0 || *end ? count : -1;
}

int shape_parse(const char *text, struct shape *shape)
{
    uint64_t sizes[AXES_MAX];
    bool numpy = strpbrk(text, ",(") != NULL;
    int axes = scan_sizes(text, numpy, sizes);
    if (axes < 0 || (!numpy && axes > 3))
        return fail(EINVAL, "bad shape \"%s\": expected W, WxH, WxHxD or N,N,…%s", text,
                    numpy ? " with at most 8 axes" : "");
    *shape = shape_of((uint32_t)axes, sizes);
    for (int axis = 0; numpy && axis < axes; axis++)
        shape->size[axis] = sizes[axes - 1 - axis];
    shape->as_extent = !numpy && axes > 1;
    return 0;
}

static struct shape_name join_sizes(const struct shape *shape, bool numpy)
{
    struct shape_name name = {"()"};
    const char *separator = numpy ? "," : "x";
    size_t length = 0;
    for (uint32_t i = 0; i < shape->axes; i++)
        length += (size_t)snprintf(name.text + length, sizeof name.text - length, "%s%" PRIu64,
                                   i > 0 ? separator : "", shape->size[numpy ? shape->axes - 1 - i : i]);
    return name;
}

struct shape_name shape_numpy(const struct shape *shape)
{
    return join_sizes(shape, true);
}

struct shape_name shape_name(const struct shape *shape)
{
    return join_sizes(shape, shape->axes > 3);
}

struct shape_name shape_spelled(const struct shape *shape)
{
    return join_sizes(shape, !shape->as_extent || shape->axes > 3);
}

struct shape_name form_axes_name(const struct form *form)
{
    struct shape_name name = shape_spelled(&form->shape), numpy = shape_numpy(&form->shape);
    size_t length = strlen(name.text), room = sizeof name.text - length;
    int shown = form->shape.axes ? 80 : 0;
    if (form->type.channels > 1)
        snprintf(name.text + length, room, " of %s (to an index, %.*s%s%u)", type_name(form->type).text,
                 shown, numpy.text, shown ? "," : "", form->type.channels);
    else if (form->shape.as_extent)
        snprintf(name.text + length, room, " (to an index, %.*s)", shown, numpy.text);
    return name;
}

static uint64_t count_from(const struct shape *shape, unsigned first_axis)
{
    uint64_t count = 1;
    for (unsigned axis = first_axis; axis < AXES_MAX; axis++)
        count = size_mul(count, shape->size[axis]);
    return count;
}

uint64_t shape_count(const struct shape *shape)
{
    return count_from(shape, 0);
}

bool shape_equal(const struct shape *a, const struct shape *b)
{
    return a->axes == b->axes && memcmp(a->size, b->size, sizeof a->size) == 0;
}

bool shape_within(const struct shape *inner, const struct shape *outer)
{
    for (unsigned axis = 0; axis < AXES_MAX; axis++)
        if (inner->size[axis] > outer->size[axis])
            return false;
    return true;
}

int layout_parse(const char *text, uint8_t *layout)
{
    for (*layout = 0; *layout < COUNT(layout_names); ++*layout)
        if (strcmp(text, layout_names[*layout]) == 0)
            return 0;
    return fail(EINVAL, "bad layout \"%s\": expected linear, pitched or array", text);
}

struct form form_plain(uint64_t bytes)
{
    struct shape shape = shape_of(1, &bytes);
    return (struct form){.type = {U8, 1}, .plain = true, .shape = shape, .room = shape};
}

struct form form_make(struct type type, const struct shape *shape, enum layout layout)
{
    struct form form = {.type = type, .layout = (uint8_t)layout, .shape = *shape};
    form_set_room(&form, shape);
    return form;
}

static uint64_t aligned_row(const struct form *form)
{
    return round_up(size_mul(form->room.size[0], type_size(form->type)), PITCH_ALIGNMENT);
}

void form_set_room(struct form *form, const struct shape *room)
{
    form->room = *room;
    if (form->layout == PITCHED && room->axes > 0)
        form->room.size[0] = aligned_row(form) / type_size(form->type);
}

unsigned form_sizes(const struct form *form, uint64_t sizes[AXES_MAX + 1])
{
    bool has_channels = form->type.channels > 1;
    sizes[has_channels ? 0 : AXES_MAX] = form->type.channels;
    memcpy(sizes + has_channels, form->shape.size, sizeof form->shape.size);
    return form->shape.axes + has_channels;
}

uint64_t form_bytes(const struct form *form)
{
    return size_mul(shape_count(&form->shape), type_size(form->type));
}

uint64_t form_span(const struct form *form)
{
    if (form->sliced)
        return shape_count(&form->shape) ? (uint64_t)form_reach(form, NO_PERIOD).end : 0;
    if (form->layout == PITCHED)
        return size_mul(aligned_row(form), count_from(&form->room, 1));
    return size_mul(shape_count(&form->room), type_size(form->type));
}

/* Only rows and slices are padded, so that a kernel can walk any buffer with two strides. */
void form_strides(const struct form *form, uint64_t strides[AXES_MAX])
{
    if (form->sliced) {
        memcpy(strides, form->slice.stride, sizeof form->slice.stride);
        return;
    }
    strides[0] = type_size(form->type);
    for (unsigned axis = 1; axis < AXES_MAX; axis++)
        if (form->layout == PITCHED && axis <= 2)
            strides[axis] = axis == 1 ? aligned_row(form) : strides[1] * form->room.size[1];
        else
            strides[axis] = strides[axis - 1] * form->shape.size[axis - 1];
}

struct grid form_grid(const struct form *form)
{
    uint64_t strides[AXES_MAX];
    form_strides(form, strides);
    return (struct grid){form->shape.size[0], form->shape.size[1], count_from(&form->shape, 2), strides[1],
                         strides[2]};
}

bool form_is_grid(const struct form *form)
{
    return !form->sliced ||
           (form->shape.axes <= 3 && form->slice.channel == scalars[form->type.scalar].size &&
            form->slice.stride[0] == type_size(form->type));
}

struct slice form_slice(const struct form *form)
{
    if (form->sliced)
        return form->slice;
    struct slice slice = {.channel = scalars[form->type.scalar].size};
    form_strides(form, (uint64_t *)slice.stride);
    return slice;
}

bool form_is_dense(const struct form *form)
{
    if ((!form->sliced && form->layout != PITCHED) || shape_count(&form->shape) == 0)
        return true;
    struct slice slice = form_slice(form);
    uint64_t dense = type_size(form->type);
    for (unsigned axis = 0; axis < AXES_MAX; dense *= form->shape.size[axis++])
        if (form->shape.size[axis] > 1 && (uint64_t)slice.stride[axis] != dense)
            return false;
    return slice.channel == scalars[form->type.scalar].size;
}

struct reach form_reach(const struct form *form, int64_t period)
{
    struct slice slice = form_slice(form);
    struct reach reach = {(int64_t)slice.start, (int64_t)slice.start + scalars[form->type.scalar].size};
    for (unsigned axis = 0; axis <= AXES_MAX; axis++) {
        int64_t stride = axis < AXES_MAX ? slice.stride[axis] : slice.channel;
        uint64_t size = axis < AXES_MAX ? form->shape.size[axis] : form->type.channels;
        if (stride % period == 0)
            continue;
        if (stride < 0)
            reach.begin += stride * (int64_t)(size - 1);
        else
            reach.end += stride * (int64_t)(size - 1);
    }
    return reach;
}
