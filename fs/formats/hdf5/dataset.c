/* Opening files and datasets, and saying what libhdf5 found wrong. */
#include "fs/formats/hdf5/dataset.h"

#include "fs/formats/strided.h"
#include "gpu/base/text.h"

#include <limits.h>
#include <malloc.h>
#include <sys/stat.h>

#define LINK_PATH_MAX (64 * KIB)

static bool is_sealed;
static hid_t link_access;
static char linked_file[PATH_MAX], linked_path[PATH_MAX]; /* by the last external link that was met */

void hdf5_close_at(const hid_t *id)
{
    if (*id > 0)
        H5Idec_ref(*id);
}

static herr_t meet_link(const char *parent, const char *group, const char *file, const char *path,
                        unsigned *flags, hid_t access,
                        void *unused) /* NOLINT(readability-non-const-parameter) */
{
    (void)parent, (void)group, (void)flags, (void)access, (void)unused;
    snprintf(linked_file, sizeof linked_file, "%s", file);
    snprintf(linked_path, sizeof linked_path, "%s", path);
    return is_sealed ? -1 : 0;
}

void hdf5_start(bool sealed)
{
    /* Each chunk takes memory and gives it back, which the kernel would otherwise clear each time. */
    mallopt(M_MMAP_THRESHOLD, 32 * MIB);
    mallopt(M_TRIM_THRESHOLD, 64 * MIB);
    H5dont_atexit();
    H5Eset_auto2(H5E_DEFAULT, NULL, NULL);
    is_sealed = sealed;
    link_access = H5Pcreate(H5P_LINK_ACCESS);
    H5Pset_elink_cb(link_access, meet_link, NULL);
}

static herr_t take_cause(unsigned depth, const H5E_error2_t *error, void *unused)
{
    (void)unused;
    if (depth == 0)
        error_set("%s", error->desc);
    return 0;
}

int hdf5_check(int64_t result)
{
    if (result >= 0)
        return 0;
    error_set("libhdf5 cannot read it");
    H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, take_cause, NULL);
    if (strstr(error_text(), "version number") || strstr(error_text(), "version #"))
        error_set(
            "%s: the file may be too new for libhdf5 %d.%d. Write it with libver=\"v110\", or build gpufs "
            "with a later libhdf5",
            error_text(), H5_VERS_MAJOR, H5_VERS_MINOR);
    return -EINVAL;
}

int hdf5_open_file(const char *path, hid_t *file)
{
    if (access(path, R_OK) < 0)
        return fail_errno("%s", path);
    *file = H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT);
    return hdf5_check(*file) < 0 ? fail(EINVAL, "cannot open %s as HDF5: %s", path, error_text()) : 0;
}

static int refuse_other_file(void)
{
    return fail(EINVAL, "%s, and through .as/ a file cannot name another: use `gpufs import`", error_text());
}

int hdf5_open(hid_t from, const char *path, hid_t *object)
{
    *linked_file = '\0';
    *object = H5Oopen(from, path, link_access);
    if (hdf5_check(*object) == 0)
        return 0;
    if (!*linked_file)
        return fail(ENOENT, "cannot open %.300s: %s", path, error_text());
    error_set("%.200s is a link to %.200s in the file %.300s", path, linked_path, linked_file);
    return is_sealed ? refuse_other_file()
                     : fail(EIO, "%s, which is missing or cannot be read", error_text());
}

/* Lists a link as its kind, its path and a NUL. */
static herr_t list_link(hid_t group, const char *path, const H5L_info_t *link, void *out)
{
    (void)group;
    fprintf(out, "%c%s%c", link->type == H5L_TYPE_SOFT ? 's' : '-', path, '\0');
    return strlen(path) >= LINK_PATH_MAX;
}

/* libhdf5 holds its lock while it calls back, and a visitor may start threads that need that. */
int hdf5_visit(hid_t group, hdf5_visitor *visit, void *context)
{
    AUTO(blob_clear) struct blob links = {0};
    FILE *out = blob_open(&links);
    herr_t stopped = H5Lvisit(group, H5_INDEX_NAME, H5_ITER_INC, list_link, out);
    TRY(blob_close(out) ?: hdf5_check(stopped));
    if (stopped)
        return fail(EINVAL, "a path in an HDF5 file is limited to %" PRIu64 " bytes", LINK_PATH_MAX - 1);
    for (const char *link = links.bytes; link < links.bytes + links.size; link += strlen(link) + 1)
        TRY(visit(context, link + 1, *link == 's'));
    return 0;
}

static int learn_shape(struct dataset *dataset)
{
    AUTO_HDF5 hid_t space = H5Dget_space(dataset->id);
    TRY(hdf5_check(space));
    if (H5Sget_simple_extent_type(space) == H5S_NULL)
        return fail(ENOTSUP, "it has no shape");
    hsize_t size[H5S_MAX_RANK];
    int axes = H5Sget_simple_extent_dims(space, size, NULL);
    TRY(hdf5_check(axes));
    if (axes > AXES_MAX)
        return fail(ENOTSUP, "it has more than %d axes", AXES_MAX);
    uint64_t bytes = scalars[dataset->scalar].size;
    for (dataset->axes = 0; dataset->axes < (unsigned)axes; dataset->axes++) {
        dataset->size[dataset->axes] = size[dataset->axes];
        dataset->chunk[dataset->axes] = MAX(size[dataset->axes], 1);
        bytes = size_mul(bytes, dataset->chunk[dataset->axes]);
    }
    return bytes > BYTES_MAX ? fail(EFBIG, "it is larger than any buffer") : 0;
}

static int learn_chunks(struct dataset *dataset, hid_t settings)
{
    hsize_t chunk[H5S_MAX_RANK];
    unsigned options = 0;
    struct pipeline *pipeline = &dataset->pipeline;
    int axes = H5Pget_chunk(settings, H5S_MAX_RANK, chunk), filters = H5Pget_nfilters(settings);
    if (axes != (int)dataset->axes || filters < 0 || filters > FILTERS_MAX ||
        H5Pget_chunk_opts(settings, &options) < 0)
        return fail(EINVAL, "the description of its chunks is damaged");
    for (unsigned axis = 0; axis < dataset->axes; axis++)
        dataset->chunk[axis] = MAX(chunk[axis], 1);
    for (; pipeline->count < (unsigned)filters; pipeline->count++) {
        struct filter *filter = &pipeline->filters[pipeline->count];
        filter->value_count = COUNT(filter->values);
        filter->id = (unsigned)H5Pget_filter2(settings, pipeline->count, NULL, &filter->value_count,
                                              filter->values, 0, NULL, NULL);
        if (!filter_is_known(filter) && filter->value_count <= COUNT(filter->values))
            filter->plugin = hdf5_find_plugin(filter->id);
        dataset->has_plugin = dataset->has_plugin || filter->plugin;
    }
    dataset->chunked = true;
    dataset->unpacked_here = pipeline_is_known(pipeline) && !(options & H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS);
    return 0;
}

/* libhdf5 reads zeros past the end of a file of raw elements. */
static int check_raw_files(const struct dataset *dataset, hid_t settings, unsigned count)
{
    uint64_t stride[AXES_MAX];
    uint64_t left = strides_of_dense(dataset->axes, dataset->size, H5Tget_size(dataset->stored_type), stride);
    for (unsigned i = 0; i < count && left > 0; i++) {
        char path[PATH_MAX] = "";
        off_t offset;
        hsize_t size;
        struct stat status;
        TRY(hdf5_check(H5Pget_external(settings, i, sizeof path - 1, path, &offset, &size)));
        if (stat(path, &status) < 0)
            return fail_errno("its elements are in %s", path);
        if ((uint64_t)status.st_size < size_add((uint64_t)offset, MIN(size, left)))
            return fail(EINVAL, "its elements are in %s, which is cut short", path);
        left -= MIN(size, left);
    }
    return 0;
}

/* Even the shape of a virtual dataset may come from other files. */
static int learn(struct dataset *dataset)
{
    AUTO_HDF5 hid_t settings = H5Dget_create_plist(dataset->id);
    TRY(hdf5_check(settings));
    H5D_layout_t layout = H5Pget_layout(settings);
    int raw_files = H5Pget_external_count(settings);
    if (is_sealed && (layout == H5D_VIRTUAL || raw_files != 0)) {
        error_set(raw_files ? "its elements are in another file" : "it is a virtual dataset");
        return refuse_other_file();
    }
    dataset->stored_type = H5Dget_type(dataset->id);
    TRY(hdf5_check(dataset->stored_type));
    TRY(hdf5_choose_type(dataset->stored_type, &dataset->scalar, &dataset->type));
    TRY(learn_shape(dataset));
    if (layout == H5D_CHUNKED)
        return learn_chunks(dataset, settings);
    if (layout == H5D_VIRTUAL)
        return virtual_open(dataset, settings);
    dataset->is_sparse = raw_files == 0 && H5Dget_storage_size(dataset->id) == 0;
    return check_raw_files(dataset, settings, (unsigned)MAX(raw_files, 0));
}

static char *name_of(hid_t id)
{
    char file[PATH_MAX] = "", path[PATH_MAX] = "";
    H5Iget_name(id, path, sizeof path);
    if (is_sealed)
        return copy_text(path);
    H5Fget_name(id, file, sizeof file);
    return format("%s:%s", file, path);
}

struct dataset *dataset_new(hid_t id)
{
    struct dataset *dataset = NEW(struct dataset);
    H5Iinc_ref(id);
    dataset->id = id;
    dataset->name = name_of(id);
    return dataset;
}

int dataset_open(hid_t id, struct dataset **opened)
{
    struct dataset *dataset = *opened = dataset_new(id);
    int result = H5Iget_type(id) == H5I_DATASET ? learn(dataset) : fail(ENOTSUP, "it is not a dataset");
    return result < 0 ? fail(-result, "%.400s: %s", dataset->name, error_text()) : 0;
}

void dataset_free(struct dataset **dataset)
{
    if (!*dataset)
        return;
    virtual_free((*dataset)->virtual);
    hdf5_close_at(&(*dataset)->type);
    hdf5_close_at(&(*dataset)->stored_type);
    hdf5_close_at(&(*dataset)->id);
    free((*dataset)->name);
    free(*dataset);
    *dataset = NULL;
}

bool dataset_lies_as_stored(const struct dataset *dataset, uint64_t *offset)
{
    if (dataset->virtual || dataset->chunked || dataset->is_sparse ||
        H5Tequal(dataset->stored_type, dataset->type) <= 0)
        return false;
    *offset = H5Dget_offset(dataset->id);
    return *offset != HADDR_UNDEF;
}

int dataset_descriptor(const struct dataset *dataset)
{
    AUTO_HDF5 hid_t file = H5Iget_file_id(dataset->id);
    AUTO_HDF5 hid_t access = H5Fget_access_plist(file);
    void *fd;
    if (H5Pget_driver(access) != H5FD_SEC2 || H5Fget_vfd_handle(file, access, &fd) < 0)
        return -1;
    return *(int *)fd;
}

struct form dataset_form(const struct dataset *dataset)
{
    uint64_t width_first[AXES_MAX] = {0};
    for (unsigned axis = 0; axis < dataset->axes; axis++)
        width_first[axis] = dataset->size[dataset->axes - 1 - axis];
    struct shape shape = shape_of(dataset->axes, width_first);
    return form_make((struct type){(uint8_t)dataset->scalar, 1}, &shape, LINEAR);
}
