/* The header of a .npy file. */
#include "tests/fuzz/container.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_file_and_text(data, size, "\x93NUMPY\2\0", 8, 4, npy_parse, npy_describe);
    return 0;
}
