/* A whole HDF5 file as a tree: a directory for each group, and a buffer for each dataset of numbers. */
#include "fs/formats/decoding.h"
#include "fs/formats/hdf5/dataset.h"
#include "fs/formats/strided.h"

#include <hdf5_hl.h>
#include <uthash.h>

#define SIGNATURE "\x89HDF\r\n\x1a\n"
#define USER_BLOCK_MIN 512
/* A dataset that is packed tighter than this may only claim its size. */
#define LIKELY_RATIO 100

/* An object that has a part already. */
struct seen {
    unsigned long number[2];
    uint32_t part;
    struct seen *earlier;
    UT_hash_handle hh;
};

struct tree {
    struct decoding *decoding;
    hid_t file;
    uint32_t count;                           /* of parts */
    uint32_t directories[HDF5_DEPTH_MAX + 1]; /* the last at each depth */
    struct seen *seen, *latest;
    char *first_left_out;
    size_t left_out;
};

static void tree_clear(struct tree *tree)
{
    HASH_CLEAR(hh, tree->seen);
    for (struct seen *seen; (seen = tree->latest); free(seen))
        tree->latest = seen->earlier;
    free(tree->first_left_out);
    hdf5_close_at(&tree->file);
}

/* Gives what an object was seen as, or else notes that it is to be the next part. */
static int look_up(struct tree *tree, hid_t object, struct seen **found)
{
    H5G_stat_t status;
    TRY(hdf5_check(H5Gget_objinfo(object, ".", true, &status)));
    HASH_FIND(hh, tree->seen, status.objno, sizeof status.objno, *found);
    if (*found)
        return 0;
    struct seen *seen = NEW(struct seen);
    *seen = (struct seen){{status.objno[0], status.objno[1]}, tree->count, .earlier = tree->latest};
    tree->latest = seen;
    HASH_ADD(hh, tree->seen, number, sizeof seen->number, seen);
    return 0;
}

static int leave_out(struct tree *tree, const char *path)
{
    if (tree->left_out++ == 0)
        tree->first_left_out = format("\"%.200s\"", path);
    return 0;
}

static int add_part(struct tree *tree, const struct part *part, unsigned char **elements)
{
    tree->count++;
    return decoding_add(tree->decoding, part, elements);
}

static int read_whole(const struct decoding *decoding, struct dataset *dataset, unsigned char *to)
{
    struct patch all = {.to = to};
    uint64_t size = strides_of_dense(dataset->axes, dataset->size, scalars[dataset->scalar].size, all.stride);
    uint64_t offset;
    if (size == 0)
        return 0;
    if (dataset_lies_as_stored(dataset, &offset) && H5Dget_storage_size(dataset->id) == size &&
        size_add(offset, size) <= decoding->size) {
        decoding_copy(decoding, to, offset, size);
        return 0;
    }
    for (unsigned axis = 0; axis < dataset->axes; axis++) {
        all.step[axis] = 1;
        all.count[axis] = dataset->size[axis];
    }
    if (size / LIKELY_RATIO < decoding->size)
        decoding_prepare(decoding, to, size);
    return dataset_read(dataset, &all, false);
}

static int add_dataset(struct tree *tree, struct dataset *dataset, struct part *part)
{
    struct seen *seen;
    unsigned char *elements;
    TRY(look_up(tree, dataset->id, &seen));
    if (seen) {
        part->kind = GPUFS_LINK;
        part->link = seen->part;
    } else {
        part->content.form = dataset_form(dataset);
    }
    TRY(add_part(tree, part, &elements));
    return seen || !elements ? 0 : read_whole(tree->decoding, dataset, elements);
}

/* A directory has one name, which is the one by which the visit enters it. */
static int add_group(struct tree *tree, hid_t group, const char *path, unsigned depth, struct part *part)
{
    struct seen *seen;
    TRY(look_up(tree, group, &seen));
    if (seen)
        return leave_out(tree, path);
    if (depth == HDF5_DEPTH_MAX)
        return fail(EINVAL, "an HDF5 file may nest groups %d deep", HDF5_DEPTH_MAX);
    tree->directories[depth + 1] = tree->count;
    part->kind = GPUFS_DIRECTORY;
    return add_part(tree, part, &(unsigned char *){NULL});
}

static int add_link(void *context, const char *path, bool is_soft)
{
    struct tree *tree = context;
    unsigned depth = 0;
    for (const char *at = path; *at; at++)
        depth += *at == '/';
    if (depth > HDF5_DEPTH_MAX)
        return fail(EINVAL, "the file is damaged: a name has a \"/\"");
    struct part part = {.parent = tree->directories[depth], .name = basename(path)};
    AUTO_HDF5 hid_t object = 0;
    int result = hdf5_open(tree->file, path, &object);
    if (is_soft && (result == -ENOENT || (result == 0 && H5Iget_type(object) == H5I_GROUP)))
        return leave_out(tree, path);
    TRY(result);
    if (H5Iget_type(object) == H5I_GROUP)
        return add_group(tree, object, path, depth, &part);
    AUTO(dataset_free) struct dataset *dataset = NULL;
    result = dataset_open(object, &dataset);
    if (result == -ENOTSUP)
        return leave_out(tree, path);
    return result ?: add_dataset(tree, dataset, &part);
}

/* It may follow a block of the writer's own, whose size is a power of two, as in MATLAB's files. */
static bool has_signature(const struct decoding *decoding)
{
    for (size_t at = USER_BLOCK_MIN; at + strlen(SIGNATURE) <= decoding->size; at *= 2)
        if (memcmp(decoding->bytes + at, SIGNATURE, strlen(SIGNATURE)) == 0)
            return true;
    return decoding_starts_with(decoding, SIGNATURE, strlen(SIGNATURE));
}

int decode_hdf5(struct decoding *decoding)
{
    if (decoding->step == CHECK_START)
        return 0;
    if (!has_signature(decoding))
        return fail(EINVAL, "this is not an HDF5 file");
    AUTO(tree_clear) struct tree tree = {.decoding = decoding};
    tree.file = H5LTopen_file_image((void *)decoding->bytes, decoding->size,
                                    H5LT_FILE_IMAGE_DONT_COPY | H5LT_FILE_IMAGE_DONT_RELEASE);
    if (tree.file < 0)
        return fail(EINVAL, "the HDF5 file is cut short or damaged, or its writer has not closed it");
    TRY(look_up(&tree, tree.file, &(struct seen *){NULL}));
    TRY(add_part(&tree, &(struct part){.kind = GPUFS_DIRECTORY}, &(unsigned char *){NULL}));
    TRY(hdf5_visit(tree.file, add_link, &tree));
    if (tree.left_out > 0)
        decoding_warn(decoding,
                      "only groups and datasets of numbers are imported, which leaves out %s (%zu in all)",
                      tree.first_left_out, tree.left_out);
    return 0;
}
