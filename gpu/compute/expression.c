/* Turning an expression into C++. Only its own tokens reach the compiler, inside balanced brackets. */
#include "gpu/compute/expression.h"

#include <ctype.h>
#include <math.h>

#define WORD_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

struct parser {
    const char *text, *at;
    int (*is_buffer)(void *, const char *);
    void *context;
    struct expression *expression;
    FILE *out;
    char closers[EXPRESSION_DEPTH];
    size_t depth;
    bool after_dot, sampling;
};

static char next_mark(const char *at)
{
    return at[strspn(at, " \t")];
}

/* Returns the input's number, or INPUTS_MAX if the name is not a buffer's. */
static int find_input(struct parser *parser, const char *name)
{
    struct expression *expression = parser->expression;
    for (size_t i = 0; i < expression->input_count; i++)
        if (strcmp(expression->inputs[i].name, name) == 0)
            return (int)i;
    int found = parser->is_buffer(parser->context, name);
    if (found <= 0)
        return found < 0 ? found : INPUTS_MAX;
    if (expression->input_count == INPUTS_MAX)
        return fail(E2BIG, "an expression is limited to %d buffers", INPUTS_MAX);
    snprintf(expression->inputs[expression->input_count].name, sizeof expression->inputs[0].name, "%s", name);
    return (int)expression->input_count++;
}

static int take_name(struct parser *parser)
{
    char name[256];
    size_t length = strspn(parser->at, WORD_LETTERS);
    if (length >= sizeof name)
        return fail(ENAMETOOLONG, "a name is limited to %zu bytes", sizeof name - 1);
    snprintf(name, sizeof name, "%.*s", (int)length, parser->at);
    parser->at += length;
    bool called = next_mark(parser->at) == '(', sampled = parser->sampling;
    int input = parser->after_dot ? INPUTS_MAX : find_input(parser, name);
    TRY(input);
    if (input == INPUTS_MAX) {
        if (sampled)
            return fail(ENOENT, "sample wants a buffer first, and there is no buffer \"%s\"", name);
        parser->sampling = called && strcmp(name, "sample") == 0;
        parser->expression->heavy |=
            called && strcmp(name, "min") != 0 && strcmp(name, "max") != 0 && strcmp(name, "abs") != 0;
        parser->expression->unbounded |=
            called ? name[0] == '_' : !after_prefix(name, "M_") && strcmp(name, "float") != 0;
        fputs(name, parser->out);
        return 0;
    }
    struct input_use *use = &parser->expression->inputs[input];
    *(called || sampled ? &use->elsewhere : &use->here) = true;
    parser->expression->terms++;
    parser->expression->placed |= called || sampled;
    parser->sampling = false;
    fprintf(parser->out, called || sampled ? "gpufs_%d_at" : "gpufs_%d", input);
    return 0;
}

/* A decimal with no suffix takes the expression's own precision. */
static void take_number(struct parser *parser)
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
    bool decimal = !hex && strcspn(start, ".eE") < (size_t)length && !isalpha((unsigned char)parser->at[-1]);
    struct expression *expression = parser->expression;
    if (strcspn(start, ".") >= (size_t)length && !decimal) {
        expression->terms++;
        expression->largest = fmax(expression->largest, strtod(start, NULL));
        expression->unbounded |= strspn(start, "0123456789") < (size_t)length;
    }
    fprintf(parser->out, decimal ? "real(%.*s)" : "%.*s", length, start);
}

static int take_coordinate(struct parser *parser)
{
    int length = (int)strspn(++parser->at, WORD_LETTERS);
    if (length != 1 || !strchr("xyzciwhd", *parser->at))
        return fail(EINVAL, "bad coordinate \"@%.*s\": expected @x @y @z @c @i @w @h or @d", length,
                    parser->at);
    parser->expression->placed = true;
    fprintf(parser->out, " gpufs_%c ", *parser->at++);
    return 0;
}

static int take_mark(struct parser *parser)
{
    char mark = *parser->at;
    const char *opener = strchr("([{", mark);
    int column = (int)(parser->at - parser->text) + 1;
    static const char *const hazards[] = {"//", "/*", "<%", "%>", "<:", ":>", "%:"};
    for (size_t i = 0; i < COUNT(hazards); i++)
        if (after_prefix(parser->at, hazards[i]))
            return fail(EINVAL, "an expression cannot hold \"%s\", at column %d", hazards[i], column);
    if (!strchr("()[]{}+-*/%<>=!&|^~?:,.; \t", mark) ||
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
    parser->expression->products += mark == '*';
    parser->expression->unbounded |= mark == '{' || after_prefix(parser->at, "<<");
    fputc(*parser->at++, parser->out);
    if (mark == '/' || mark == '%') {
        fputs(*parser->at == '=' ? "= gpufs_by{}= " : "gpufs_by{}* ", parser->out);
        parser->at += *parser->at == '=';
    }
    return 0;
}

static int take_all(struct parser *parser)
{
    while (*parser->at) {
        unsigned char first = (unsigned char)*parser->at;
        if (isdigit(first) || (first == '.' && isdigit((unsigned char)parser->at[1])))
            take_number(parser);
        else if (strchr(WORD_LETTERS, first))
            TRY(take_name(parser));
        else
            TRY(first == '@' ? take_coordinate(parser) : take_mark(parser));
        parser->after_dot = parser->at[-1] == '.' && first == '.';
    }
    if (parser->depth > 0)
        return fail(EINVAL, "the expression lacks a closing \"%c\"", parser->closers[parser->depth - 1]);
    return 0;
}

int expression_parse(const char *text, int (*is_buffer)(void *context, const char *name), void *context,
                     struct expression *expression)
{
    memset(expression, 0, sizeof *expression);
    if (!next_mark(text))
        return fail(EINVAL, "the expression is missing");
    if (strlen(text) > EXPRESSION_MAX)
        return fail(E2BIG, "an expression is limited to %" PRIu64 " bytes", EXPRESSION_MAX);
    struct parser parser = {.text = text,
                            .at = text,
                            .is_buffer = is_buffer,
                            .context = context,
                            .expression = expression,
                            .out = blob_open(&expression->code)};
    int result = take_all(&parser);
    fclose(parser.out);
    return result;
}
