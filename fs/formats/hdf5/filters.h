/* Undoing the filters that detectors and h5py put on chunks. libhdf5 would undo them one chunk at a time,
 * under its one lock, and its plugins trust the sizes that a chunk states. These trust nothing, and run on
 * any thread unless they call a plugin. */
#pragma once

#include "common/base.h"

#define FILTERS_MAX 32

/* The numbers are HDF5's. */
enum { DEFLATE = 1, SHUFFLE = 2, FLETCHER32 = 3, LZF = 32000, LZ4 = 32004, BITSHUFFLE = 32008 };

/* As libhdf5's H5Z_func_t. It may replace the bytes, and returns their new size, or 0 if it fails. */
typedef size_t plugin_function(unsigned flags, size_t count, const unsigned values[], size_t size,
                               size_t *room, void **bytes);

struct filter {
    unsigned id;
    unsigned values[64]; /* the first of its parameters, and then zeros */
    size_t value_count;
    plugin_function *plugin; /* for a filter that is not undone here, or NULL */
};

/* In the order in which the writer applied them. */
struct pipeline {
    unsigned count;
    struct filter filters[FILTERS_MAX];
};

bool filter_is_known(const struct filter *filter);
bool pipeline_is_known(const struct pipeline *pipeline);

/* For a pipeline that is known. `skipped` has a bit for each filter that was not applied to this chunk. The
 * stored bytes are overwritten. */
int pipeline_undo(const struct pipeline *pipeline, uint32_t skipped, unsigned char *stored,
                  size_t stored_size, unsigned char *chunk, size_t chunk_size);
