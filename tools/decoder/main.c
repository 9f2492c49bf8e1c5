/* The program of a worker that decodes users' files. */
#include "gpu/worker/main.h"
#include "fs/transfer/decoder.h"

static int serve(void)
{
    static decoder *const decoders[] = {
        [IMPORT_PNG] = decode_png, [IMPORT_TIFF] = decode_tiff, [IMPORT_JPEG] = decode_jpeg,
        [IMPORT_NPZ] = decode_npz, [IMPORT_TEXT] = decode_text, [IMPORT_CSV] = decode_csv,
        [IMPORT_TSV] = decode_tsv};
    return serve_decodes(decoders);
}

int main(void)
{
    return worker_main(DECODER, serve);
}
