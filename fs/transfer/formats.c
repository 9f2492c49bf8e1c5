/* The table of formats. */
#include "fs/transfer/formats.h"

const struct format file_formats[] = {
    [IMPORT_BYTES] = {.verb = "put", .placement = STORE_BUFFER},
    [IMPORT_ARRAY] = {.verb = "publish", .placement = REPLACE_BUFFER, .laid_out = true},
    [IMPORT_TREE] = {.verb = "load", .placement = REPLACE_DIRECTORY, .laid_out = true},
    [IMPORT_RESTORE] = {.verb = "restore", .placement = NEW_DIRECTORY, .laid_out = true},
    [IMPORT_NPY] = {.placement = STORE_BUFFER, .parse = npy_parse, .describe = npy_describe},
    [IMPORT_SAFETENSORS] = {.placement = REPLACE_DIRECTORY,
                            .parse = safetensors_parse,
                            .describe = safetensors_describe},
    [IMPORT_NPZ] = {.placement = REPLACE_DIRECTORY,
                    .decoded = true,
                    .describe = npz_describe,
                    .summed = true},
    [IMPORT_TIFF] = {.placement = STORE_BUFFER,
                     .decoded = true,
                     .describe = tiff_describe,
                     .slow_to_describe = true},
    [IMPORT_PNG] = {.placement = STORE_BUFFER, .decoded = true},
    [IMPORT_JPEG] = {.placement = STORE_BUFFER, .decoded = true},
    [IMPORT_TEXT] = {.placement = STORE_BUFFER, .decoded = true, .rows = true},
};
