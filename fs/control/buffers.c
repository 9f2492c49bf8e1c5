/* The commands that make, reshape, fill and copy buffers. */
#include "fs/control/commands.h"

#include "gpu/data/change.h"
#include "gpu/operations/copy.h"

#include <ctype.h>

/* As in NumPy, one size may be -1, for whatever makes up `bytes`. */
static int parse_shape_of_bytes(const char *text, struct type type, uint64_t bytes, struct shape *shape)
{
    const char *open = strstr(text, "-1");
    if (!open || isdigit((unsigned char)open[2]) || (open > text && isdigit((unsigned char)open[-1])))
        return shape_parse(text, shape);
    int before = (int)(open - text);
    AUTO_FREE char *least = format("%.*s1%s", before, text, open + 2);
    if (shape_parse(least, shape) < 0)
        return strstr(open + 2, "-1") ? fail(EINVAL, "bad shape \"%s\": only one size may be -1", text)
                                      : shape_parse(text, shape);
    uint64_t step = size_mul(shape_count(shape), type_size(type));
    if (step == 0 || bytes % step != 0)
        return fail(EINVAL, "the buffer has %" PRIu64 " bytes, and no one size for -1 gives %s of %s as many",
                    bytes, text, type_name(type).text);
    AUTO_FREE char *whole = format("%.*s%" PRIu64 "%s", before, text, bytes / step, open + 2);
    return shape_parse(whole, shape);
}

/* From the second and third words, and `layout=`. `old` is the form whose bytes it is for, or NULL. */
static int parse_form(const struct call *call, const struct form *old, struct form *form)
{
    struct type type;
    struct shape shape;
    TRY(type_parse(call->words[1], &type));
    if (old)
        TRY(parse_shape_of_bytes(call->words[2], type, form_bytes(old), &shape));
    else
        TRY(shape_parse(call->words[2], &shape));
    uint8_t layout = shape.as_extent ? PITCHED : LINEAR;
    if (call_option(call, "layout"))
        TRY(layout_parse(call_option(call, "layout"), &layout));
    *form = form_make(type, &shape, layout);
    return 0;
}

int command_alloc(struct call *call)
{
    struct form form;
    TRY(parse_form(call, NULL, &form));
    const char *memory = call_option(call, "memory"), *name = call->words[0];
    form.pinned = memory && strcmp(memory, "pinned") == 0;
    form.managed = memory && strcmp(memory, "managed") == 0;
    form.unmanaged = memory && strcmp(memory, "device") == 0;
    if (memory && !form.pinned && !form.managed && !form.unmanaged)
        return fail(EINVAL, "bad memory \"%s\": expected device, managed or pinned", memory);
    AUTO(path_clear) struct path path = {0};
    TRY(path_resolve(call->user, call->directory, name, &path));
    if (path.node)
        return fail(EEXIST, "\"%s\" already exists", name);
    struct operand *made;
    TRY(call_result(call, name, &form, &made));
    return call_commit(call, NULL);
}

/* `planned` is the result of planning the change. */
static int apply(struct call *call, struct change *change, int planned)
{
    int result = planned;
    if (result == 0)
        result = call_check_unchanged(call) ?: change_check(change);
    if (result == 0) {
        call_take_effect(call);
        call_label(call, change->op);
        result = change_apply(change, call->stream);
    }
    change_clear(change);
    if (result == 0)
        call_announce(call);
    return result;
}

static int find_changed(struct call *call, struct buffer **buffer)
{
    struct operand *operand;
    TRY(call_operand(call, call->words[0], WRITE, &operand));
    *buffer = &operand->path.node->buffer;
    return 0;
}

int command_reshape(struct call *call)
{
    struct form form;
    struct buffer *buffer;
    struct change change;
    const char *layout = call_option(call, "layout");
    if (call->word_count == 2 || (call->word_count == 1 && !layout))
        return fail(EINVAL, "too few words: reshape takes a TYPE and a SHAPE, or else layout= alone");
    TRY(find_changed(call, &buffer));
    const struct form *old = &buffer->content.form;
    if (call->word_count == 1) {
        TRY(layout_parse(layout, &form.layout));
        form = form_make(old->type, &old->shape, form.layout);
    } else {
        TRY(parse_form(call, old, &form));
    }
    /* A program has laid its memory out already. */
    if (!layout && buffer->content.storage->loans)
        form = form_make(form.type, &form.shape, buffer->content.form.layout);
    return apply(call, &change, plan_reshape(&change, buffer, &form));
}

int command_resize(struct call *call)
{
    struct shape shape;
    struct buffer *buffer;
    struct change change;
    char element[ELEMENT_MAX] = {0};
    TRY(shape_parse(call->words[1], &shape));
    TRY(find_changed(call, &buffer));
    if (call_option(call, "fill"))
        TRY(element_parse(buffer->content.form.type, call_option(call, "fill"), element));
    return apply(call, &change, plan_resize(&change, buffer, &shape, element));
}

int command_reserve(struct call *call)
{
    struct shape shape;
    struct buffer *buffer;
    struct change change;
    TRY(shape_parse(call->words[1], &shape));
    TRY(find_changed(call, &buffer));
    return apply(call, &change, plan_reserve(&change, buffer, &shape));
}

int command_shrink(struct call *call)
{
    struct buffer *buffer;
    struct change change;
    TRY(find_changed(call, &buffer));
    return apply(call, &change, plan_shrink(&change, buffer));
}

bool suits_a_kernel(const struct call *call, const struct operand *operand)
{
    const struct storage *storage = operand->content.storage;
    return path_device(operand_path(operand)) == call->stream->device && !storage_is_evicted(storage) &&
           (call->user->uid == 0 || call->user->uid == storage->account->uid);
}

int command_fill(struct call *call)
{
    struct operand *out;
    char element[ELEMENT_MAX];
    TRY(call_slice(call, call->words[0], WRITE, &out));
    TRY(element_parse(out->content.form.type, call->words[1], element));
    const struct form *form = &out->content.form;
    if (!call->job && !(copy_wants_kernel(call->stream, form, form) && suits_a_kernel(call, out)))
        return call_commit(call, edit_fill(&out->content, element));
    struct content content;
    TRY(call_lend(call, &out, 1, &content));
    return fill_plan(call_job(call), &content, element);
}

struct placement {
    uint64_t from[AXES_MAX], to[AXES_MAX];
    struct shape box;
    bool whole;
};

static int check_inside(const struct operand *operand, const uint64_t *corner, const struct shape *box)
{
    const struct shape *shape = &operand->content.form.shape;
    for (unsigned axis = 0; axis < AXES_MAX; axis++)
        if (size_add(corner[axis], box->size[axis]) > shape->size[axis])
            return fail(EINVAL, "a box of %s at that position does not fit in %s, which is %s",
                        shape_spelled(box).text, operand->name, shape_spelled(shape).text);
    return 0;
}

/* With no size, the box runs to the end of the source. */
static int parse_placement(const struct call *call, const struct operand *source, struct placement *placement)
{
    const char *from = call_option(call, "from"), *to = call_option(call, "to"),
               *size = call_option(call, "size");
    *placement = (struct placement){.box = source->content.form.shape, .whole = !from && !to && !size};
    if (from)
        TRY(offsets_parse(from, placement->from, AXES_MAX));
    if (to)
        TRY(offsets_parse(to, placement->to, AXES_MAX));
    for (unsigned axis = 0; axis < AXES_MAX; axis++)
        placement->box.size[axis] -= MIN(placement->from[axis], placement->box.size[axis]);
    if (size)
        TRY(shape_parse(size, &placement->box));
    return check_inside(source, placement->from, &placement->box);
}

/* A new destination is like the source, and just holds the box. */
static struct form form_for_copy(const struct form *source, const struct placement *placement)
{
    struct shape shape = placement->box;
    if (!placement->whole)
        shape.axes = MAX(shape.axes, 1);
    for (unsigned axis = 0; axis < AXES_MAX; axis++) {
        shape.size[axis] = size_add(shape.size[axis], placement->to[axis]);
        if (shape.size[axis] != 1)
            shape.axes = MAX(shape.axes, axis + 1);
    }
    struct form form = form_make(source->type, &shape, source->layout);
    form.plain = source->plain && shape.axes == 1;
    form.pinned = source->pinned;
    return form;
}

/* A plain buffer has no type or shape of its own, so it may stand for any of its size. */
static void adopt_form(struct form *to, struct form *from)
{
    if (form_bytes(to) != form_bytes(from))
        return;
    if (to->plain)
        *to = form_make(from->type, &from->shape, LINEAR);
    else if (from->plain)
        *from = form_make(to->type, &to->shape, LINEAR);
}

/* Makes two forms of one type and the same sizes. As in NumPy, only a copy into a slice broadcasts. */
static int agree(const struct operand *target, const struct placement *placement, struct form *to,
                 struct form *from)
{
    if (placement->whole)
        adopt_form(to, from);
    if (!type_equal(to->type, from->type))
        return fail(EINVAL, "the source is %s and the destination %s: map converts between types",
                    type_name(from->type).text, type_name(to->type).text);
    if (!placement->whole) {
        TRY(check_inside(target, placement->to, &placement->box));
        *from = form_crop(from, placement->from, &placement->box);
        *to = form_crop(to, placement->to, &placement->box);
    } else if (memcmp(to->shape.size, from->shape.size, sizeof to->shape.size) != 0) {
        if (!target->whole || !shape_broadcasts(&from->shape, &to->shape))
            return fail(EINVAL, "the source is %s and the destination %s%s", shape_spelled(&from->shape).text,
                        shape_spelled(&to->shape).text,
                        target->whole ? ", which it does not broadcast to"
                                      : ": give a slice, to= or size= to copy a part");
        *from = form_broadcast(from, &to->shape);
    }
    return 0;
}

void keep_as_private(struct operand *target, const struct operand *source)
{
    target->mode &= (source->whole ?: source)->mode | S_IRUSR | S_IWUSR;
}

int command_copy(struct call *call)
{
    struct operand *source, *target;
    struct placement placement;
    TRY(call_slice(call, call->words[0], READ, &source));
    TRY(parse_placement(call, source, &placement));
    struct form form = form_for_copy(&source->content.form, &placement);
    form.managed = source->content.storage->managed;
    TRY(call_result_slice(call, call->words[1], &form, &target));
    keep_as_private(target, source);
    struct content from = source->content, to = target->content;
    if (call->job) {
        TRY(call_lend(call, &target, 1, &to));
        TRY(call_lend(call, &source, 1, &from));
    }
    TRY(agree(target, &placement, &to.form, &from.form));
    if (call->job || (placement.whole && copy_wants_kernel(call->stream, &to.form, &from.form) &&
                      suits_a_kernel(call, source) && suits_a_kernel(call, target)))
        return job_copy(call_job(call), &to, &from);
    return call_commit(call, edit_copy(&to, &from));
}
