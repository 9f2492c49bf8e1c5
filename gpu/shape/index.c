/* The text of a slice: NumPy's basic indexing, over the axes that `.npy` shows. */
#include "gpu/shape/slice.h"

#include "gpu/base/text.h"

#define BLANKS " \t"
#define CHAIN_MAX 8
/* A channel axis comes last, and an index may drop them all and add as many. */
#define NUMPY_AXES_MAX (AXES_MAX + 1)
#define ITEMS_MAX (2 * NUMPY_AXES_MAX + 1)

struct item {
    enum { ONE, RANGE, NEW_AXIS, ELLIPSIS } kind;
    bool given[3];
    int64_t number[3]; /* start, stop and step */
};

struct index {
    const char *text; /* from the start of the name */
    int name_length;
    struct item items[ITEMS_MAX];
    unsigned count, axes_taken, ellipses;
};

/* Slowest first. */
struct axes {
    struct axis {
        int64_t size, stride;
        int was; /* its place in the form's shape; CHANNELS or MADE */
    } at[NUMPY_AXES_MAX + ITEMS_MAX];
    unsigned count;
};
enum { CHANNELS = -1, MADE = -2 };

size_t slice_name_length(const char *text, bool (*exists)(const void *context, const char *name),
                         const void *context)
{
    AUTO_FREE char *name = copy_text(text);
    for (unsigned indices = 0; *name && !exists(context, name); indices++) {
        char *bracket = strrchr(name, '[');
        if (!bracket || indices == CHAIN_MAX || strchr(bracket, '/') ||
            strcmp(strchrnul(bracket, ']'), "]") != 0)
            return 0;
        *bracket = '\0';
    }
    return strlen(name);
}

static bool take(const char **cursor, const char *word)
{
    const char *rest = after_prefix(*cursor + strspn(*cursor, BLANKS), word);
    *cursor = rest ? rest : *cursor;
    return rest != NULL;
}

/* A number too large for any axis becomes another such, with which nothing overflows. */
static bool take_number(const char **cursor, int64_t *number)
{
    char *end;
    long long found = strtoll(*cursor, &end, 10);
    *number = MAX(MIN(found, INT64_MAX / 2), -(INT64_MAX / 2));
    bool any = end != *cursor;
    *cursor = end;
    return any;
}

static bool take_item(const char **cursor, struct item *item)
{
    if (take(cursor, "..."))
        item->kind = ELLIPSIS;
    else if (take(cursor, "None"))
        item->kind = NEW_AXIS;
    if (item->kind != ONE)
        return true;
    item->given[0] = take_number(cursor, &item->number[0]);
    for (unsigned part = 1; part < 3 && take(cursor, ":"); part++) {
        item->kind = RANGE;
        item->given[part] = take_number(cursor, &item->number[part]);
    }
    return item->kind == RANGE || item->given[0];
}

/* Moves the cursor past one bracket. Returns what is wrong with it, or NULL. */
static const char *parse(const char **cursor, struct index *index)
{
    const char *malformed = "expected whole numbers, START:STOP:STEP, ... or None, with commas between";
    if (!take(cursor, "["))
        return malformed;
    while (index->count < ITEMS_MAX) {
        struct item *item = &index->items[index->count++];
        bool good = take_item(cursor, item), comma = take(cursor, ","), closed = take(cursor, "]");
        if (!good || (!comma && !closed))
            return malformed;
        if (item->given[2] && item->number[2] == 0)
            return "a step cannot be 0";
        if (item->kind == ELLIPSIS && index->ellipses++ > 0)
            return "it can hold only one ...";
        if (item->kind == ONE || item->kind == RANGE)
            index->axes_taken++;
        if (closed)
            return NULL;
    }
    return "it has too many parts";
}

static struct axes axes_of(const struct form *form)
{
    struct slice slice = form_slice(form);
    struct axes axes = {0};
    for (int axis = (int)form->shape.axes - 1; axis >= 0; axis--)
        axes.at[axes.count++] = (struct axis){(int64_t)form->shape.size[axis], slice.stride[axis], axis};
    if (form->type.channels > 1)
        axes.at[axes.count++] = (struct axis){form->type.channels, slice.channel, CHANNELS};
    return axes;
}

/* Returns how far the first element moves. */
static int64_t narrow_axis(struct axis *axis, const struct item *range)
{
    int64_t step = range->given[2] ? range->number[2] : 1;
    int64_t least = step < 0 ? -1 : 0, most = least + axis->size;
    int64_t ends[2] = {step < 0 ? most : least, step < 0 ? least : most};
    for (unsigned i = 0; i < 2; i++)
        if (range->given[i])
            ends[i] = MAX(MIN(range->number[i] + (range->number[i] < 0 ? axis->size : 0), most), least);
    int64_t length = step < 0 ? ends[0] - ends[1] : ends[1] - ends[0], moved = ends[0] * axis->stride;
    axis->size = length > 0 ? (length - 1) / llabs(step) + 1 : 0;
    axis->stride *= axis->size > 1 ? step : 1;
    return axis->size > 0 ? moved : 0;
}

static int select_axes(const struct index *index, const struct form *form, struct axes *kept, int64_t *moved)
{
    struct axes all = axes_of(form);
    if (index->axes_taken > all.count)
        return fail(EINVAL, "too many indices for %.*s, which has the shape %s", index->name_length,
                    index->text, form_axes_name(form).text);
    unsigned next = 0;
    for (const struct item *item = index->items; item < index->items + index->count; item++) {
        if (item->kind == NEW_AXIS) {
            kept->at[kept->count++] = (struct axis){1, 0, MADE};
        } else if (item->kind == ELLIPSIS) {
            for (unsigned i = index->axes_taken; i < all.count; i++)
                kept->at[kept->count++] = all.at[next++];
        } else if (item->kind == RANGE) {
            *moved += narrow_axis(&all.at[next], item);
            kept->at[kept->count++] = all.at[next++];
        } else {
            int64_t size = all.at[next].size, place = item->number[0] + (item->number[0] < 0 ? size : 0);
            if (place < 0 || place >= size)
                return fail(EINVAL, "%s is out of range on axis %u of %.*s, which has the shape %s",
                            index->text, next, index->name_length, index->text, form_axes_name(form).text);
            *moved += place * all.at[next++].stride;
        }
    }
    while (next < all.count)
        kept->at[kept->count++] = all.at[next++];
    return 0;
}

/* Channels stay channels while they come last, and are more than one. Rows stay pitched while they are rows.
 */
static int apply(const struct index *index, struct form *form)
{
    struct axes kept = {0};
    int64_t moved = 0;
    TRY(select_axes(index, form, &kept, &moved));
    struct form part = *form;
    part.slice =
        (struct slice){form_slice(form).start + (uint64_t)moved, scalars[form->type.scalar].size, {0}};
    part.type.channels = 1;
    if (kept.count > 0 && kept.at[kept.count - 1].was == CHANNELS && kept.at[kept.count - 1].size > 1) {
        part.type.channels = (uint8_t)kept.at[--kept.count].size;
        part.slice.channel = kept.at[kept.count].stride;
    }
    if (kept.count > AXES_MAX)
        return fail(EINVAL, "%s has more than %d axes", index->text, AXES_MAX);
    uint64_t sizes[AXES_MAX] = {0};
    for (unsigned axis = 0; axis < kept.count; axis++) {
        sizes[axis] = (uint64_t)kept.at[kept.count - 1 - axis].size;
        part.slice.stride[axis] = kept.at[kept.count - 1 - axis].stride;
    }
    part.shape = shape_of(kept.count, sizes);
    part.layout =
        form->layout == PITCHED && kept.count > 1 && kept.at[kept.count - 1].was == 0 ? PITCHED : LINEAR;
    part.sliced = true;
    part.plain = false;
    if (!shape_equal(&part.shape, &form->shape) || !forms_coincide(&part, form))
        *form = part;
    return 0;
}

int slice_apply(struct form *form, const char *text, size_t name_length)
{
    for (const char *cursor = text + name_length; *cursor;) {
        struct index index = {.text = text, .name_length = (int)(cursor - text)};
        const char *start = cursor, *problem = parse(&cursor, &index);
        if (problem)
            return fail(EINVAL, "bad index \"%.*s\" of %.*s: %s", (int)MIN(strcspn(start, "]") + 1, 100),
                        start, index.name_length, text, problem);
        TRY(apply(&index, form));
    }
    return 0;
}
