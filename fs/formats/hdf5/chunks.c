/* Reading a dataset that holds its own elements. A read is cut into pieces that each lie in one chunk, and
 * threads take those in turn. */
#include "fs/formats/hdf5/dataset.h"

#include "fs/formats/strided.h"
#include "gpu/base/reserve.h"
#include "gpu/base/text.h"
#include "gpu/base/threads.h"

#include <pthread.h>

#define PIECES_AT_ONCE 4096
#define THREADS_MAX 16
/* Of the chunks that are being unpacked, unless one alone is larger. */
#define BYTES_AT_ONCE (512 * MIB)
/* Threads would only wait for each other over chunks that are smaller. */
#define SHARED_FROM (4 * KIB)
#define IF_SPARSE "If the dataset is meant to be sparse, `gpufs import --sparse` takes its fill value"

struct piece {
    struct dataset *dataset;
    struct patch patch;
};

/* Guards libhdf5, which not every system builds for threads. Where it is so built, each thread has its own
 * handler of errors. */
static pthread_mutex_t library = PTHREAD_MUTEX_INITIALIZER;

static void enter_library(void)
{
    pthread_mutex_lock(&library);
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
}

static int leave_library(int result)
{
    pthread_mutex_unlock(&library);
    return result;
}

static void find_corner(const struct piece *piece, hsize_t corner[AXES_MAX])
{
    for (unsigned axis = 0; axis < piece->dataset->axes; axis++)
        corner[axis] = piece->patch.start[axis] - piece->patch.start[axis] % piece->dataset->chunk[axis];
}

/* Whether its place has the strides of a dense box of that size. */
static bool fills(const struct piece *piece, const uint64_t *size, const uint64_t *stride)
{
    for (unsigned axis = 0; axis < piece->dataset->axes; axis++)
        if (piece->patch.count[axis] != size[axis] ||
            (size[axis] > 1 && piece->patch.stride[axis] != stride[axis]))
            return false;
    return true;
}

static void copy_out(const struct batch *batch, const struct piece *piece, struct strided from)
{
    const struct patch *patch = &piece->patch;
    strided_copy((struct strided){patch->to, patch->stride}, from, piece->dataset->axes, patch->count,
                 batch->element);
}

static int blame(const struct piece *piece, int error)
{
    const struct dataset *dataset = piece->dataset;
    if (!dataset->chunked || (error != -EINVAL && error != -ENODATA))
        return fail(-error, "%.400s: %s", dataset->name, error_text());
    hsize_t corner[AXES_MAX];
    find_corner(piece, corner);
    AUTO(blob_clear) struct blob place = {0};
    FILE *out = blob_open(&place);
    for (unsigned axis = 0; axis < dataset->axes; axis++)
        fprintf(out, "%s%" PRIu64, axis ? "," : "", (uint64_t)corner[axis]);
    fclose(out);
    if (error == -ENODATA)
        return fail(
            EINVAL,
            "%.400s: the chunk at [%s] was never written. If the run was cut short, have `gpufs import` "
            "take the rest by an index. " IF_SPARSE,
            dataset->name, place.bytes);
    return fail(EINVAL, "%.400s: the chunk at [%s] is damaged: %s", dataset->name, place.bytes, error_text());
}

/* In the library. Gives a better cause for a read that failed, if there is one. */
static int check_filters(const struct dataset *dataset)
{
    AUTO_HDF5 hid_t settings = H5Dget_create_plist(dataset->id);
    for (unsigned i = 0; i < dataset->pipeline.count; i++) {
        char name[32] = "";
        H5Z_filter_t id = H5Pget_filter2(settings, i, NULL, NULL, NULL, sizeof name, name, NULL);
        if (H5Zfilter_avail(id) <= 0)
            return fail(ENOENT, "it needs the filter %d (%.*s), for which libhdf5 has no plugin", id,
                        (int)strcspn(name, ";"), *name ? name : "unnamed");
    }
    return 0;
}

/* In the library. */
static int read_dense(const struct batch *batch, const struct piece *piece, unsigned char *to)
{
    const struct dataset *dataset = piece->dataset;
    hsize_t start[AXES_MAX], step[AXES_MAX], count[AXES_MAX];
    for (unsigned axis = 0; axis < dataset->axes; axis++) {
        start[axis] = piece->patch.start[axis];
        step[axis] = piece->patch.step[axis];
        count[axis] = piece->patch.count[axis];
    }
    AUTO_HDF5 hid_t in_file = H5Dget_space(dataset->id);
    AUTO_HDF5 hid_t in_memory = H5Screate_simple((int)dataset->axes, count, NULL);
    if (dataset->axes > 0)
        TRY(hdf5_check(H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start, step, count, NULL)));
    int result = hdf5_check(H5Dread(dataset->id, batch->type, in_memory, in_file, H5P_DEFAULT, to));
    if (result < 0 && !dataset->unpacked_here)
        TRY(check_filters(dataset));
    return result;
}

/* For all that is not unpacked here: other layouts and filters, and chunks that were never written. libhdf5
 * leaves those alone if the dataset has no fill value. */
static int read_by_library(const struct batch *batch, const struct piece *piece)
{
    uint64_t stride[AXES_MAX];
    uint64_t size = strides_of_dense(piece->dataset->axes, piece->patch.count, batch->element, stride);
    AUTO_FREE unsigned char *dense = NULL;
    if (fills(piece, piece->patch.count, stride))
        memset(piece->patch.to, 0, size);
    else
        TRY(host_allocate(size, &dense));
    enter_library();
    TRY(leave_library(read_dense(batch, piece, dense ?: piece->patch.to)));
    if (dense)
        copy_out(batch, piece, (struct strided){dense, stride});
    return 0;
}

struct stored {
    unsigned char *bytes;
    hsize_t size;
    uint32_t skipped;
    size_t element;
    bool converts;
};

static void stored_clear(struct stored *stored)
{
    free(stored->bytes);
}

/* In the library, which fails in the same way for a chunk that was never written and for a damaged index. It
 * tells most of those apart when it is asked to read, and a count of the chunks tells the rest. */
static int check_unwritten(const struct batch *batch, struct dataset *dataset)
{
    AUTO_HDF5 hid_t all = dataset->is_sparse ? 0 : H5Dget_space(dataset->id);
    hsize_t written = 0, places = 1;
    if (!dataset->is_sparse)
        TRY(hdf5_check(H5Dget_num_chunks(dataset->id, all, &written)));
    for (unsigned axis = 0; axis < dataset->axes; axis++)
        places *= divide_up(dataset->size[axis], dataset->chunk[axis]);
    if (written >= places)
        return fail(EINVAL, "the index has as many chunks as it should, but not this one");
    dataset->is_sparse = true;
    return batch->may_fill ? 0 : -ENODATA;
}

/* In the library. */
static int fetch(const struct batch *batch, const struct piece *piece, struct stored *stored)
{
    const struct dataset *dataset = piece->dataset;
    hsize_t corner[AXES_MAX];
    find_corner(piece, corner);
    if (H5Dget_chunk_storage_size(dataset->id, corner, &stored->size) < 0 || stored->size == 0)
        return check_unwritten(batch, piece->dataset);
    if (!dataset->unpacked_here)
        return 0;
    stored->element = H5Tget_size(dataset->stored_type);
    stored->converts = H5Tequal(dataset->stored_type, batch->type) <= 0;
    if (!(stored->bytes = malloc(stored->size)))
        return fail(ENOMEM, "no host memory for a chunk");
    return hdf5_check(H5Dread_chunk(dataset->id, H5P_DEFAULT, corner, &stored->skipped, stored->bytes));
}

static int convert(const struct batch *batch, const struct dataset *dataset, unsigned char *chunk,
                   size_t count)
{
    /* Compound types need it. */
    AUTO_FREE unsigned char *background = NULL;
    if (scalars[dataset->scalar].family == COMPLEX)
        TRY(host_allocate(count * batch->element, &background));
    enter_library();
    return leave_library(
        hdf5_check(H5Tconvert(dataset->stored_type, batch->type, count, chunk, background, H5P_DEFAULT)));
}

static int unpack(const struct batch *batch, const struct piece *piece, const struct stored *stored)
{
    const struct dataset *dataset = piece->dataset;
    uint64_t stride[AXES_MAX];
    uint64_t count = strides_of_dense(dataset->axes, dataset->chunk, batch->element, stride) / batch->element;
    bool in_place = stored->element <= batch->element && fills(piece, dataset->chunk, stride);
    AUTO_FREE unsigned char *aside = NULL;
    if (!in_place && !(aside = malloc(size_mul(count, MAX(stored->element, batch->element)))))
        return fail(ENOMEM, "no host memory for a chunk");
    unsigned char *chunk = aside ?: piece->patch.to;
    /* A plugin expects to run alone, and may call libhdf5. */
    if (dataset->has_plugin)
        enter_library();
    int result = pipeline_undo(&dataset->pipeline, stored->skipped, stored->bytes, stored->size, chunk,
                               count * stored->element);
    TRY(dataset->has_plugin ? leave_library(result) : result);
    if (stored->converts)
        TRY(convert(batch, dataset, chunk, count));
    if (in_place)
        return 0;
    for (unsigned axis = 0; axis < dataset->axes; axis++) {
        chunk += piece->patch.start[axis] % dataset->chunk[axis] * stride[axis];
        stride[axis] *= piece->patch.step[axis];
    }
    copy_out(batch, piece, (struct strided){chunk, stride});
    return 0;
}

static int read_piece(void *argument, uint64_t index)
{
    struct batch *batch = argument;
    const struct piece *piece = &batch->pieces[index];
    AUTO(stored_clear) struct stored stored = {0};
    int result = 0;
    if (piece->dataset->chunked) {
        enter_library();
        result = leave_library(fetch(batch, piece, &stored));
    }
    if (result == 0)
        result = stored.bytes ? unpack(batch, piece, &stored) : read_by_library(batch, piece);
    return result < 0 ? blame(piece, result) : 0;
}

int batch_run(struct batch *batch)
{
    uint64_t threads = batch->largest < SHARED_FROM ? 1 : divide_up(BYTES_AT_ONCE, batch->largest);
    int result = parallel_for(batch->count, MIN(MIN(core_count(), THREADS_MAX), threads), read_piece, batch);
    batch->count = 0;
    return result;
}

/* The piece lies in one chunk along the axes before `axis`. */
static int cut(struct batch *batch, struct piece piece, unsigned axis)
{
    if (axis == piece.dataset->axes) {
        batch->pieces[batch->count++] = piece;
        return batch->count == PIECES_AT_ONCE ? batch_run(batch) : 0;
    }
    struct patch *patch = &piece.patch;
    uint64_t chunk = piece.dataset->chunk[axis];
    for (uint64_t left = patch->count[axis]; left > 0; left -= patch->count[axis]) {
        patch->count[axis] = MIN(left, divide_up(chunk - patch->start[axis] % chunk, patch->step[axis]));
        TRY(cut(batch, piece, axis + 1));
        patch->start[axis] += patch->count[axis] * patch->step[axis];
        patch->to += patch->count[axis] * patch->stride[axis];
    }
    return 0;
}

int batch_add(struct batch *batch, struct dataset *dataset, const struct patch *patch)
{
    if (dataset->virtual)
        return virtual_add(batch, dataset, patch);
    if (!dataset->chunked && dataset->is_sparse && !batch->may_fill)
        return fail(EINVAL, "%.400s was never written. " IF_SPARSE, dataset->name);
    uint64_t stride[AXES_MAX];
    batch->largest =
        MAX(batch->largest, strides_of_dense(dataset->axes, dataset->chunk, batch->element, stride));
    return cut(batch, (struct piece){dataset, *patch}, 0);
}

int dataset_read(struct dataset *dataset, const struct patch *patch, bool may_fill)
{
    struct batch batch = {.type = dataset->type,
                          .element = scalars[dataset->scalar].size,
                          .pieces = must(malloc(PIECES_AT_ONCE * sizeof(struct piece))),
                          .may_fill = may_fill};
    int result = batch_add(&batch, dataset, patch) ?: batch_run(&batch);
    free(batch.pieces);
    return result;
}
