/* A source's `// gpufs:` lines. Each macro must stay on the line of its own directive. */
#include "gpu/worker/options.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = text_of(data, size);
    struct options options;
    if (ACCEPTED(options_parse(text, &options)))
        for (char *rest = options.macros.bytes, *line; (line = strsep(&rest, "\n"));)
            assert(!*line || after_prefix(line, "#define ") || after_prefix(line, "#undef ") ||
                   after_prefix(line, "#line "));
    options_clear(&options);
    free(text);
    return 0;
}
