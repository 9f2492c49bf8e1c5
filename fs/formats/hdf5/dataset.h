/* Reading HDF5 datasets. Only the importer's program has libhdf5, which finds each chunk, and this code has
 * threads unpack them. Axes are listed slowest first, as HDF5 lists them.
 *
 *   dataset.c  opening files and datasets, and saying what libhdf5 found wrong
 *   types.c    from HDF5's types to gpufs's
 *   plugins.c  finding the function of a filter that gpufs lacks
 *   chunks.c   reading a dataset that holds its own elements
 *   virtual.c  reading one that is made of others
 *   decode.c   a whole file, for `.as/` */
#pragma once

#include "fs/formats/hdf5/filters.h"
#include "gpu/shape/form.h"

/* Later releases give some of its functions more parameters. */
#define H5_USE_110_API
#include <hdf5.h>

#define AUTO_HDF5 AUTO(hdf5_close_at)
void hdf5_close_at(const hid_t *id);

/* Comes first. A process that is `sealed` opens no file that another names. */
void hdf5_start(bool sealed);
/* Fails with what libhdf5 last found wrong on this thread, if `result` is negative. */
int hdf5_check(int64_t result);
/* Both give an id for the caller to close, even after a failure. The second follows links. */
int hdf5_open_file(const char *path, hid_t *file);
int hdf5_open(hid_t from, const char *path, hid_t *object);
/* Calls `visit` with the path of each link below a group, each before those below it. A group with several
 * names is entered by the first alone. */
typedef int hdf5_visitor(void *context, const char *path, bool is_soft);
int hdf5_visit(hid_t group, hdf5_visitor *visit, void *context);

/* Gives the scalar that holds a type's values, and an id for it as gpufs stores it. ENOTSUP if there is none.
 */
int hdf5_choose_type(hid_t stored, enum scalar *scalar, hid_t *type);
/* Gives NULL if no plugin has the filter. */
plugin_function *hdf5_find_plugin(unsigned id);

struct dataset {
    hid_t id, stored_type, type;
    char *name; /* FILE:PATH */
    enum scalar scalar;
    unsigned axes;
    uint64_t size[AXES_MAX];
    uint64_t chunk[AXES_MAX]; /* the whole, if it has no chunks */
    bool chunked;
    bool is_sparse; /* known to lack chunks, or to have no elements stored */
    struct pipeline pipeline;
    bool unpacked_here; /* its raw chunks are read */
    bool has_plugin;
    struct virtual *virtual; /* or NULL */
};

/* Takes a reference to `id`, and gives a dataset to free even after a failure. ENOTSUP if no buffer could
 * hold it. */
int dataset_open(hid_t id, struct dataset **dataset);
/* The same, for a group in which an Eiger detector has data_000001, data_000002 and so on: all its frames. */
int dataset_join(hid_t group, struct dataset **dataset);
void dataset_free(struct dataset **dataset);
struct form dataset_form(const struct dataset *dataset);
/* Whether its elements lie in one piece of its file, as a buffer holds them, and where. */
bool dataset_lies_as_stored(const struct dataset *dataset, uint64_t *offset);
/* Of that file, which stays libhdf5's; or -1. */
int dataset_descriptor(const struct dataset *dataset);
/* Gives the box in whose multiples it is best read. */
void dataset_grain(struct dataset *dataset, uint64_t grain[AXES_MAX]);

/* Evenly spaced elements of a dataset, of which there is at least one, and where they go. */
struct patch {
    uint64_t start[AXES_MAX], step[AXES_MAX], count[AXES_MAX];
    unsigned char *to;
    uint64_t stride[AXES_MAX];
};

/* Elements that were never written are an error, since a run that was cut short looks just like a sparse
 * dataset. With `may_fill` they read as the dataset's fill value. */
int dataset_read(struct dataset *dataset, const struct patch *patch, bool may_fill);

/* The rest is for those files. */

/* The pieces of a read that wait for the threads. Each lies within one chunk. */
struct batch {
    hid_t type; /* of the result */
    size_t element;
    struct piece *pieces;
    size_t count;
    uint64_t largest; /* of their chunks, in bytes */
    bool may_fill;
    unsigned depth; /* in virtual datasets */
};

/* Its pieces are read by the next batch_run() at the latest, and the dataset must stay open until then. */
int batch_add(struct batch *batch, struct dataset *dataset, const struct patch *patch);
int batch_run(struct batch *batch);

struct dataset *dataset_new(hid_t id);
int virtual_open(struct dataset *dataset, hid_t settings);
int virtual_add(struct batch *batch, struct dataset *dataset, const struct patch *patch);
void virtual_free(struct virtual *virtual);
