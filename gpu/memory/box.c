/* Copies and fills of boxes with any number of axes. */
#include "gpu/memory/box.h"

/* A slice passes through the host in pieces of this size. A gap is read along with the values around it if
 * it is short, and if that reads at most so many times what is wanted: a GPU copies narrow rows slowly. */
#define PIECE_BYTES (256 * KIB)
#define GAP_MAX 256
#define WASTE_MAX 16
#define PATTERN_BYTES (16 * KIB)

/* A negative stride wraps around. */
struct axis {
    uint64_t count, to, from;
};

/* A copy as rows of contiguous bytes, repeated along the axes that could not be merged. */
struct merged {
    uint64_t to, from, width;
    struct axis axes[NEST_AXES];
    unsigned count;
};

static struct merged merge_axes(struct box to, struct box from)
{
    struct nest nest = nest_over(to.form);
    nest_add(&nest, to.form);
    nest_add(&nest, from.form);
    nest_merge(&nest);
    struct merged merged = {.to = to.base + to.form->slice.start,
                            .from = from.base + from.form->slice.start,
                            .width = scalars[to.form->type.scalar].size};
    for (unsigned i = 0; i < nest.axes; i++) {
        struct axis next = {nest.size[i], (uint64_t)nest.stride[0][i], (uint64_t)nest.stride[1][i]};
        if (i == 0 && (next.count == 1 || (next.to == merged.width && next.from == merged.width)))
            merged.width *= next.count;
        else
            merged.axes[merged.count++] = next;
    }
    return merged;
}

static bool is_multiple(uint64_t stride, uint64_t pitch)
{
    return pitch != 0 && stride % pitch == 0;
}

/* Loops over the shortest axes, which leaves the two longest to the back end, if it can take both. */
static int emit_copies(struct merged box, int (*emit)(void *, const struct copy *), void *context)
{
    struct axis none = {1, 0, 0};
    struct axis rows = box.count > 0 ? box.axes[0] : none, slices = box.count > 1 ? box.axes[1] : none;
    if (box.count < 2 ||
        (box.count == 2 && is_multiple(slices.to, rows.to) && is_multiple(slices.from, rows.from)))
        return emit(context, &(struct copy){box.width, rows.count, slices.count, box.to, rows.to, slices.to,
                                            box.from, rows.from, slices.from});
    unsigned shortest = 0;
    for (unsigned i = 1; i < box.count; i++)
        if (box.axes[i].count < box.axes[shortest].count)
            shortest = i;
    struct axis looped = box.axes[shortest];
    box.count--;
    memmove(&box.axes[shortest], &box.axes[shortest + 1], (box.count - shortest) * sizeof looped);
    for (uint64_t i = 0; i < looped.count; i++, box.to += looped.to, box.from += looped.from)
        TRY(emit_copies(box, emit, context));
    return 0;
}

bool box_runs_forward(const struct form *form)
{
    for (unsigned axis = 0; form->sliced && axis < AXES_MAX; axis++)
        if (form->shape.size[axis] > 1 && form->slice.stride[axis] <= 0)
            return false;
    return !form->sliced || form->slice.channel > 0;
}

int box_split(struct box to, struct box from, int (*emit)(void *, const struct copy *), void *context)
{
    if (shape_count(&to.form->shape) == 0)
        return 0;
    return emit_copies(merge_axes(to, from), emit, context);
}

static int emit_on_lane(void *lane, const struct copy *copy)
{
    return lane_copy(lane, copy);
}

static int emit_on_host(void *unused, const struct copy *copy)
{
    return cpu_backend.copy(0, unused, copy);
}

int box_copy(struct lane *lane, struct box to, struct box from)
{
    if (box_runs_forward(to.form) && box_runs_forward(from.form))
        return box_split(to, from, emit_on_lane, lane);
    uint64_t size = form_bytes(to.form);
    return run_copy_through_host(lane, (struct run){to.form, to.base, 0, size},
                                 (struct run){from.form, from.base, 0, size});
}

static int fill_row(struct lane *lane, uint64_t address, uint64_t width, const uint8_t *element,
                    uint64_t size)
{
    for (uint64_t period = 1; period <= sizeof(uint32_t) && (address | size) % period == 0; period *= 2)
        if (memcmp(element, element + period, size - period) == 0) {
            uint32_t word = 0;
            for (unsigned i = 0; i < sizeof word; i++)
                word |= (uint32_t)element[i % period] << 8 * i;
            return lane_clear(lane, address, width, word);
        }
    TRY(lane_copy_bytes(lane, address, address_of(element), size));
    for (uint64_t done = size; done < width; done *= 2)
        TRY(lane_copy_bytes(lane, address + done, address, MIN(done, width - done)));
    return 0;
}

/* Turns an axis whose source runs backwards, at both ends of the copy. */
static void turn_forward(struct merged *box)
{
    for (struct axis *axis = box->axes; axis < box->axes + box->count; axis++)
        if ((int64_t)axis->from < 0) {
            box->to += (axis->count - 1) * axis->to;
            box->from += (axis->count - 1) * axis->from;
            *axis = (struct axis){axis->count, -axis->to, -axis->from};
        }
}

/* Fills one row, and then doubles what is filled along each axis in turn. */
static int fill_merged(struct lane *lane, const struct merged *box, const void *element, uint64_t size)
{
    TRY(fill_row(lane, box->to, box->width, element, size));
    struct merged filled = *box;
    for (unsigned i = 0; i < box->count; i++) {
        struct axis whole = box->axes[i];
        filled.count = i + 1;
        for (uint64_t done = 1; done < whole.count; done *= 2) {
            filled.axes[i].count = MIN(done, whole.count - done);
            filled.to = box->to + done * whole.to;
            TRY(emit_copies(filled, emit_on_lane, lane));
        }
        filled.axes[i] = whole;
    }
    return 0;
}

/* On the host, each part of each row is a copy of one pattern, which stays in the cache. */
static int fill_on_host(struct lane *lane, struct merged box, const void *element, uint64_t size)
{
    char pattern[PATTERN_BYTES] = {0};
    uint64_t row = box.width, part = MIN(row, sizeof pattern / size * size), whole = row / part * part;
    TRY(fill_row(lane, address_of(pattern), part, element, size));
    box.from = address_of(pattern);
    for (unsigned i = 0; i < box.count; i++)
        box.axes[i].from = 0;
    struct merged rest = box;
    rest.to += whole;
    rest.width = row - whole;
    box.width = part;
    if (whole > part) {
        memmove(box.axes + 1, box.axes, box.count++ * sizeof *box.axes);
        box.axes[0] = (struct axis){whole / part, part, 0};
    }
    TRY(emit_copies(box, emit_on_lane, lane));
    return emit_copies(rest, emit_on_lane, lane);
}

/* Padding holds nothing, and one long row is filled much sooner than many short ones. */
static void join_padded_rows(struct merged *box, uint64_t size)
{
    const struct axis *rows = box->axes;
    if (box->count == 1 && rows->to % size == 0 && rows->to < 2 * box->width) {
        box->width += (rows->count - 1) * rows->to;
        box->count = 0;
    }
}

/* Channels that do not lie side by side are filled one at a time. */
int box_fill(struct lane *lane, struct box to, const void *element)
{
    struct form form = *to.form;
    unsigned parts =
        form.sliced && form.slice.channel != scalars[form.type.scalar].size ? form.type.channels : 1;
    form.type.channels /= parts;
    for (size_t part = 0; part < parts && shape_count(&form.shape) > 0; part++) {
        struct box box = {&form, to.base + part * (uint64_t)form.slice.channel};
        struct merged merged = merge_axes(box, box);
        turn_forward(&merged);
        if (!form.sliced)
            join_padded_rows(&merged, type_size(form.type));
        const char *value = (const char *)element + part * type_size(form.type);
        if (lane->device->backend->host)
            TRY(fill_on_host(lane, merged, value, type_size(form.type)));
        else
            TRY(fill_merged(lane, &merged, value, type_size(form.type)));
    }
    return 0;
}

static struct merged reversed(struct merged box)
{
    struct merged back = box;
    back.to = box.from;
    back.from = box.to;
    for (unsigned i = 0; i < box.count; i++)
        back.axes[i] = (struct axis){box.axes[i].count, box.axes[i].from, box.axes[i].to};
    return back;
}

/* `near` copies from the device to the host, or with `stores` the other way. The lane moves the bytes in the
 * order in which they lie, to or from a stage, and the host does the rest. */
static int copy_staged(struct lane *lane, struct merged near, bool stores)
{
    turn_forward(&near);
    struct merged far = {.from = near.from, .width = near.width};
    uint64_t size = near.width, wanted = near.width;
    for (struct axis *axis = near.axes; axis < near.axes + near.count; wanted *= axis++->count) {
        bool spanned = !stores && axis->from - size <= GAP_MAX && axis->from <= WASTE_MAX * wanted;
        if (axis->from == 0 || (far.count == 0 && (axis->from == size || spanned))) {
            size += (axis->count - 1) * axis->from;
            if (far.count == 0)
                far.width = size;
        } else {
            far.axes[far.count++] = (struct axis){axis->count, size, axis->from};
            axis->from = size;
            size *= axis->count;
        }
    }
    AUTO_FREE char *stage = malloc(size);
    if (!stage)
        return fail(ENOMEM, "no host memory to copy a slice through");
    far.to = near.from = address_of(stage);
    if (!stores) {
        TRY(lane_settle(lane, emit_copies(far, emit_on_lane, lane)));
        return emit_copies(near, emit_on_host, NULL);
    }
    TRY(lane_wait(lane));
    TRY(emit_copies(reversed(near), emit_on_host, NULL));
    return lane_settle(lane, emit_copies(reversed(far), emit_on_lane, lane));
}

/* The largest box of at most `most` elements that starts at a dense index. */
static struct form box_at(const struct form *form, uint64_t index, uint64_t most)
{
    struct shape box = form->shape;
    uint64_t corner[AXES_MAX];
    for (unsigned axis = 0; axis < AXES_MAX; axis++) {
        uint64_t whole = form->shape.size[axis];
        corner[axis] = index % whole;
        index /= whole;
        box.size[axis] = MAX(MIN(whole - corner[axis], most), 1);
        most = box.size[axis] == whole ? most / whole : 0;
    }
    return form_crop(form, corner, &box);
}

/* A form with no slice, as rows of bytes, so that a box may start and end anywhere in it. */
static struct form as_bytes(const struct form *form)
{
    struct grid grid = form_grid(form);
    uint64_t sizes[] = {grid.width * type_size(form->type), grid.height, grid.depth};
    struct slice slice = {.channel = 1, .stride = {1, (int64_t)grid.pitch, (int64_t)grid.slice}};
    return (struct form){.type = {U8, 1}, .shape = shape_of(3, sizes), .sliced = true, .slice = slice};
}

int run_transfer(struct lane *lane, struct run run, uint64_t dense, bool stores)
{
    if (form_is_dense(run.form)) {
        uint64_t at = run.base + run.form->slice.start + run.offset;
        return stores ? lane_copy_bytes(lane, at, dense, run.size)
                      : lane_copy_bytes(lane, dense, at, run.size);
    }
    bool staged = run.form->sliced;
    struct form form = staged ? *run.form : as_bytes(run.form);
    uint64_t size = type_size(form.type), most = staged ? PIECE_BYTES : run.size, moved;
    for (; run.size > 0; run.offset += moved, run.size -= moved, dense += moved) {
        char element[ELEMENT_MAX];
        uint64_t skipped = run.offset % size, count = skipped ? 0 : MIN(run.size, most) / size;
        assert(count > 0 || !stores);
        struct form piece = box_at(&form, run.offset / size, count);
        struct form compact = form_make(piece.type, &piece.shape, LINEAR);
        struct box near = {&compact, count ? dense : address_of(element)}, far = {&piece, run.base};
        if (staged)
            TRY(copy_staged(lane, merge_axes(near, far), stores));
        else if (stores)
            TRY(box_copy(lane, far, near));
        else
            TRY(box_copy(lane, near, far));
        moved = MIN(form_bytes(&piece) - skipped, run.size);
        if (count == 0)
            memcpy(pointer_to(dense), element + skipped, moved);
    }
    return 0;
}

int run_copy_through(struct lane *lane, struct run to, struct run from, uint64_t bounce, uint64_t room)
{
    for (uint64_t left = to.size; left > 0; left -= to.size) {
        to.size = from.size = MIN(left, room);
        TRY(run_transfer(lane, from, bounce, false));
        TRY(run_transfer(lane, to, bounce, true));
        to.offset += to.size;
        from.offset += to.size;
    }
    return 0;
}

int run_copy_through_host(struct lane *lane, struct run to, struct run from)
{
    uint64_t room = round_up(PIECE_BYTES, type_size(to.form->type));
    char *bounce = malloc(room);
    if (!bounce)
        return fail(ENOMEM, "no host memory to copy through");
    int result = lane_settle(lane, run_copy_through(lane, to, from, address_of(bounce), room));
    free(bounce);
    return result;
}

/* Padding holds nothing, so it is cleared along with the rows around it. */
int run_zero(struct lane *lane, struct run run)
{
    struct form bytes = as_bytes(run.form);
    uint64_t first = box_at(&bytes, run.offset, 1).slice.start;
    uint64_t last = box_at(&bytes, run.offset + run.size - 1, 1).slice.start;
    return lane_clear(lane, run.base + first, last + 1 - first, 0);
}
