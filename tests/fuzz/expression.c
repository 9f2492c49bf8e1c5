/* map's expressions. The code that comes out must not be able to leave the brackets that it is put in. */
#include "gpu/compute/expression.h"
#include "tests/fuzz/fuzz.h"

/* Names of one letter are buffers, but "z" cannot be looked up. */
static int is_buffer(void *context, const char *name)
{
    (void)context;
    return strcmp(name, "z") == 0 ? fail(EACCES, "no permission") : strlen(name) == 1;
}

static void check_code(const char *code)
{
    static const char *const escapes[] = {"//", "/*", "<%", "%>", "<:", ":>", "%:"};
    for (size_t i = 0; i < COUNT(escapes); i++)
        assert(!strstr(code, escapes[i]));
    assert(!strpbrk(code, "\"'\\#@\n\r"));
    char closers[EXPRESSION_DEPTH + 1];
    size_t depth = 0;
    for (; (code = strpbrk(code, "()[]{}")); code++) {
        if (strchr("([{", *code)) {
            closers[depth++] = *code == '(' ? ')' : *code == '[' ? ']' : '}';
        } else {
            assert(depth > 0 && closers[depth - 1] == *code);
            depth--;
        }
    }
    assert(depth == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = text_of(data, size);
    struct expression expression;
    if (ACCEPTED(expression_parse(text, is_buffer, NULL, &expression))) {
        assert(expression.input_count <= INPUTS_MAX);
        check_code(expression.code.bytes);
    }
    blob_clear(&expression.code);
    free(text);
    return 0;
}
