/* Datasets that are made of others. libhdf5 reads a source that is missing as fill values, and says nothing.
 * So the mappings are followed here, and each patch of the whole becomes patches of its sources. */
#include "fs/formats/hdf5/dataset.h"

#include "fs/formats/strided.h"
#include "gpu/base/text.h"

#include <limits.h>

#define DEPTH_MAX 4
#define OPEN_MAX 64 /* sources of one dataset, each of which takes a descriptor */

/* What a selection takes of one axis: `count` blocks that start `stride` apart. Either may be unlimited. */
struct comb {
    uint64_t start, stride, count, block;
};

struct selection {
    unsigned axes; /* 0 for all of a source, whose shape is known only once it is open */
    struct comb along[AXES_MAX];
};

/* The elements of `from` go to those of `to`, in order. */
struct mapping {
    struct selection to, from;
    char *file; /* NULL for the dataset's own */
    char *path;
    struct dataset *source; /* while it is open */
};

struct virtual
{
    struct mapping *mappings;
    size_t count, open;
    bool has_gaps, overlaps;
    unsigned char fill[ELEMENT_MAX];
};

static uint64_t length_of(struct comb comb)
{
    return size_mul(comb.count, comb.block);
}

static struct selection all_of(const struct dataset *dataset)
{
    struct selection all = {.axes = dataset->axes};
    for (unsigned axis = 0; axis < dataset->axes; axis++)
        all.along[axis] = (struct comb){0, MAX(dataset->size[axis], 1), 1, dataset->size[axis]};
    return all;
}

/* Leaves the selection as it is if the space has all selected. */
static int take_selection(hid_t space, struct selection *selection)
{
    TRY(hdf5_check(space));
    if (H5Sget_select_type(space) == H5S_SEL_ALL)
        return 0;
    hsize_t start[H5S_MAX_RANK], stride[H5S_MAX_RANK], count[H5S_MAX_RANK], block[H5S_MAX_RANK];
    selection->axes = (unsigned)H5Sget_simple_extent_ndims(space);
    if (selection->axes > AXES_MAX || H5Sis_regular_hyperslab(space) <= 0 ||
        H5Sget_regular_hyperslab(space, start, stride, count, block) < 0)
        return fail(EINVAL, "it maps elements that are not evenly spaced, which gpufs cannot follow");
    for (unsigned axis = 0; axis < selection->axes; axis++)
        selection->along[axis] = (struct comb){
            start[axis], MAX(count[axis] == 1 ? block[axis] : stride[axis], 1), count[axis], block[axis]};
    return 0;
}

static int take_name(ssize_t (*get)(hid_t, size_t, char *, size_t), hid_t settings, size_t index, char **name)
{
    char text[PATH_MAX] = "", *end = text;
    TRY(hdf5_check(get(settings, index, text, sizeof text)));
    for (const char *at = text; *at; at++) {
        if (*at == '%' && *++at != '%')
            return fail(EINVAL,
                        "it names its sources by a pattern, so nothing would show that one is missing");
        *end++ = *at;
    }
    *name = format("%.*s", (int)(end - text), text);
    return 0;
}

/* As libhdf5 looks for it: by an absolute name, then beside the file that names it, then from here. */
static char *find_file(const struct dataset *dataset, const char *name)
{
    char own[PATH_MAX] = "", resolved[PATH_MAX];
    H5Fget_name(dataset->id, own, sizeof own);
    if (*name == '/' && access(name, F_OK) == 0)
        return copy_text(name);
    const char *relative = *name == '/' ? basename(name) : name;
    const char *namers[] = {own, realpath(own, resolved) ?: own};
    for (size_t i = 0; i < COUNT(namers); i++) {
        AUTO_FREE char *beside =
            format("%.*s%s", (int)(basename(namers[i]) - namers[i]), namers[i], relative);
        if (access(beside, F_OK) == 0)
            return copy_text(beside);
    }
    return copy_text(name);
}

static int open_source(const struct dataset *dataset, struct mapping *mapping)
{
    if (mapping->source)
        return 0;
    AUTO_HDF5 hid_t file = 0;
    AUTO_FREE char *path = mapping->file ? find_file(dataset, mapping->file) : NULL;
    if (path && hdf5_open_file(path, &file) < 0)
        return fail(EIO, "%.300s needs a data file: %s", dataset->name, error_text());
    AUTO_HDF5 hid_t id = 0;
    if (hdf5_open(file ?: dataset->id, mapping->path, &id) < 0)
        return fail(EIO, "%.300s: %s", path ?: dataset->name, error_text());
    int result = dataset_open(id, &mapping->source);
    if (result < 0)
        dataset_free(&mapping->source);
    else
        dataset->virtual->open++;
    return result;
}

static void close_sources(struct virtual *virtual)
{
    for (size_t i = 0; i < virtual->count; i++)
        dataset_free(&virtual->mappings[i].source);
    virtual->open = 0;
}

static int take_mapping(struct dataset *dataset, hid_t settings, size_t index)
{
    AUTO_HDF5 hid_t to = H5Pget_virtual_vspace(settings, index);
    AUTO_HDF5 hid_t from = H5Pget_virtual_srcspace(settings, index);
    if (H5Sget_select_type(to) == H5S_SEL_NONE)
        return 0;
    struct mapping *mapping = APPEND(dataset->virtual->mappings, dataset->virtual->count);
    *mapping = (struct mapping){.to = all_of(dataset)};
    TRY(take_name(H5Pget_virtual_filename, settings, index, &mapping->file));
    AUTO_FREE char *path = NULL;
    TRY(take_name(H5Pget_virtual_dsetname, settings, index, &path));
    mapping->path = format("/%s", path + (*path == '/'));
    if (strcmp(mapping->file, ".") == 0) {
        free(mapping->file);
        mapping->file = NULL;
    }
    TRY(take_selection(to, &mapping->to));
    TRY(take_selection(from, &mapping->from));
    return mapping->to.axes == dataset->axes ? 0 : fail(EINVAL, "one of its mappings is damaged");
}

/* Adds a mapping's place to those that are `covered`, and its elements to `sum`. The shape of a dataset with
 * an unlimited mapping follows from its sources, so without one it would merely be shorter. */
static int cover(struct dataset *dataset, struct mapping *mapping, hid_t covered, uint64_t *sum)
{
    hsize_t start[AXES_MAX], stride[AXES_MAX], count[AXES_MAX], block[AXES_MAX];
    uint64_t elements = 1;
    for (unsigned axis = 0; axis < dataset->axes; axis++) {
        struct comb comb = mapping->to.along[axis];
        start[axis] = comb.start;
        stride[axis] = comb.stride;
        count[axis] = comb.count;
        block[axis] = comb.block;
        elements = size_mul(elements, length_of(comb));
    }
    *sum = size_add(*sum, elements);
    if (elements == UINT64_MAX) {
        close_sources(dataset->virtual);
        return open_source(dataset, mapping);
    }
    if (dataset->axes == 0)
        return 0;
    return hdf5_check(H5Sselect_hyperslab(covered, H5S_SELECT_OR, start, stride, count, block));
}

int virtual_open(struct dataset *dataset, hid_t settings)
{
    struct virtual *virtual = dataset->virtual = NEW(struct virtual);
    size_t count;
    TRY(hdf5_check(H5Pget_virtual_count(settings, &count)));
    for (size_t i = 0; i < count; i++)
        TRY(take_mapping(dataset, settings, i));
    AUTO_HDF5 hid_t covered = H5Dget_space(dataset->id);
    TRY(hdf5_check(H5Sselect_none(covered)));
    uint64_t sum = 0;
    for (size_t i = 0; i < virtual->count; i++)
        TRY(cover(dataset, &virtual->mappings[i], covered, &sum));
    virtual->has_gaps = H5Sget_select_npoints(covered) != H5Sget_simple_extent_npoints(covered);
    virtual->overlaps = (uint64_t)H5Sget_select_npoints(covered) != sum;
    /* This fails, and leaves zeros, if there is none. */
    H5Pget_fill_value(settings, dataset->type, virtual->fill);
    return 0;
}

/* The sources of a virtual dataset are likely to have chunks like the first's. */
void dataset_grain(struct dataset *dataset, uint64_t grain[AXES_MAX])
{
    const struct dataset *model = dataset;
    struct mapping *first = dataset->virtual ? dataset->virtual->mappings : NULL;
    if (first && open_source(dataset, first) == 0)
        model = first->source;
    for (unsigned back = 1; back <= dataset->axes; back++)
        grain[dataset->axes - back] =
            model->chunked && back <= model->axes ? model->chunk[model->axes - back] : 1;
}

void virtual_free(struct virtual *virtual)
{
    if (!virtual)
        return;
    close_sources(virtual);
    for (size_t i = 0; i < virtual->count; i++) {
        free(virtual->mappings[i].file);
        free(virtual->mappings[i].path);
    }
    free(virtual->mappings);
    free(virtual);
}

/* Gives -1 for any other name than that of a data file's link. */
static long eiger_number(const char *name)
{
    const char *number = after_prefix(name, "data_");
    return number && strlen(number) == 6 && strspn(number, "0123456789") == 6 ? strtol(number, NULL, 10) : -1;
}

/* A detector fills each data file before it starts the next. Otherwise the frames after a gap would come
 * early. */
static int check_sequence(const struct virtual *virtual)
{
    const struct mapping *last = &virtual->mappings[virtual->count - 1], *before = last - 1;
    uint64_t full = virtual->mappings->to.along[0].block, frames = before->to.along[0].block;
    if (eiger_number(last->path) != eiger_number(before->path) + 1)
        return fail(EINVAL, "%s is followed by %s, so frames are missing", before->path, last->path);
    if (frames < full || last->to.along[0].block > full)
        return fail(EINVAL,
                    "%s has a length of %" PRIu64 ", and is not the last data file, so frames are missing",
                    before->path, frames);
    return 0;
}

static int join_one(void *argument, const char *path, bool is_soft)
{
    (void)is_soft;
    struct dataset *joined = argument;
    if (eiger_number(path) < 0)
        return 0;
    close_sources(joined->virtual);
    struct mapping *mapping = APPEND(joined->virtual->mappings, joined->virtual->count);
    *mapping = (struct mapping){.path = copy_text(path)};
    TRY(open_source(joined, mapping));
    const struct dataset *source = mapping->source;
    if (joined->virtual->count == 1) {
        joined->scalar = source->scalar;
        joined->type = H5Tcopy(source->type);
        joined->axes = source->axes;
        memcpy(joined->size + 1, source->size + 1, sizeof joined->size - sizeof *joined->size);
    }
    if (source->axes == 0 || source->axes != joined->axes || source->scalar != joined->scalar ||
        memcmp(joined->size + 1, source->size + 1, sizeof joined->size - sizeof *joined->size) != 0)
        return fail(EINVAL, "%.400s has frames of another type or size than those before it", source->name);
    mapping->to = all_of(source);
    mapping->to.along[0].start = joined->size[0];
    joined->size[0] += source->size[0];
    return joined->virtual->count > 1 ? check_sequence(joined->virtual) : 0;
}

/* Several writers may have taken turns at the frames, and then only a virtual dataset has their order. */
int dataset_join(hid_t group, struct dataset **joined)
{
    if (H5Lexists(group, "data", H5P_DEFAULT) > 0) {
        AUTO_HDF5 hid_t id = 0;
        TRY(hdf5_open(group, "data", &id) ?: dataset_open(id, joined));
        if ((*joined)->virtual)
            return 0;
        dataset_free(joined);
    }
    *joined = dataset_new(group);
    (*joined)->virtual = NEW(struct virtual);
    return hdf5_visit(group, join_one, *joined);
}

/* A patch on its way through a mapping. The last axes of the two sides are paired where they have the same
 * length, and those of length 1 are passed over. The rest are counted through, an element at a time. */
struct passage {
    struct batch *batch;
    const struct patch *patch;
    const struct mapping *mapping;
    struct selection from;
    int partner[AXES_MAX]; /* the source's axis for each of the whole's, or -1 */
    unsigned unpaired;     /* the source's first axes */
};

static int refuse_source(const struct dataset *source)
{
    struct form form = dataset_form(source);
    return fail(EINVAL, "%.400s has the shape %s, which does not fit its place in the virtual dataset",
                source->name, shape_numpy(&form.shape).text);
}

static uint64_t count_leading(const struct selection *selection, unsigned first, unsigned end)
{
    uint64_t count = 1;
    for (unsigned axis = first; axis < end; axis++)
        count = size_mul(count, length_of(selection->along[axis]));
    return count;
}

/* A source may have fewer frames than it was meant to, and those that it has are good. */
static int pair_axes(struct passage *passage)
{
    const struct selection *to = &passage->mapping->to, *from = &passage->from;
    unsigned left = to->axes, right = from->axes;
    for (unsigned axis = 0; axis < AXES_MAX; axis++)
        passage->partner[axis] = -1;
    bool paired = false;
    while (left > 0 && right > 0) {
        uint64_t wanted = length_of(to->along[left - 1]), given = length_of(from->along[right - 1]);
        if (wanted == given) {
            passage->partner[--left] = (int)--right;
            paired = paired || wanted > 1;
        } else if (wanted == 1) {
            left--;
        } else if (given == 1) {
            right--;
        } else {
            break;
        }
    }
    passage->unpaired = right;
    uint64_t wanted = count_leading(to, 0, left), given = count_leading(from, 0, right);
    if (given == wanted && !paired && wanted > 1)
        return fail(EINVAL,
                    "%.400s has its rows cut anew in the virtual dataset: import it, and reshape that",
                    passage->mapping->source->name);
    if (given > wanted || (given < wanted && count_leading(from, 1, right) > 1) || (!paired && wanted > 1))
        return refuse_source(passage->mapping->source);
    return 0;
}

/* Whether the comb takes the index, and how many it takes before it. */
static bool find_rank(struct comb comb, uint64_t index, uint64_t *rank)
{
    uint64_t offset = index - comb.start;
    *rank = offset / comb.stride * comb.block + offset % comb.stride;
    return index >= comb.start && offset / comb.stride < comb.count && offset % comb.stride < comb.block;
}

static uint64_t index_at(struct comb comb, uint64_t rank)
{
    return size_add(size_add(comb.start, size_mul(rank / comb.block, comb.stride)), rank % comb.block);
}

/* Evenly spaced steps of a patch along one axis, whose elements lie evenly spaced in the source too. */
struct run {
    uint64_t first, every, count; /* in steps of the patch */
    uint64_t rank;                /* of the first, in the mapping */
    uint64_t start, step;         /* in the source */
};

/* Gives the next run from the step `*next` on, and moves that past it. Its count is 0 at the end. */
static struct run next_run(const struct passage *passage, unsigned axis, uint64_t *next)
{
    const struct patch *patch = passage->patch;
    struct comb comb = passage->mapping->to.along[axis];
    int partner = passage->partner[axis];
    struct run run = {.every = 1, .step = 1};
    uint64_t last = index_at(comb, length_of(comb) - 1), rank;
    if (comb.start > patch->start[axis])
        *next = MAX(*next, divide_up(comb.start - patch->start[axis], patch->step[axis]));
    for (; *next < patch->count[axis] && patch->start[axis] + *next * patch->step[axis] <= last; ++*next) {
        if (!find_rank(comb, patch->start[axis] + *next * patch->step[axis], &rank))
            continue;
        if (partner < 0)
            return (struct run){.first = (*next)++, .count = 1, .rank = rank};
        uint64_t index = index_at(passage->from.along[partner], rank);
        if (run.count == 0) {
            run.first = *next;
            run.start = index;
        } else if (run.count == 1) {
            run.every = *next - run.first;
            run.step = index - run.start;
        } else if (*next != run.first + run.count * run.every || index != run.start + run.count * run.step) {
            break;
        }
        run.count++;
    }
    return run;
}

static int add_to_source(const struct passage *passage, struct patch inner, uint64_t rank)
{
    struct dataset *source = passage->mapping->source;
    for (unsigned axis = passage->unpaired; axis-- > 0;) {
        struct comb comb = passage->from.along[axis];
        if (length_of(comb) == 0)
            return refuse_source(source);
        inner.start[axis] = index_at(comb, rank % length_of(comb));
        rank /= length_of(comb);
    }
    for (unsigned axis = 0; axis < source->axes; axis++)
        if (size_add(inner.start[axis], (inner.count[axis] - 1) * inner.step[axis]) >= source->size[axis])
            return refuse_source(source);
    return rank > 0 ? refuse_source(source) : batch_add(passage->batch, source, &inner);
}

/* `inner` and `rank` are what the axes before `axis` have come to. */
static int pass_axis(const struct passage *passage, unsigned axis, struct patch inner, uint64_t rank)
{
    if (axis == passage->mapping->to.axes)
        return add_to_source(passage, inner, rank);
    int partner = passage->partner[axis];
    unsigned char *corner = inner.to;
    uint64_t next = 0, stride = passage->patch->stride[axis];
    if (partner < 0)
        rank *= length_of(passage->mapping->to.along[axis]);
    for (struct run run; (run = next_run(passage, axis, &next)).count > 0;) {
        inner.to = corner + run.first * stride;
        if (partner >= 0) {
            inner.start[partner] = run.start;
            inner.step[partner] = run.step;
            inner.count[partner] = run.count;
            inner.stride[partner] = run.every * stride;
        }
        TRY(pass_axis(passage, axis + 1, inner, rank + run.rank));
    }
    return 0;
}

static int pass_patch(struct batch *batch, const struct dataset *dataset, struct mapping *mapping,
                      const struct patch *patch)
{
    struct passage passage = {batch, patch, mapping, .from = mapping->from};
    for (unsigned axis = 0; axis < dataset->axes; axis++) {
        passage.partner[axis] = -1;
        if (length_of(mapping->to.along[axis]) == 0 || next_run(&passage, axis, &(uint64_t){0}).count == 0)
            return 0;
    }
    TRY(open_source(dataset, mapping));
    if (passage.from.axes == 0)
        passage.from = all_of(mapping->source);
    if (passage.from.axes != mapping->source->axes)
        return refuse_source(mapping->source);
    TRY(pair_axes(&passage));
    struct patch inner = {.to = patch->to};
    for (unsigned axis = 0; axis < passage.from.axes; axis++) {
        inner.start[axis] = passage.from.along[axis].start;
        inner.step[axis] = inner.count[axis] = 1;
    }
    return pass_axis(&passage, 0, inner, 0);
}

static int fill_patch(const struct batch *batch, const struct dataset *dataset, const struct patch *patch)
{
    unsigned char value[ELEMENT_MAX], background[ELEMENT_MAX] = {0};
    memcpy(value, dataset->virtual->fill, sizeof value);
    TRY(hdf5_check(H5Tconvert(dataset->type, batch->type, 1, value, background, H5P_DEFAULT)));
    strided_copy((struct strided){patch->to, patch->stride}, (struct strided){value, (uint64_t[AXES_MAX]){0}},
                 dataset->axes, patch->count, batch->element);
    return 0;
}

/* Where mappings overlap, the last one counts. */
int virtual_add(struct batch *batch, struct dataset *dataset, const struct patch *patch)
{
    struct virtual *virtual = dataset->virtual;
    if (batch->depth++ == DEPTH_MAX)
        return fail(ELOOP, "%.400s: virtual datasets may be nested %d deep", dataset->name, DEPTH_MAX);
    if (virtual->has_gaps)
        TRY(fill_patch(batch, dataset, patch));
    for (size_t i = 0; i < virtual->count; i++) {
        TRY(pass_patch(batch, dataset, &virtual->mappings[i], patch));
        if (virtual->overlaps || virtual->open >= OPEN_MAX)
            TRY(batch_run(batch));
        if (virtual->open >= OPEN_MAX)
            close_sources(virtual);
    }
    batch->depth--;
    return 0;
}
