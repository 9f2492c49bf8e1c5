/* map's expressions. The code that comes out must not be able to leave the brackets that it is put in. */
#include "gpu/expression/expression.h"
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
    char closers[EXPRESSION_MAX];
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

static void fit_and_check(struct expression *expression, size_t seed)
{
    struct form forms[INPUTS_MAX + 1];
    for (size_t i = 0; i < COUNT(forms); i++) {
        forms[i] = form_plain(seed);
        forms[i].type.scalar = (uint8_t)((seed + i) % SCALARS);
    }
    for (size_t i = 0; i < expression->input_count; i++)
        expression->inputs[i].form = &forms[i];
    if (!ACCEPTED(expression_fit(expression, &forms[INPUTS_MAX], false)))
        return;
    struct blob code;
    FILE *out = blob_open(&code);
    expression_print(expression, out);
    fclose(out);
    check_code(code.bytes);
    blob_clear(&code);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = text_of(data, size);
    struct expression expression = {0};
    if (ACCEPTED(expression_parse(text, is_buffer, NULL, &expression))) {
        assert(expression.input_count <= INPUTS_MAX);
        fit_and_check(&expression, size);
    }
    expression_clear(&expression);
    free(text);
    return 0;
}
