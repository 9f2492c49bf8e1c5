/* A compiler process's answer, and the kernel signature in it. */
#include "gpu/operations/program.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct blob answer = {(char *)data, size};
    struct program program = {0};
    const char *words;
    if (!ACCEPTED(program_parse(&answer, &program, &words)))
        return 0;
    assert(words + strlen(words) < answer.bytes + size);
    for (size_t i = 0; i < program.signature.part_count; i++) {
        const struct param *param = &program.signature.parts[i];
        if (param->kind == PARAM_STRUCT || param->kind == PARAM_ARRAY)
            assert(param->first > i && param->first + (param->kind == PARAM_ARRAY ? 1 : param->count) <=
                                           program.signature.part_count);
        assert(param->type.scalar < SCALARS && param->type.channels <= 4);
        assert(param->kind != PARAM_NUMBER || param->size <= sizeof((struct arg *)0)->value);
    }
    blob_clear(&program.image);
    free(program.types);
    free(program.signature.parts);
    return 0;
}
