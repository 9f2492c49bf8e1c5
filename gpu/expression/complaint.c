/* A compiler's complaint about an expression, in the user's terms. */
#include "gpu/expression/expression.h"

#include <ctype.h>

#define QUOTES "'\""

/* Each is known by some of g++'s words or of NVRTC's. */
/* clang-format off */
static const struct {
    const char *theirs[3], *ours;
    bool named; /* ours goes on with the name that they quote */
} complaints[] = {
    {{"was not declared", "\" is undefined"}, "there is no buffer or function", true},
    {{"random_at"}, "uniform and normal take one seed, as in uniform(1)", false},
    {{"unresolved overloaded", "cannot determine which instance"}, "a function lacks its arguments", false},
    {{"no matching function", "no instance of"}, "wrong arguments for", true},
    {{"no match for 'operator", "no operator \""}, "wrong kinds of value for", true},
    {{"argument of unary '*'", "\"*\" must be a pointer"}, "a value is missing before \"*\". For a power, write pow(a,b)", false},
    {{"binary 'operator^", "bit-complement", "must have integral"}, "^ & | ~ << and >> take whole numbers. For a power, write pow(a,b)", false},
    {{"request for member", "must have class type"}, "a value has no members", false},
    {{"used as a function", "apparent call"}, "an operator is missing before \"(\"", false},
    {{"numeric literal operator", "user-defined literal"}, "a number runs into a name", false},
    {{"expected ':'", "expected a \":\""}, "a \"?\" lacks its \":\"", false},
    {{"argument to unary plus", "must have arithmetic"}, "it does not give a number", false},
};
/* clang-format on */

/* For any other complaint. The brackets are known to match. */
static const struct {
    const char *theirs, *ours;
} phrases[] = {
    {"static assertion failed: ", ""},
    {"static assertion failed with ", ""},
    {"expected ')'", "an operator is missing"},
    {"expected a \")\"", "an operator is missing"},
    {"primary-expression", "a value"},
    {" token", ""},
    {"gpufs::", ""},
    {"const ", ""},
    {"complex<float>", "c64"},
    {"complex<double>", "c128"},
};

/* Prints the user's word for one of gpufs's, and returns what follows it; or NULL. */
static const char *print_own_word(const struct expression *expression, const char *at, FILE *out)
{
    for (size_t i = 0; i < COUNT(phrases); i++)
        if (after_prefix(at, phrases[i].theirs)) {
            fputs(phrases[i].ours, out);
            return at + strlen(phrases[i].theirs);
        }
    const char *rest = after_prefix(at, "gpufs_");
    uint64_t input;
    if (rest && scan_count(&rest, &input) && input < expression->input_count) {
        fputs(expression->inputs[input].name, out);
        return after_prefix(rest, "_at") ?: rest;
    }
    if (!rest || !isalpha((unsigned char)rest[0]) || isalpha((unsigned char)rest[1]))
        return NULL;
    fprintf(out, "@%c", *rest);
    return rest + 1;
}

/* Of gpufs::pow(float, int) that is pow, and of operator< it is <. */
static void print_name(const char *words, FILE *out)
{
    const char *name = strpbrk(words, QUOTES) ? strpbrk(words, QUOTES) + 1 : "";
    name = after_prefix(name, "gpufs::") ?: after_prefix(name, "operator") ?: name;
    fprintf(out, " \"%.*s\"", (int)strcspn(name, "(" QUOTES), name);
}

static void print_reworded(const struct expression *expression, const char *words, bool past_the_end,
                           FILE *out)
{
    for (size_t i = 0; i < COUNT(complaints); i++)
        for (size_t k = 0; k < COUNT(complaints[i].theirs) && complaints[i].theirs[k]; k++)
            if (strstr(words, complaints[i].theirs[k])) {
                fputs(complaints[i].ours, out);
                if (complaints[i].named)
                    print_name(words, out);
                return;
            }
    if (past_the_end && after_prefix(words, "expected ")) {
        fputs("it ends too soon", out);
        return;
    }
    /* NVRTC puts an assertion's words in quotes. */
    bool asserted = after_prefix(words, "static assertion");
    while (*words && !after_prefix(words, " [with ")) {
        const char *next = print_own_word(expression, words, out);
        if (!next && !(asserted && *words == '"'))
            fputc(*words, out);
        words = next ?: words + 1;
    }
}

/* Outside a lambda nothing has members, so this is meant as one name, such as layers.0.weight. */
static const char *dotted_name(const struct expression *expression)
{
    for (const struct token *token = expression->tokens; token->kind != END && !expression->statements;
         token++)
        if ((token->kind == NAME || token->kind == INPUT) && token->text[token->length] == '.' &&
            !strchr("]`", token->text[token->length - 1]))
            return token->text;
    return NULL;
}

int expression_explain(const struct expression *expression, const char *complaint)
{
    const char *dotted = dotted_name(expression);
    if (dotted)
        return fail(EINVAL,
                    "the expression does not compile: a name with a dot goes in backticks, as in `%.*s`",
                    (int)strcspn(dotted, " \t()[]+-*/%<>=!&|^?:,"), dotted);
    const char *words = strstr(complaint, "error: ");
    AUTO(blob_clear) struct blob text = {0};
    FILE *out = blob_open(&text);
    print_reworded(expression, words ? words + strlen("error: ") : complaint,
                   !after_prefix(complaint, "expression"), out);
    fclose(out);
    return fail(EINVAL, "the expression does not compile: %.300s", text.bytes);
}

static bool looks_like_a_buffer(const struct token *token)
{
    size_t length = (size_t)token->length;
    bool is_macro = strspn(token->text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") == length &&
                    memchr(token->text, '_', length);
    return token->kind == NAME && !is_macro && !token_is_type(token) && !token_among(token + 1, "( ::") &&
           !token_among(token, "INFINITY NAN true false and or not static_cast");
}

int expression_blame_name(const struct expression *expression, int result)
{
    if ((result != -EINVAL && result != -ENOENT) || expression->statements)
        return result;
    for (const struct token *token = expression->tokens; token->kind != END; token++)
        if (looks_like_a_buffer(token))
            return fail(-result, "there is no buffer \"%.*s\"", token->length, token->text);
    return result;
}
