/* Walking an expression by C's precedence, to fit types to it. This is no full parser of C++: it steps over
 * statements, and leaves errors of syntax to the compiler. */
#include "gpu/expression/value.h"

#include <math.h>

#define NESTING_MAX 256
#define ARGUMENTS_MAX 5

static struct value parse(struct fitter *fitter, int loosest);

static bool take(struct fitter *fitter, const char *words)
{
    bool found = token_among(fitter->at, words);
    fitter->at += found;
    return found;
}

/* One coordinate more than the axes is the channel. Axes past the third all count as z, so a fourth
 * coordinate cannot choose among them. */
static void check_coordinates(struct fitter *fitter, const struct input_use *input, const struct value *given,
                              size_t count)
{
    const struct form *form = input->form;
    bool too_many = count > (form->shape.axes > 2 ? 4 : 3);
    if (count == 4 && form->shape.axes > 3) {
        const struct value *last = &given[3];
        if (token_among(last->last, "@c") || (last->sort == INTEGER && value_magnitude(last) == 0))
            return;
        too_many = form->type.channels == 1;
        if (!too_many)
            fitter->expression->warning =
                "a fourth coordinate is the channel: Z counts through all axes past the second";
    }
    if (too_many)
        refuse(fitter, "too many coordinates for %s, which has the shape %s%s", input->name,
               shape_name(&form->shape).text,
               form->shape.axes > 3 ? ": give X, Y and a Z that counts through all the other axes" : "");
}

/* Reads up to the bracket that closes the one just taken. Gives the first few values between its commas. */
static size_t parse_list(struct fitter *fitter, struct value values[ARGUMENTS_MAX])
{
    size_t count = 0;
    bool plain = true;
    struct token *first = fitter->at;
    while (fitter->at->kind != END && !take(fitter, ") ] }")) {
        bool returned = take(fitter, "return");
        struct value value = parse(fitter, 0);
        if (returned)
            check_complement(fitter, &value);
        values[MIN(count, ARGUMENTS_MAX - 1)] = value;
        count++;
        if (!take(fitter, ",") && fitter->at->kind != END && !token_among(fitter->at, ") ] }")) {
            plain = false;
            fitter->at += fitter->at->kind == MARK && !token_among(fitter->at, "( [ {");
        }
    }
    count = MIN(count, ARGUMENTS_MAX);
    for (size_t i = 0; !plain && i < count; i++)
        values[i].sort = FOREIGN;
    /* Statements and subscripts may need constants, and a lambda may capture nothing. */
    if (!plain || (first > fitter->expression->tokens && token_among(first - 1, "[ {")))
        keep_numbers(first, fitter->at - 1);
    return count;
}

static struct value parse_call(struct fitter *fitter, const struct token *name)
{
    struct value values[ARGUMENTS_MAX];
    const struct token *sampled =
        token_among(name, "sample") && fitter->at->kind == INPUT ? fitter->at : NULL;
    if (sampled) {
        fitter->at++;
        take(fitter, ",");
    }
    size_t count = parse_list(fitter, values);
    if (count > 0)
        numbers_in_call(fitter, name, values, count);
    const struct token *buffer = name->kind == INPUT ? name : sampled;
    if (!buffer)
        return count ? apply_function(fitter, name, values, count) : (struct value){.varies = true};
    const struct input_use *input = &fitter->expression->inputs[buffer->input];
    check_coordinates(fitter, input, values, count);
    struct value value = value_of_element(fitter, input->form);
    if (buffer == sampled)
        value = (struct value){
            .sort = FLOAT,
            .varies = true,
            .loaded = true,
            .is_complex = value.is_complex,
            .width = value.width >= 64 && (value.sort == FLOAT || value.high > 0x1p24L) ? 64 : 0};
    return value;
}

/* What follows "(": a cast with its operand, or an expression. */
static struct value parse_bracket(struct fitter *fitter, int unary)
{
    struct token *end = fitter->at;
    while (end->kind == NAME)
        end++;
    if (token_among(end, ")") && token_is_type(end - 1)) {
        fitter->met_foreign |= !token_among(end - 1, "float");
        fitter->at = end + 1;
        if (!token_among(fitter->at, ") , ;")) {
            struct value operand = parse(fitter, unary);
            numbers_in_call(fitter, end - 1, &operand, 1);
        }
        return (struct value){.varies = true};
    }
    struct value values[ARGUMENTS_MAX];
    size_t count = parse_list(fitter, values);
    check_commas(fitter, values, count);
    if (count == 0 || count == ARGUMENTS_MAX)
        return (struct value){.varies = true};
    values[count - 1].comparison = NULL;
    return values[count - 1];
}

/* Loosest first. */
static const char *const levels[] = {"?",     "|| or",     "&& and", "|",   "^",    "&",
                                     "== !=", "< > <= >=", "<< >>",  "+ -", "* / %"};
#define UNARY ((int)COUNT(levels))

/* Those of `static_cast<int>(a)` or `max<int>(a, b)`, whose brackets are no comparisons. */
static bool take_template_arguments(struct fitter *fitter)
{
    struct token *end = fitter->at;
    if (!token_among(end++, "<") || !(token_is_type(end) || token_among(end, "const gpufs")))
        return false;
    while (end->kind == NAME || token_among(end, ":: * & ,"))
        end++;
    if (!token_among(end, ">"))
        return false;
    fitter->at = end + 1;
    return true;
}

static struct value parse_primary(struct fitter *fitter)
{
    struct token *token = fitter->at;
    struct value ignored[ARGUMENTS_MAX], foreign = {.varies = true};
    if (token->kind == END || token_among(token, ") ] }"))
        return foreign;
    fitter->at++;
    if (token->kind == NAME && take_template_arguments(fitter)) {
        fitter->met_foreign = true;
        return foreign;
    }
    bool is_function = token->kind == NAME && !token_among(token, "not");
    if ((token->kind == INPUT || is_function) && take(fitter, "("))
        return parse_call(fitter, token);
    if (token->kind == INPUT)
        return value_of_element(fitter, fitter->expression->inputs[token->input].form);
    if (token->kind == COORDINATE)
        return value_of_coordinate(fitter, token->text[1]);
    if (token->kind == WHOLE)
        return value_of_literal(fitter, token);
    if (token_is_real(token) || token->kind == IMAGINARY || token->kind == DECIMAL)
        return value_of_decimal(token);
    if (token_among(token, "INFINITY NAN FLT_MAX FLT_MIN FLT_EPSILON"))
        return (struct value){.sort = FLOAT, .width = 32};
    if (token_among(token, "+ - ~ ! not"))
        return apply_unary(fitter, token, parse(fitter, UNARY));
    if (token_among(token, "("))
        return parse_bracket(fitter, UNARY);
    if (token_among(token, "[ {"))
        parse_list(fitter, ignored);
    else if (token_among(token, "* & ++ -- ::"))
        parse(fitter, UNARY);
    fitter->met_foreign = true;
    return foreign;
}

/* A primary, with the members, calls and the like that follow it. */
static struct value parse_operand(struct fitter *fitter)
{
    struct value value = parse_primary(fitter), ignored[ARGUMENTS_MAX];
    while (token_among(fitter->at, "( [ { . -> :: ++ --")) {
        if (take(fitter, "( [ {"))
            parse_list(fitter, ignored);
        else if (!take(fitter, "++ --") && (++fitter->at)->kind == NAME)
            fitter->at++;
        value = (struct value){.varies = true};
        fitter->met_foreign = true;
        if (token_among(fitter->at - 1, "}") && !token_among(fitter->at, "("))
            break;
    }
    return value;
}

/* The value's tokens run from `first` to where the walk is. */
static void finish(const struct fitter *fitter, struct value *value, struct token *first)
{
    value->first = first;
    value->last = fitter->at - 1;
    if (value->sort == INTEGER && value->low >= 0)
        value->complement.first = NULL;
}

/* A chain of `?:` may be a long table, so it is kept on the heap, and then joined from its end. */
static struct value parse_choices(struct fitter *fitter, struct value value)
{
    struct {
        struct value condition, arm;
    } *links = NULL;
    size_t count = 0;
    while (take(fitter, "?")) {
        APPEND(links, count)->condition = value;
        links[count - 1].arm = parse(fitter, 0);
        if (!take(fitter, ":")) {
            free(links);
            return (struct value){.varies = true};
        }
        value = parse(fitter, 1);
    }
    while (count-- > 0) {
        value = apply_choice(fitter, &links[count].condition, (struct value[]){links[count].arm, value});
        finish(fitter, &value, links[count].condition.first);
    }
    free(links);
    return value;
}

/* The walk is at an operator of that level. */
static struct value parse_binary(struct fitter *fitter, struct value left, int level)
{
    struct token *mark = fitter->at++;
    struct value pair[] = {left, parse(fitter, level + 1)};
    check_operands(fitter, mark, pair);
    struct value value = apply_binary(fitter, mark, pair);
    numbers_in_operation(fitter, mark, pair, &value);
    if (token_among(mark, COMPARISONS))
        value.comparison = mark;
    return value;
}

/* Reads operands, and the operators between them from that level on. */
static struct value parse(struct fitter *fitter, int loosest)
{
    struct token *first = fitter->at;
    if (++fitter->nesting > NESTING_MAX) {
        fitter->result = fail(E2BIG, "an expression is limited to %d levels of operators", NESTING_MAX);
        fitter->at = &fitter->expression->tokens[fitter->expression->token_count - 1];
    }
    struct value value = parse_operand(fitter);
    for (;;) {
        finish(fitter, &value, first);
        int level = loosest;
        while (level < UNARY && !token_among(fitter->at, levels[level]))
            level++;
        if (level == UNARY)
            break;
        value = level == 0 ? parse_choices(fitter, value) : parse_binary(fitter, value, level);
    }
    fitter->nesting--;
    return value;
}

static void describe_integer(struct expression *expression, const struct value *value)
{
    static const struct holder {
        const char *name;
        unsigned bytes;
        long double low, high;
    } holders[] = {{"i32", 4, INT32_MIN, INT32_MAX},
                   {"u32", 4, 0, UINT32_MAX},
                   {"i64", 8, INT64_MIN, INT64_MAX},
                   {"u64", 8, 0, UINT64_MAX},
                   {"i128", 16, -INFINITY, INFINITY}};
    const struct holder *holder = holders;
    while (value->low < holder->low || value->high > holder->high)
        holder++;
    if (value_is_truth(value))
        expression->value.natural = BOOL;
    else
        expression->value.natural = value->low >= 0 && value->high > INT64_MAX ? U64 : I64;
    expression->value.holder = holder->name;
    expression->value.bytes = holder->bytes;
}

/* What is foreign, and an integer past 128 bits, are taken for doubles. */
static void describe_value(const struct fitter *fitter, const struct value *value)
{
    struct expression *expression = fitter->expression;
    expression->value.bounds = (struct bounds){value->sort == INTEGER, value->low, value->high};
    expression->value.foreign = value->sort == FOREIGN;
    if (value->sort == INTEGER && value->width <= 128) {
        describe_integer(expression, value);
        return;
    }
    bool doubles = value->sort != FLOAT || value->width == 64 || type_has_doubles(fitter->out->type);
    for (size_t i = 0; i < expression->input_count; i++)
        doubles |= type_has_doubles(expression->inputs[i].form->type);
    enum scalar natural = doubles ? F64 : F32;
    if (value->is_complex)
        natural = doubles ? C128 : C64;
    expression->value.natural = natural;
    expression->value.holder = scalars[natural].name;
    expression->value.bytes = scalars[natural].size;
}

static void fit_once(struct fitter *fitter)
{
    struct expression *expression = fitter->expression;
    for (struct token *token = expression->tokens; token->kind != END; token++) {
        token->precise = token->kept = token->unfused = false;
        token->suffix = NULL;
        token->closers = 0;
    }
    expression->huge_bits = 0;
    fitter->at = expression->tokens;
    fitter->cut_shifts = 0;
    struct value values[ARGUMENTS_MAX];
    size_t count = parse_list(fitter, values);
    assert(count > 0);
    check_commas(fitter, values, count);
    check_complement(fitter, &values[count - 1]);
    describe_value(fitter, &values[count - 1]);
    if (fitter->search || value_of_element(fitter, fitter->out).sort == INTEGER)
        fitter->cut_shifts -= values[count - 1].cut_shifts;
}

int expression_fit(struct expression *expression, const struct form *out, bool search)
{
    struct fitter fitter = {.expression = expression, .out = out, .search = search};
    expression->small_as_int = true;
    fit_once(&fitter);
    if (fitter.result == 0 && (fitter.met_foreign || fitter.cut_shifts)) {
        /* What is foreign has no bounds, so small integers need room to spare. */
        expression->small_as_int = !fitter.met_foreign;
        fitter.full_shifts = fitter.cut_shifts > 0;
        fit_once(&fitter);
    }
    numbers_collect(expression);
    return fitter.result;
}

static int is_a_or_b(void *context, const char *name)
{
    (void)context;
    return strcmp(name, "a") == 0 || strcmp(name, "b") == 0;
}

int expression_of(struct expression *expression, const char *text, const struct form *a, const struct form *b,
                  const struct form *out)
{
    TRY(expression_parse(text, is_a_or_b, NULL, expression));
    expression->inputs[0].form = a;
    expression->inputs[1].form = b;
    return expression_fit(expression, out, false);
}
