/* CSV and TSV. */
#include "tests/fuzz/decoding.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_decoder(decode_csv, false, data, size);
    fuzz_decoder(decode_tsv, false, data, size);
    return 0;
}
