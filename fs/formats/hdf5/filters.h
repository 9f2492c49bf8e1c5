/* Undoing the filters that detectors and h5py put on chunks. libhdf5 would undo them one chunk at a time,
 * under its one lock, and its plugins trust the sizes that a chunk states. These run on any thread, and trust
 * nothing. */
#pragma once

#include "common/base.h"

#define FILTERS_MAX 32

/* The numbers are HDF5's. */
enum { DEFLATE = 1, SHUFFLE = 2, FLETCHER32 = 3, LZF = 32000, LZ4 = 32004, BITSHUFFLE = 32008 };

struct filter {
    unsigned id;
    unsigned values[8]; /* the first of its parameters, and then zeros */
};

/* In the order in which the writer applied them. */
struct pipeline {
    unsigned count;
    struct filter filters[FILTERS_MAX];
};

bool pipeline_is_known(const struct pipeline *pipeline);

/* For a pipeline that is known. `skipped` has a bit for each filter that was not applied to this chunk. The
 * stored bytes are overwritten. */
int pipeline_undo(const struct pipeline *pipeline, uint32_t skipped, unsigned char *stored,
                  size_t stored_size, unsigned char *chunk, size_t chunk_size);
