/* Turning an expression into C++. Only its own tokens reach the compiler, inside balanced brackets. */
#include "gpu/expression/expression.h"

#include "gpu/shape/slice.h"

#include <ctype.h>
#include <limits.h>

#define WORD_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

struct parser {
    const char *text, *at;
    int (*is_buffer)(void *, const char *);
    void *context;
    struct expression *expression;
    char closers[EXPRESSION_DEPTH];
    size_t depth;
    bool after_dot, sampling;
};

static char next_mark(const char *at)
{
    return at[strspn(at, " \t")];
}

bool token_among(const struct token *token, const char *words)
{
    size_t length = (size_t)token->length;
    for (const char *word = words; length > 0 && (word = strchr(word, token->text[0])); word++)
        if ((word == words || word[-1] == ' ') && strncmp(word, token->text, length) == 0 &&
            (word[length] == ' ' || word[length] == '\0'))
            return true;
    return false;
}

bool token_is_real(const struct token *token)
{
    if (token->kind == DECIMAL)
        return !isalpha((unsigned char)token->text[token->length - 1]) &&
               tolower((unsigned char)token->text[1]) != 'x';
    return token->kind == NAME &&
           token_among(token, "M_E M_LOG2E M_LOG10E M_LN2 M_LN10 M_PI M_PI_2 M_PI_4 M_1_PI M_2_PI M_2_SQRTPI "
                              "M_SQRT2 M_SQRT1_2 CUDART_PI");
}

bool token_is_type(const struct token *token)
{
    return token->kind == NAME &&
           (token_among(token, "bool char short int long signed unsigned __int128 float double real") ||
            (token->length > 2 && after_prefix(token->text + token->length - 2, "_t")));
}

/* The token runs from `start` to where the parser is. */
static struct token *add_token(struct parser *parser, enum token_kind kind, const char *start)
{
    assert(parser->expression->tokens);
    struct token *token = &parser->expression->tokens[parser->expression->token_count++];
    *token = (struct token){.kind = kind, .text = start, .length = (int)(parser->at - start)};
    return token;
}

/* NULL if there is none yet. */
static struct input_use *find_input(struct expression *expression, const char *name)
{
    for (size_t i = 0; i < expression->input_count; i++)
        if (strcmp(expression->inputs[i].name, name) == 0)
            return &expression->inputs[i];
    return NULL;
}

static bool starts_declaration(const struct token *token)
{
    return token_is_type(token) || token_among(token, "auto const constexpr static");
}

/* Whether a name that comes next is being declared, as w is in `float *w` and in `float v[2], w[2]`. */
static bool is_declared_next(const struct expression *expression)
{
    const struct token *tokens = expression->tokens;
    size_t end = expression->token_count, first;
    while (end > 0 && token_among(&tokens[end - 1], "* &"))
        end--;
    if (end == 0 || !token_among(&tokens[end - 1], ","))
        return end > 0 && starts_declaration(&tokens[end - 1]);
    int depth = 0;
    for (first = end - 1; first > 0; first--) {
        depth += token_among(&tokens[first - 1], ") ] }") - token_among(&tokens[first - 1], "( [ {");
        if (depth < 0 || (depth == 0 && token_among(&tokens[first - 1], ";")))
            break;
    }
    return first > 0 && token_among(&tokens[first - 1], "{ ;") && starts_declaration(&tokens[first]) &&
           !token_among(&tokens[first + 1], "(");
}

static int name_too_long(void)
{
    return fail(ENAMETOOLONG, "in an expression, a name with its index is limited to %d bytes",
                INPUT_NAME_MAX - 1);
}

static int take_indices(struct parser *parser, char name[INPUT_NAME_MAX])
{
    while (next_mark(parser->at) == '[') {
        const char *index = strchr(parser->at, '[');
        size_t length = slice_index_length(index), held = strlen(name);
        if (length == 0)
            return fail(
                EINVAL,
                "bad index \"%.*s\" of %s: it takes fixed numbers. To read by coordinates, write %s(X,Y)",
                (int)MIN(strcspn(index, "]") + 1, 100), index, name, name);
        if (held + length >= INPUT_NAME_MAX)
            return name_too_long();
        snprintf(name + held, length + 1, "%s", index);
        parser->at = index + length;
    }
    return 0;
}

/* The buffer's name ran from `start` to where the parser is. */
static int take_input(struct parser *parser, const char *start, char name[INPUT_NAME_MAX])
{
    struct expression *expression = parser->expression;
    struct input_use *use = find_input(expression, name);
    bool declared = *start != '`' && ((use && use->declared) || is_declared_next(expression));
    if (!declared)
        TRY(take_indices(parser, name));
    use = find_input(expression, name);
    if (!use && expression->input_count == INPUTS_MAX)
        return fail(E2BIG, "an expression is limited to %d buffers and slices", INPUTS_MAX);
    if (!use) {
        use = &expression->inputs[expression->input_count++];
        use->name = copy_text(name);
    }
    struct token *token = add_token(parser, INPUT, start);
    token->input = (size_t)(use - expression->inputs);
    token->elsewhere = next_mark(parser->at) == '(' || parser->sampling;
    if (token->elsewhere)
        use->elsewhere = true;
    else
        use->here = true;
    use->declared |= declared;
    expression->placed |= token->elsewhere;
    parser->sampling = false;
    return 0;
}

static int take_name(struct parser *parser)
{
    char name[INPUT_NAME_MAX];
    const char *start = parser->at;
    parser->at += strspn(start, WORD_LETTERS);
    if (parser->at - start > NAME_MAX)
        return fail(ENAMETOOLONG, "a name is limited to %d bytes", NAME_MAX);
    *(char *)mempcpy(name, start, (size_t)(parser->at - start)) = '\0';
    int found = parser->after_dot ? 0 : parser->is_buffer(parser->context, name);
    if (found)
        return found < 0 ? found : take_input(parser, start, name);
    if (parser->sampling)
        return fail(ENOENT, "sample wants a buffer first, and there is no buffer \"%s\"", name);
    const struct token *token = add_token(parser, NAME, start);
    bool called = next_mark(parser->at) == '(';
    parser->sampling = called && token_among(token, "sample");
    parser->expression->heavy |= called && !token_among(token, "min max abs where clip");
    parser->expression->placed |= token_among(token, "uniform normal");
    return 0;
}

int expression_unquote(const char **cursor, char name[INPUT_NAME_MAX])
{
    size_t length = 0;
    for (const char *at = *cursor + 1; *at; name[length++] = *at++) {
        if (*at == '`' && *++at != '`') {
            name[length] = '\0';
            *cursor = at;
            return 0;
        }
        if (length == INPUT_NAME_MAX - 1)
            return name_too_long();
    }
    return fail(EINVAL, "a ` quote is not closed");
}

static int take_quoted(struct parser *parser)
{
    char name[INPUT_NAME_MAX];
    const char *start = parser->at;
    TRY(expression_unquote(&parser->at, name));
    int found = parser->is_buffer(parser->context, name);
    TRY(found);
    return found ? take_input(parser, start, name) : fail(ENOENT, "no buffer \"%s\"", name);
}

static int take_number(struct parser *parser)
{
    const char *start = parser->at;
    bool hex = start[0] == '0' && tolower((unsigned char)start[1]) == 'x';
    for (parser->at++;; parser->at++) {
        bool signed_exponent =
            (*parser->at == '+' || *parser->at == '-') && strchr(hex ? "pP" : "eE", parser->at[-1]);
        if (!isalnum((unsigned char)*parser->at) && *parser->at != '.' && !signed_exponent)
            break;
    }
    int length = (int)(parser->at - start);
    enum token_kind kind = strcspn(start, hex ? ".pP" : ".eE") < (size_t)length ? DECIMAL : WHOLE;
    if (parser->at[-1] == 'j')
        kind = IMAGINARY;
    add_token(parser, kind, start);
    errno = 0;
    if (kind == WHOLE && strtoull(start, NULL, 0) == ULLONG_MAX && errno == ERANGE)
        return fail(EINVAL, "a whole literal is limited to 64 bits: write %.*s%s", length, start,
                    hex ? "p0" : ".0");
    return 0;
}

static int take_coordinate(struct parser *parser)
{
    int length = (int)strspn(++parser->at, WORD_LETTERS);
    if (length != 1 || !strchr("xyzciwhd", *parser->at))
        return fail(EINVAL, "bad coordinate \"@%.*s\": expected @x @y @z @c @i @w @h or @d", length,
                    parser->at);
    parser->expression->placed = true;
    parser->at++;
    add_token(parser, COORDINATE, parser->at - 2);
    return 0;
}

/* A mark joins the one before it where they spell one operator. */
static void add_mark(struct parser *parser)
{
    const struct expression *expression = parser->expression;
    struct token *last = expression->token_count ? &expression->tokens[expression->token_count - 1] : NULL;
    struct token joined = {.text = last ? last->text : parser->at};
    joined.length = (int)(++parser->at - joined.text);
    if (last &&
        token_among(&joined, "<< >> <= >= == != && || ++ -- -> :: += -= *= /= %= &= |= ^= <<= >>= .. ..."))
        last->length = joined.length;
    else
        add_token(parser, MARK, parser->at - 1);
}

static int take_mark(struct parser *parser)
{
    char mark = *parser->at;
    const char *opener = strchr("([{", mark);
    int column = (int)(parser->at - parser->text) + 1;
    static const char *const hazards[] = {"//", "/*", "<%", "%>", "<:", ":>", "%:"};
    for (size_t i = 0; i < COUNT(hazards); i++)
        if (mark == hazards[i][0] && parser->at[1] == hazards[i][1])
            return fail(EINVAL, "an expression cannot hold \"%s\", at column %d", hazards[i], column);
    if (!strchr("()[]{}+-*/%<>=!&|^~?:,.;", mark) ||
        (mark == ';' && !memchr(parser->closers, '}', parser->depth)))
        return fail(EINVAL, "an expression cannot hold \"%.*s\", at column %d",
                    MAX(mblen(parser->at, MB_CUR_MAX), 1), parser->at, column);
    if (opener) {
        if (parser->depth == EXPRESSION_DEPTH)
            return fail(E2BIG, "an expression is limited to %d levels of brackets", EXPRESSION_DEPTH);
        parser->closers[parser->depth++] = (char)(mark == '(' ? ')' : mark + 2);
        parser->expression->statements |= mark == '{';
    } else if (strchr(")]}", mark) && (parser->depth == 0 || parser->closers[--parser->depth] != mark)) {
        return fail(EINVAL, "unmatched \"%c\" at column %d of the expression", mark, column);
    }
    add_mark(parser);
    return 0;
}

static int take_all(struct parser *parser)
{
    while (*parser->at) {
        unsigned char first = (unsigned char)*parser->at;
        if (first == ' ' || first == '\t')
            parser->at++;
        else if (isdigit(first) || (first == '.' && isdigit((unsigned char)parser->at[1])))
            TRY(take_number(parser));
        else if (strchr(WORD_LETTERS, first))
            TRY(take_name(parser));
        else if (first == '`')
            TRY(take_quoted(parser));
        else if (first == '@')
            TRY(take_coordinate(parser));
        else
            TRY(take_mark(parser));
        parser->after_dot = parser->at[-1] == '.' && first == '.';
    }
    if (parser->depth > 0)
        return fail(EINVAL, "the expression lacks a closing \"%c\"", parser->closers[parser->depth - 1]);
    add_token(parser, END, parser->at);
    return 0;
}

int expression_parse(const char *text, int (*is_buffer)(void *context, const char *name), void *context,
                     struct expression *expression)
{
    if (!next_mark(text))
        return fail(EINVAL, "the expression is missing");
    if (strlen(text) > EXPRESSION_MAX)
        return fail(E2BIG, "an expression is limited to %" PRIu64 " bytes", EXPRESSION_MAX);
    /* No token but the last is empty. */
    expression->tokens = must(malloc((strlen(text) + 1) * sizeof(struct token)));
    return take_all(&(struct parser){
        .text = text, .at = text, .is_buffer = is_buffer, .context = context, .expression = expression});
}

static void print_token(const struct token *token, FILE *out)
{
    int length = token->length;
    bool plain_digits = strspn(token->text, "0123456789") == (size_t)length && token->text[0] != '0';
    if (token->kind == INPUT)
        fprintf(out, token->elsewhere ? "gpufs_%zu_at" : "gpufs_%zu", token->input);
    else if (token->kind == COORDINATE)
        fprintf(out, "gpufs_%c", token->text[1]);
    else if (token->passed_as && token->kind == IMAGINARY)
        fprintf(out, "(gpufs::complex<%s>(0, gpufs_numbers.get<%s, %zu>()))", token->passed_as,
                token->passed_as, token->input);
    else if (token->passed_as)
        fprintf(out, "(gpufs_numbers.get<%s, %zu>())", token->passed_as, token->input);
    else if (token->unfused)
        fputs("* gpufs_unfused{} *", out);
    else if (token->kind == IMAGINARY)
        fprintf(out, "gpufs::complex<%s>(0, %.*s)", token->precise ? "double" : "gpufs::real", length - 1,
                token->text);
    else if (token_is_real(token))
        fprintf(out, "%s(%.*s)", token->precise ? "gpufs::f64_t" : "gpufs::real", length, token->text);
    else if (plain_digits && strtoull(token->text, NULL, 10) > LLONG_MAX)
        fprintf(out, "gpufs::i128_t(%.*sULL)", length, token->text); /* compilers differ on its type */
    else if (token_among(token, "/ %")) /* gpufs_functions.cuh explains these two */
        fprintf(out, "%c gpufs_by{} *", token->text[0]);
    else if (token_among(token, "/= %="))
        fprintf(out, "%c= gpufs_by{} =", token->text[0]);
    else
        fwrite(token->text, 1, (size_t)length, out);
}

void expression_print(const struct expression *expression, FILE *out)
{
    for (const struct token *token = expression->tokens; token->kind != END; token++) {
        print_token(token, out);
        for (unsigned i = 0; i < token->closers; i++)
            fputc(')', out);
        fputc(' ', out);
        fputs(token->suffix ?: "", out);
    }
}

static bool has_name(const struct expression *expression, const char *names)
{
    for (const struct token *token = expression->tokens; token->kind != END; token++)
        if (token->kind == NAME && token_among(token, names))
            return true;
    return false;
}

void expression_print_calls(const struct expression *expression, FILE *out)
{
    /* The names after a function's own are of those that call it. */
    static const char *const of_one[] = {"exp",         "exp2",       "exp10",
                                         "expm1",       "log normal", "log2",
                                         "log10",       "log1p",      "sin sinpi cospi normal",
                                         "cos",         "tan",        "asin",
                                         "acos",        "atan",       "sinh",
                                         "cosh",        "tanh",       "asinh",
                                         "acosh",       "atanh",      "erf",
                                         "erfc normcdf"};
    static const char *const of_two[] = {"pow", "atan2", "hypot"};
    for (size_t i = 0; i < COUNT(of_one); i++)
        if (has_name(expression, of_one[i]))
            fprintf(out, " X(%.*s, v)", (int)strcspn(of_one[i], " "), of_one[i]);
    for (size_t i = 0; i < COUNT(of_two); i++)
        if (has_name(expression, of_two[i]))
            fprintf(out, " X(%s, vv)", of_two[i]);
}

/* The names of inputs and the values of passed numbers are left out, so that one program serves any. */
void expression_digest(const struct expression *expression, struct digest *digest)
{
    for (const struct token *token = expression->tokens; token->kind != END; token++) {
        uint32_t facts[] = {token->kind | token->elsewhere << 8 | token->precise << 9 | token->unfused << 10,
                            (uint32_t)token->input, token->closers};
        digest_add(digest, facts, sizeof facts);
        if (token->passed_as)
            digest_add(digest, token->passed_as, strlen(token->passed_as));
        else if (token->kind != INPUT)
            digest_add(digest, token->text, (size_t)token->length);
        if (token->suffix)
            digest_add(digest, token->suffix, strlen(token->suffix) + 1);
    }
}

void expression_clear(struct expression *expression)
{
    for (size_t i = 0; i < expression->input_count; i++)
        free(expression->inputs[i].name);
    free(expression->tokens);
}
