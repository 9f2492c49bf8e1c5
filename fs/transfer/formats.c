/* The table of formats. */
#include "fs/transfer/formats.h"

const struct format file_formats[] = {
    [IMPORT_BYTES] = {.verb = "put", .placement = STORE_BUFFER},
    [IMPORT_ARRAY] = {.verb = "publish", .placement = REPLACE_BUFFER, .laid_out = true},
    [IMPORT_TREE] = {.verb = "load", .placement = REPLACE_DIRECTORY, .laid_out = true},
    [IMPORT_RESTORE] = {.verb = "restore", .placement = NEW_DIRECTORY, .laid_out = true},
    [IMPORT_NPY] = {{"npy"}, .placement = STORE_BUFFER, .parse = npy_parse, .describe = npy_describe},
    [IMPORT_SAFETENSORS] = {{"safetensors"},
                            .placement = REPLACE_DIRECTORY,
                            .parse = safetensors_parse,
                            .describe = safetensors_describe},
    [IMPORT_NPZ] =
        {{"npz"}, .placement = REPLACE_DIRECTORY, .decoded = true, .describe = npz_describe, .summed = true},
    [IMPORT_TIFF] = {{"tif", "tiff"},
                     .placement = STORE_BUFFER,
                     .decoded = true,
                     .describe = tiff_describe,
                     .slow_to_describe = true},
    [IMPORT_PNG] = {{"png"}, .placement = STORE_BUFFER, .decoded = true},
    [IMPORT_JPEG] = {{"jpg", "jpeg"}, .placement = STORE_BUFFER, .decoded = true},
    [IMPORT_TEXT] = {{"txt"}, .placement = STORE_BUFFER, .decoded = true, .rows = true},
    [IMPORT_CSV] = {{"csv"}, .placement = STORE_BUFFER, .decoded = true, .rows = true},
    [IMPORT_TSV] = {{"tsv"}, .placement = STORE_BUFFER, .decoded = true, .rows = true},
    [IMPORT_HDF5] = {{"h5", "hdf5"},
                     .placement = REPLACE_DIRECTORY,
                     .decoded = true,
                     .needs_libhdf5 = true,
                     .describe = hdf5_describe,
                     .slow_to_describe = true,
                     .nested = true},
};

enum import_kind import_kind_of(const char *name)
{
    for (size_t kind = 0; kind < COUNT(file_formats); kind++)
        for (size_t i = 0; i < COUNT(file_formats->extensions) && file_formats[kind].extensions[i]; i++)
            if (has_extension(name, file_formats[kind].extensions[i]))
                return kind;
    return NO_IMPORT;
}
