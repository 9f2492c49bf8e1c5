/* The forms in which buffers arrive and leave. All that differs between them is in one table, but for the
 * decoders, which only a worker has: see decoders.c. */
#pragma once

#include "fs/transfer/install.h"

/* A row's number. Records hold these, in stamps. */
enum import_kind {
    NO_IMPORT = 0,
    IMPORT_BYTES = 1,
    IMPORT_NPY = 2,
    IMPORT_SAFETENSORS = 3,
    IMPORT_TREE = 4,
    IMPORT_RESTORE = 5,
    IMPORT_PNG = 6,
    IMPORT_TIFF = 7,
    IMPORT_JPEG = 8,
    IMPORT_NPZ = 9,
    IMPORT_TEXT = 10,
    IMPORT_ARRAY = 11,
    IMPORT_HDF5 = 12,
    IMPORT_CSV = 13,
    IMPORT_TSV = 14,
};

struct format {
    /* In. With none of `parse`, `decoded` and `laid_out`, the file is a buffer's own bytes. */
    const char *extensions[2];
    const char *verb; /* for the log, if not "import" */
    enum placement placement;
    int64_t (*parse)(const char *bytes, size_t size, struct manifest *); /* a header, before the parts */
    bool decoded;                                                        /* by a worker */
    bool needs_libhdf5;                                                  /* and so a worker of its own */
    bool laid_out;                                                       /* by a client's manifest */
    bool rows; /* of text, which programs create empty and append to */

    /* Out: a header, and then the buffers. */
    int (*describe)(struct manifest *);
    bool slow_to_describe; /* even for one buffer */
    bool nested;           /* it holds subdirectories and hard links */
    bool summed;           /* its header has each part's CRC */
};

extern const struct format file_formats[];

#define NOT_IMPORTED                                                                                         \
    "only a .png, .tif, .jpg, .npy, .npz, .safetensors, .h5, .csv, .tsv or .txt file can be imported"

/* Of the file NAME.EXTENSION, or NO_IMPORT. */
enum import_kind import_kind_of(const char *name);
