/* The decoder of each format but HDF5, whose library only the importer links. */
#include "fs/transfer/decoder.h"

int serve_decodes(void)
{
    static decoder *const decoders[] = {
        [IMPORT_PNG] = decode_png, [IMPORT_TIFF] = decode_tiff, [IMPORT_JPEG] = decode_jpeg,
        [IMPORT_NPZ] = decode_npz, [IMPORT_TEXT] = decode_text, [IMPORT_CSV] = decode_csv,
        [IMPORT_TSV] = decode_tsv};
    return serve_decodes_by(decoders);
}
