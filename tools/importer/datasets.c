/* Choosing the dataset to import from an HDF5 file. */
#include "tools/importer/upload.h"

#include "fs/formats/hdf5/dataset.h"
#include "gpu/base/text.h"

/* The datasets of numbers below a group. */
struct listing {
    hid_t group;
    const char *prefix; /* the group's path */
    FILE *out;
    size_t count;
    char *last; /* the path of that */
};

static void print_line(const struct listing *listing, const char *path, size_t length, const char *about)
{
    AUTO_FREE char *line = format("%s/%.*s  %s", listing->prefix, (int)length, path, about);
    print_escaped(listing->out, line, strlen(line));
    fputc('\n', listing->out);
}

/* One that cannot be opened counts, or the only one might be another than was meant. */
static int list_link(void *context, const char *path, bool is_soft)
{
    struct listing *listing = context;
    AUTO_HDF5 hid_t id = 0;
    AUTO(dataset_free) struct dataset *dataset = NULL;
    int result = hdf5_open(listing->group, path, &id) ?: dataset_open(id, &dataset);
    if (result == -ENOTSUP || (result == -ENOENT && is_soft))
        return 0;
    const char *name = basename(path);
    if (name > path && strcmp(name, "data_000001") == 0)
        print_line(listing, path, (size_t)(name - 1 - path), "the frames of all its data files");
    if (result < 0) {
        print_line(listing, path, strlen(path), error_text());
    } else {
        struct form form = dataset_form(dataset);
        AUTO_FREE char *about = format("%s %s", type_name(form.type).text, shape_numpy(&form.shape).text);
        print_line(listing, path, strlen(path), about);
    }
    listing->count++;
    free(listing->last);
    listing->last = copy_text(path);
    return 0;
}

static int open_only(hid_t group, const char *path, struct dataset **dataset)
{
    AUTO(blob_clear) struct blob lines = {0};
    AUTO_FREE char *prefix = format("%s%s", *path && *path != '/' ? "/" : "", path);
    for (size_t length = strlen(prefix); length > 0 && prefix[length - 1] == '/';)
        prefix[--length] = '\0';
    struct listing listing = {.group = group, .prefix = prefix, .out = blob_open(&lines)};
    int result = hdf5_visit(group, list_link, &listing);
    AUTO_FREE char *last = listing.last;
    TRY(blob_close(listing.out) ?: result);
    if (listing.count == 0)
        return fail(ENOENT, "it holds no dataset of numbers");
    if (listing.count > 1) {
        fputs(lines.bytes, stdout);
        fflush(stdout);
        return fail(EINVAL, "it holds %zu datasets: name one, as FILE:DATASET", listing.count);
    }
    AUTO_HDF5 hid_t id = 0;
    TRY(hdf5_open(group, last, &id));
    return dataset_open(id, dataset);
}

static int open_chosen(hid_t file, const char *path, struct dataset **dataset)
{
    AUTO_HDF5 hid_t id = 0;
    TRY(hdf5_open(file, *path ? path : "/", &id));
    if (H5Iget_type(id) != H5I_GROUP)
        return dataset_open(id, dataset);
    if (H5Lexists(id, "data_000001", H5P_DEFAULT) > 0)
        return dataset_join(id, dataset);
    return open_only(id, path, dataset);
}

int import_hdf5(const char *file, const char *path, const char *index, struct upload *upload)
{
    hdf5_start(false);
    AUTO_HDF5 hid_t id = 0;
    TRY(hdf5_open_file(file, &id));
    AUTO(dataset_free) struct dataset *dataset = NULL;
    TRY(open_chosen(id, path, &dataset));
    return upload_dataset(upload, dataset, index);
}
