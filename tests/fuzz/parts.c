/* The list of a file's parts, as a decoder that the file has taken over might send it. */
#include "tests/fuzz/container.h"
#include "tests/fuzz/decoding.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (int named = 0; named < 2; named++) {
        struct manifest manifest = {0};
        if (ACCEPTED(take_list(&(struct entries){.bytes = (char *)data, .size = size}, named, &manifest))) {
            assert(named || manifest.count == 1);
            check_parts(&manifest);
            for (const struct part *part = NULL; (part = manifest_next(&manifest, part));)
                assert(form_span(&part->content.form) >= part->size);
        }
        manifest_clear(&manifest);
    }
    return 0;
}
