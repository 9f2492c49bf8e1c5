/* Arrays that came big-endian or in Fortran order. They are put right a tile at a time, through the host. */
#include "fs/transfer/import.h"

#include "fs/formats/strided.h"
#include "gpu/base/threads.h"
#include "gpu/records/lock.h"

#define THREADS_MAX 12

struct tiling {
    const struct part *part;
    struct content from, to; /* `from` has the axes reversed if the part is column-major */
    struct shape tile;
    uint64_t across[AXES_MAX];
};

static void reverse(uint64_t *values, uint32_t count)
{
    for (uint32_t i = 0; i < count / 2; i++) {
        uint64_t value = values[i];
        values[i] = values[count - 1 - i];
        values[count - 1 - i] = value;
    }
}

/* The two innermost loops go along the rows of both sides, so that each cache line is used whole. Where those
 * are short, the longest axis goes inside them. */
static unsigned depth_of_loop(const struct shape *box, size_t element, unsigned axis)
{
    unsigned last = box->axes - 1, longest = 0;
    for (unsigned each = 1; each <= last; each++)
        if (box->size[each] > box->size[longest])
            longest = each;
    if (axis == longest && !strided_turns_by_squares(box->size[0], box->size[last], element))
        return 3;
    if (axis == 0)
        return 2;
    return axis == last;
}

/* `box` is the shape that comes out. */
static void reverse_axes(const struct shape *box, size_t element, unsigned char *in, unsigned char *out)
{
    uint64_t count[AXES_MAX], in_stride[AXES_MAX], out_stride[AXES_MAX];
    uint64_t bytes = shape_count(box) * element;
    unsigned loops = 0;
    for (unsigned depth = 0; depth <= 3; depth++)
        for (uint64_t axis = 0, stride = element; axis < box->axes; stride *= box->size[axis++])
            if (depth_of_loop(box, element, (unsigned)axis) == depth) {
                count[loops] = box->size[axis];
                out_stride[loops] = stride;
                in_stride[loops++] = bytes / stride / box->size[axis] * element;
            }
    strided_copy((struct strided){out, out_stride}, (struct strided){in, in_stride}, loops, count, element);
}

static int fix_tile(const struct tiling *tiling, uint64_t index, struct slot *slots[2])
{
    const struct form *form = &tiling->to.form;
    struct shape box = tiling->tile;
    uint64_t corner[AXES_MAX], from_corner[AXES_MAX];
    for (unsigned axis = 0; axis < AXES_MAX; index /= tiling->across[axis++]) {
        corner[axis] = from_corner[axis] = index % tiling->across[axis] * box.size[axis];
        box.size[axis] = MIN(box.size[axis], form->shape.size[axis] - corner[axis]);
    }
    struct shape from_box = box;
    bool turns = tiling->part->column_major;
    if (turns) {
        reverse(from_box.size, box.axes);
        reverse(from_corner, box.axes);
    }
    uint64_t size = shape_count(&box) * type_size(form->type);
    unsigned char *in = slots[0]->payload, *out = slots[turns]->payload;
    TRY(transfer_box(&tiling->from, from_corner, &from_box, in, READ));
    if (tiling->part->big_endian)
        swap_bytes(form->type.scalar, in, size);
    if (turns)
        reverse_axes(&box, type_size(form->type), in, out);
    return transfer_box(&tiling->to, corner, &box, out, WRITE);
}

static int take_tile(void *tiling, uint64_t index)
{
    struct slot *slots[2];
    int result = slot_pair_take(slots, false) ?: fix_tile(tiling, index, slots);
    slot_pair_give_back(slots);
    return result;
}

/* A turn halves the longest side, which keeps rows long on both ends. A swap takes tiles that lie in one
 * piece.
 */
static unsigned side_to_halve(const struct shape *tile, bool turns)
{
    unsigned chosen = 0;
    for (unsigned axis = 1; axis < AXES_MAX; axis++)
        if (tile->size[axis] >= (turns ? tile->size[chosen] : 2))
            chosen = axis;
    return chosen;
}

/* Returns the number of tiles. */
static uint64_t choose_tile(struct tiling *tiling)
{
    const struct form *form = &tiling->to.form;
    struct shape *tile = &tiling->tile;
    for (*tile = form->shape; shape_count(tile) * type_size(form->type) > SLOT_ROOM;) {
        unsigned axis = side_to_halve(tile, tiling->part->column_major);
        tile->size[axis] = divide_up(tile->size[axis], 2);
    }
    uint64_t count = 1;
    for (unsigned axis = 0; axis < AXES_MAX; axis++)
        count *= tiling->across[axis] = divide_up(form->shape.size[axis], tile->size[axis]);
    return count;
}

int part_normalise(struct part *part, struct device *device, uid_t owner)
{
    lock_assert_held();
    if (part->size == 0 || (!part->big_endian && !part->column_major))
        return 0;
    struct tiling tiling = {.part = part, .from = part->content};
    if (part->column_major) {
        reverse(tiling.from.form.shape.size, tiling.from.form.shape.axes);
        TRY(content_create(device, owner, &part->content.form, &tiling.to));
    } else {
        tiling.to = content_ref(&part->content);
    }
    struct use uses[] = {{.storage = tiling.to.storage, .access = UPDATE, .end = ALL_BYTES},
                         {.storage = tiling.from.storage, .access = READ, .end = ALL_BYTES}};
    size_t count = part->column_major ? 2 : 1;
    int result = uses_begin(uses, count);
    if (result == 0) {
        lock_drop_for_long();
        content_make_pages(&tiling.to, 0, part->size);
        result = parallel_for(choose_tile(&tiling), MIN(core_count(), THREADS_MAX), take_tile, &tiling);
        lock_take();
        while (count > 0)
            use_end(&uses[--count]);
    }
    content_clear(&part->content);
    part->content = tiling.to;
    return result;
}
