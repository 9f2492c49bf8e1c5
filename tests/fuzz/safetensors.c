/* The header of a .safetensors file. */
#include "tests/fuzz/container.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_file_and_text(data, size, "", 0, 8, safetensors_parse, safetensors_describe);
    return 0;
}
