/* Which of an expression's literals its kernel takes as arguments, so that changing one needs no compilation.
 * Types and ranges are still fitted to each literal's value. One stays in the source only where the compiler
 * would say or compute something else without it, or where a large kernel would be much slower. */
#include "gpu/expression/value.h"

#include <float.h>
#include <math.h>

/* From these numbers of values on, a known divisor or power, and a known neighbour, are worth a compilation.
 */
#define MANY_TO_COMPUTE (UINT64_C(1) << 22)
#define MANY_TO_GATHER (UINT64_C(1) << 16)
#define NEIGHBOUR_MAX 4
#define SIMPLE_POWER_MAX 10
/* Constants are worked out here in doubles, and perhaps as floats in the kernel. */
#define NEARLY 1e-6

/* Functions that give the same result whether the compiler or the device computes them. */
#define EXACT_FUNCTIONS "min max clamp clip abs where sqrt floor ceil round rint trunc uniform normal"

static bool is_literal(const struct token *token)
{
    return token->kind == WHOLE || token->kind == DECIMAL || token->kind == IMAGINARY;
}

static bool is_constant(const struct value *value)
{
    for (const struct token *token = value->last; token >= value->first; token--)
        if (token->kind == INPUT || token->kind == COORDINATE ||
            (token->kind == NAME && token_among(token, "uniform normal")))
            return false;
    return true;
}

void keep_numbers(struct token *first, const struct token *last)
{
    for (struct token *token = first; token <= last; token++) {
        token->kept = true;
        token->unfused = false;
    }
}

static void keep_if(const struct value *value, bool (*test)(const struct token *))
{
    for (struct token *token = value->first; token <= value->last; token++)
        if (is_literal(token) && test(token))
            token->kept = true;
}

static bool is_neighbour(const struct token *token)
{
    return token->kind == WHOLE && strtod(token->text, NULL) <= NEIGHBOUR_MAX;
}

static bool is_power_of_two(const struct token *token)
{
    return frexp(strtod(token->text, NULL), &(int){0}) == 0.5;
}

/* So is one that is not known. */
static bool is_simple_power(const struct value *constant)
{
    double size = fabs(value_number(constant));
    return !(fabs(size - 0.5) > NEARLY && fabs(size - fmin(round(size), SIMPLE_POWER_MAX)) > NEARLY);
}

static bool has_values(const struct fitter *fitter, uint64_t count)
{
    return shape_count(&fitter->out->shape) * fitter->out->type.channels >= count;
}

/* C's own rules apply here, and a compiler warns of a shift or a comparison that it sees to be pointless, and
 * of a sign that is lost. */
static void keep_for_warnings(const struct token *mark, const struct value *operand)
{
    if (operand->sort == INTEGER && is_constant(operand) &&
        (operand->low < 0 || token_among(mark, "<< >> " COMPARISONS)))
        keep_numbers(operand->first, operand->last);
}

/* Whether a compiler could drop an operation with this constant, or make a product of a quotient. */
static bool simplifies(const struct token *mark, const struct value *constant)
{
    double size = fabs(value_number(constant));
    /* One number, such as an epsilon, has no terms that could cancel. */
    double least = constant->first == constant->last ? FLT_MIN : NEARLY;
    if (token_among(mark, "+ -"))
        return !(size > least);
    if (token_among(mark, "*"))
        return !(fabs(size - 1) > NEARLY);
    return token_among(mark, "/") && !(fabs(remainder(log2(size), 1)) > NEARLY);
}

/* A GPU's compiler fuses a product with the sum that it is in, and rounds once. So a last digit may depend on
 * what it can simplify, and on whether the branch of a division comes between the two. */
static void keep_for_fusing(const struct token *mark, const struct value pair[2], struct value *result)
{
    for (size_t i = 0; i < 2; i++) {
        const struct value *operand = &pair[i], *other = &pair[!i];
        bool keep;
        if (is_constant(operand) && !is_constant(other) && (i == 1 || !token_among(mark, "/"))) {
            result->scales_pick = other->picks && token_among(mark, "* /");
            keep = simplifies(mark, operand);
        } else {
            keep = operand->scales_pick && token_among(mark, "+ -");
        }
        if (keep || (i == 1 && operand->divides && !is_constant(other) && token_among(mark, "-")))
            keep_numbers(operand->first, operand->last);
    }
}

void numbers_in_choice(const struct fitter *fitter, const struct value *condition, const struct value arms[2],
                       struct value *result)
{
    result->picks = is_constant(&arms[0]) || is_constant(&arms[1]);
    if (fitter->expression->for_gpu && result->sort != INTEGER && is_constant(condition))
        keep_numbers(condition->first, condition->last);
}

void numbers_in_operation(const struct fitter *fitter, struct token *mark, const struct value pair[2],
                          struct value *result)
{
    bool foreign = result->sort == FOREIGN || pair[0].sort == FOREIGN || pair[1].sort == FOREIGN;
    for (size_t i = 0; foreign && i < 2; i++)
        keep_for_warnings(mark, &pair[i]);
    if (fitter->expression->for_gpu && result->sort != INTEGER)
        keep_for_fusing(mark, pair, result);
    if (!is_constant(&pair[1]))
        return;
    if (is_constant(&pair[0])) {
        result->divides |= result->sort == FLOAT && token_among(mark, "/");
        if (foreign || result->is_complex)
            keep_numbers(pair[0].first, pair[1].last);
        else
            mark->unfused = result->sort == FLOAT && token_among(mark, "*");
    } else if (token_among(mark, "/ %") && has_values(fitter, MANY_TO_COMPUTE)) {
        if (result->sort != FLOAT && pair[1].sort != FLOAT)
            keep_numbers(pair[1].first, pair[1].last);
        else if (pair[1].first == pair[1].last)
            keep_if(&pair[1], is_power_of_two);
    }
}

void numbers_in_call(const struct fitter *fitter, const struct token *name, const struct value *values,
                     size_t count)
{
    struct value all = {.first = values[0].first, .last = values[count - 1].last};
    if (name->kind == INPUT || token_among(name, "sample")) {
        if (has_values(fitter, MANY_TO_GATHER))
            keep_if(&all, is_neighbour);
    } else if (is_constant(&all)) {
        if (!token_among(name, EXACT_FUNCTIONS))
            keep_numbers(all.first, all.last);
    } else if (token_among(name, "pow powf")) {
        /* A compiler may round a simple power of a float otherwise, and a GPU's works out the logarithm of a
         * base. A power of an integer is exact. */
        bool exact =
            token_among(name, "pow") && count == 2 && values[0].sort == INTEGER && values[1].sort == INTEGER;
        if (exact && !has_values(fitter, MANY_TO_COMPUTE))
            return;
        for (size_t i = 0; i < count; i++)
            if (is_constant(&values[i]) &&
                (is_simple_power(&values[i]) || (i == 0 && fitter->expression->for_gpu)))
                keep_numbers(values[i].first, values[i].last);
    }
}

/* Whether it stands between operators. A cast's operand does not, and nor does a mistake. */
static bool stands_alone(const struct expression *expression, const struct token *token)
{
    const struct token *before = token == expression->tokens ? NULL : token - 1, *after = token + 1;
    if (before &&
        (before->kind == MARK ? token_among(before, ") ] } .") : !token_among(before, "and or not")))
        return false;
    return after->kind == MARK ? !token_among(after, "( [ { .")
                               : after->kind == END || token_among(after, "and or");
}

/* Each gives the literal's C type, or NULL for a rare one and for a spelling that a compiler may object to.
 */
static const char *read_whole(const struct token *token, struct gpufs_number *number)
{
    char *end;
    errno = 0;
    long whole = strtol(token->text, &end, 0);
    bool is_unsigned = token->text[0] == '0' && whole > INT32_MAX && whole <= UINT32_MAX;
    if (errno || end != token->text + token->length || is_unsigned)
        return NULL;
    *number = (struct gpufs_number){.i64 = whole, .i32 = (int)whole};
    return whole > INT32_MAX ? "long" : "int";
}

static const char *read_decimal(const struct token *token, struct gpufs_number *number)
{
    char *end;
    errno = 0;
    bool single = (token->text[token->length - 1] | ' ') == 'f',
         suffixed = single || token->kind == IMAGINARY;
    double value = single ? strtof(token->text, &end) : strtod(token->text, &end);
    bool other_base = token->text[0] == '0' && !strchr(".eEj", token->text[1]);
    if (errno || end != token->text + token->length - suffixed || other_base)
        return NULL;
    *number = (struct gpufs_number){.f64 = value, .f32 = (float)value};
    if (single)
        return "float";
    return token->precise ? "double" : "gpufs::real";
}

/* A template's arguments must be constants, and the walk takes its brackets for comparisons. */
static bool may_have_a_template(const struct expression *expression)
{
    for (const struct token *token = expression->tokens; token->kind != END; token++)
        if (token->kind == NAME && !token_is_real(token) && token_among(token + 1, "<"))
            return true;
    return false;
}

void numbers_collect(struct expression *expression)
{
    if (expression->huge_bits || may_have_a_template(expression))
        keep_numbers(expression->tokens, &expression->tokens[expression->token_count - 1]);
    expression->number_count = 0;
    expression->margin = 0;
    for (struct token *token = expression->tokens; token->kind != END; token++) {
        token->passed_as = NULL;
        if (token->kept && is_neighbour(token))
            expression->margin = MAX(expression->margin, (unsigned)strtod(token->text, NULL));
        if (!is_literal(token) || token->kept || !stands_alone(expression, token) ||
            expression->number_count == NUMBERS_MAX)
            continue;
        struct gpufs_number *number = &expression->numbers[expression->number_count];
        token->passed_as = token->kind == WHOLE ? read_whole(token, number) : read_decimal(token, number);
        if (token->passed_as)
            token->input = expression->number_count++;
    }
}
