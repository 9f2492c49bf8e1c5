/* The range and the type of each operation's result. A cast is added wherever C's own type would wrap, or a
 * float would drop digits. An expression that needs none reaches the compiler as it was. */
#include "gpu/expression/value.h"

#include "gpu/kernels/gpufs_function_names.h"

#include <math.h>

#define SHIFT_MAX 255
#define HUGE_BITS_MAX 1024
#define HUGE_WIDTH 256 /* stands for any width past 128 */

#define WORD(name) #name " "
#define SINGLE_WORD(name) #name "f "

static struct value integer(long double low, long double high, unsigned width)
{
    return (struct value){.sort = INTEGER, .low = low, .high = high, .width = width};
}

long double value_magnitude(const struct value *value)
{
    return fmaxl(-value->low, value->high);
}

double value_number(const struct value *constant)
{
    if (constant->sort == INTEGER)
        return constant->low == constant->high ? (double)constant->low : NAN;
    return constant->sort == FLOAT ? constant->number : NAN;
}

bool value_is_truth(const struct value *value)
{
    return value->sort == INTEGER && value->mask == 1 && value->low == 0 && value->high == 1;
}

/* How many bits a signed type needs for it, and for its negation. */
static unsigned bits_for(const struct value *value)
{
    return value_magnitude(value) < 1 ? 1 : (unsigned)ilogbl(value_magnitude(value)) + 2;
}

static struct value float_element(const struct form *form)
{
    return (struct value){.sort = FLOAT,
                          .width = type_has_doubles(form->type) ? 64 : 32,
                          .is_complex = scalars[form->type.scalar].family == COMPLEX};
}

static struct value integer_element(const struct fitter *fitter, const struct scalar_facts *scalar)
{
    unsigned bits = scalar->family == BOOLEAN ? 1 : 8 * scalar->size;
    unsigned small_width = fitter->expression->small_as_int ? 32 : 64;
    long double count = ldexpl(1, (int)bits), low = scalar->family == SIGNED ? -count / 2 : 0;
    struct value value = integer(low, low + count - 1, bits >= 32 ? 2 * bits : small_width);
    value.mask = low == 0 ? (uint64_t)value.high : 0;
    return value;
}

struct value value_of_element(const struct fitter *fitter, const struct form *form)
{
    const struct scalar_facts *scalar = &scalars[form->type.scalar];
    bool floats = scalar->family == FLOATING || scalar->family == COMPLEX;
    struct value value = floats ? float_element(form) : integer_element(fitter, scalar);
    value.varies = value.loaded = true;
    return value;
}

static uint64_t size_along(const struct form *out, char letter)
{
    struct grid grid = form_grid(out);
    if (strchr("xw", letter))
        return grid.width;
    if (strchr("yh", letter))
        return grid.height;
    if (strchr("zd", letter))
        return grid.depth;
    return letter == 'c' ? out->type.channels : shape_count(&out->shape);
}

struct value value_of_coordinate(const struct fitter *fitter, char letter)
{
    uint64_t most = size_along(fitter->out, letter);
    struct value value = integer(0, most, letter == 'c' ? 32 : 64);
    /* An extent is the size itself, so that `@w - 1 - @x` is known not to be negative. */
    if (strchr("whd", letter))
        value.low = most;
    else if (most > 0)
        value.high = most - 1;
    value.varies = true;
    return value;
}

struct value value_of_literal(struct fitter *fitter, const struct token *token)
{
    char *suffix;
    bool binary = token->text[0] == '0' && (token->text[1] | ' ') == 'b';
    uint64_t number = binary ? strtoull(token->text + 2, &suffix, 2) : strtoull(token->text, &suffix, 0);
    size_t letters = (size_t)(token->text + token->length - suffix);
    bool marked = strcspn(suffix, "uU") < letters, as_bits = marked || token->text[0] == '0';
    bool wide = strcspn(suffix, "lL") < letters || number > (as_bits ? UINT32_MAX : INT32_MAX);
    struct value value = integer(number, number, wide ? 64 : 32);
    if (number > INT64_MAX && !as_bits && !letters)
        value.width = 128;
    value.is_unsigned = marked || bits_for(&value) > value.width;
    fitter->met_foreign |= value.is_unsigned;
    return value;
}

/* One with no suffix has the expression's precision, unless an f32 would make 0 or infinity of it. */
struct value value_of_decimal(struct token *token)
{
    /* The named constants are all irrational, and no more of them matters. */
    double number = token->kind == NAME ? M_PI : strtod(token->text, NULL);
    if (token->kind == DECIMAL && !token_is_real(token))
        return (struct value){.sort = FLOAT,
                              .number = number,
                              .width = (token->text[token->length - 1] | ' ') == 'f' ? 32 : 64};
    token->precise = isinf((float)number) || (number != 0 && (float)number == 0);
    return (struct value){.sort = FLOAT,
                          .number = number,
                          .width = token->precise ? 64 : 0,
                          .is_complex = token->kind == IMAGINARY};
}

/* The cast opens after the token before the value, which is an operator, a bracket or a comma. */
static void cast(struct value *value, const char *opening, unsigned width)
{
    struct token *before = value->first - 1;
    if (value->last == before)
        return;
    value->last->closers += !before->suffix;
    before->suffix = opening;
    value->width = width;
}

/* Gives the result a width that holds its range. Returns whether that is more than it had. */
static bool make_room(struct fitter *fitter, struct value *result)
{
    /* Past 64 bits the bounds are themselves rounded. */
    long double slack = value_magnitude(result) >= 0x1p64L ? value_magnitude(result) * 0x1p-60L : 0;
    if (result->low < 0 || result->low > slack)
        result->low -= slack;
    result->high += slack;
    if (bits_for(result) > HUGE_BITS_MAX) {
        refuse(fitter, "an integer could pass 1024 bits: to work in floats, start with 1.0 *");
        result->high = ldexpl(1, HUGE_BITS_MAX - 1) - ldexpl(1, HUGE_BITS_MAX - 32);
        result->low = -result->high;
    }
    unsigned bits = bits_for(result), width = 32;
    while (width < bits && width < HUGE_WIDTH)
        width *= 2;
    if (width == HUGE_WIDTH)
        fitter->expression->huge_bits = MAX(fitter->expression->huge_bits, bits);
    bool wider = width > result->width;
    result->width = MAX(result->width, width);
    return wider;
}

/* Casting one operand is enough, since C converts the other to match. */
static void widen(struct fitter *fitter, struct value *result, struct value *operand)
{
    static const char *const casts[] = {"gpufs::i64_t(", "gpufs::i128_t(", "gpufs::as_huge("};
    if (make_room(fitter, result))
        cast(operand, casts[ilogb(result->width / 64.0)], result->width);
}

/* Whether an f32 would lose digits that it has, or that the result could hold. */
static bool wants_double(const struct fitter *fitter, const struct value *value)
{
    struct value out = value_of_element(fitter, fitter->out);
    if (value->sort != INTEGER)
        return value->sort == FLOAT && value->width == 64;
    return (value->varies && value_magnitude(value) > 0x1p24L) ||
           (value->loaded && !fitter->search && out.sort == INTEGER && out.high > 0x1p24L);
}

/* What C makes of values that meet in one operation, with a range that covers them all. */
static struct value merge(const struct value *values, size_t count)
{
    struct value all = integer(values[0].low, values[0].high, 0);
    unsigned unsigned_width = 0, signed_width = 0, float_width = 0;
    bool foreign = false, floats = false;
    for (const struct value *value = values; value < values + count; value++) {
        if (value->sort == FLOAT)
            float_width = MAX(float_width, value->width);
        else if (value->is_unsigned)
            unsigned_width = MAX(unsigned_width, value->width);
        else
            signed_width = MAX(signed_width, value->width);
        foreign |= value->sort == FOREIGN;
        floats |= value->sort == FLOAT;
        all.low = fminl(all.low, value->low);
        all.high = fmaxl(all.high, value->high);
        all.is_complex |= value->is_complex;
        all.varies |= value->varies;
        all.loaded |= value->loaded;
        all.divides |= value->divides;
        all.mask |= value->mask;
        if (!all.complement.first)
            all.complement = value->complement;
    }
    if (foreign || (!floats && unsigned_width >= signed_width))
        all.sort = FOREIGN;
    else if (floats)
        all.sort = FLOAT;
    all.number = NAN;
    all.width = all.sort == FLOAT ? float_width : signed_width;
    return all;
}

/* Makes a float result a double where one of its operands wants that. Those from `cast_from` on are cast. */
static void choose_float(const struct fitter *fitter, struct value *result, struct value *values,
                         size_t count, size_t cast_from)
{
    bool wanted = false;
    for (size_t i = 0; i < count; i++)
        wanted |= wants_double(fitter, &values[i]);
    for (size_t i = 0; wanted && i < count; i++) {
        for (struct token *token = values[i].first; !values[i].varies && token <= values[i].last; token++)
            token->precise = true;
        if (i >= cast_from && result->width != 64)
            cast(&values[i], "gpufs::as_double(", 64);
    }
    if (wanted)
        result->width = 64;
}

static struct value truth(struct fitter *fitter, const struct value *values, size_t count)
{
    struct value all = merge(values, count), result = integer(0, 1, 32);
    check_complement(fitter, &all);
    result.varies = all.varies;
    result.loaded = all.loaded;
    result.mask = 1;
    return result;
}

/* Whether C's own shift could go wrong, in a type of that width. */
static bool needs_guard(const struct value *count, unsigned width)
{
    return count->low < 0 || count->high >= MIN(width, 128) || count->width == HUGE_WIDTH;
}

#define GUARDS(most, mark)                                                                                   \
    {                                                                                                        \
        "gpufs::shift<int>{}" mark, "gpufs::shift<gpufs::i64_t>{}" mark,                                     \
            "gpufs::shift<gpufs::i128_t" most ">{}" mark, "gpufs::shift<gpufs::huge" most ">{}" mark         \
    }

/* A count that could pass 64 is cut to 64, which spares a huge integer. That keeps the sign, the low 64 bits
 * and whether there are more, so it is right if the result is only masked, or saturates. If any such shift is
 * put to another use, the expression is fitted again with `full_shifts`. */
static void shift_left(struct fitter *fitter, struct token *mark, struct value *result,
                       const struct value *pair)
{
    static const char *const guards[2][4] = {GUARDS(", 255", " <<"), GUARDS(", 64", " <<")};
    bool cut = pair[1].high > 64 && !fitter->full_shifts;
    int most = (int)fminl(fmaxl(pair[1].high, 0), cut ? 64 : SHIFT_MAX);
    if (pair[1].low > SHIFT_MAX && !cut)
        refuse(fitter, "a shift is limited to 255 bits: for more, use ldexp");
    result->low = fminl(ldexpl(pair[0].low, most), 0);
    result->high = fmaxl(ldexpl(pair[0].high, most), 0);
    result->cut_shifts = cut;
    fitter->cut_shifts += cut;
    if (make_room(fitter, result) || cut || needs_guard(&pair[1], result->width))
        mark->suffix = guards[cut][ilogb(result->width / 32.0)];
}

static void shift_right(struct token *mark, struct value *result, const struct value *pair)
{
    static const char *const guards[] = GUARDS("", " >>");
    int least = (int)fminl(fmaxl(pair[1].low, 0), HUGE_BITS_MAX);
    result->low = fminl(floorl(ldexpl(pair[0].low, -least)), 0);
    result->high = fmaxl(floorl(ldexpl(pair[0].high, -least)), 0);
    if (needs_guard(&pair[1], result->width))
        mark->suffix = guards[ilogb(result->width / 32.0)];
}

static void bound_bitwise(struct fitter *fitter, char mark, struct value *result, const struct value *pair)
{
    result->low += result->low < 0;
    long double size = ldexpl(1, (int)bits_for(result) - 1);
    result->low = pair[0].low < 0 || pair[1].low < 0 ? -size : 0;
    result->high = size - 1;
    bool masked = false;
    for (size_t i = 0; i < 2 && mark == '&'; i++)
        if (pair[i].low >= 0) {
            result->low = 0;
            result->high = fminl(result->high, pair[i].high);
            masked |= !pair[i].cut_shifts && pair[i].high < 0x1p64L;
        }
    if (masked)
        fitter->cut_shifts -= pair[0].cut_shifts + pair[1].cut_shifts;
    else if ((!pair[0].cut_shifts && bits_for(&pair[0]) <= 64) ||
             (!pair[1].cut_shifts && bits_for(&pair[1]) <= 64))
        result->cut_shifts = pair[0].cut_shifts + pair[1].cut_shifts;
}

static void bound_arithmetic(char mark, struct value *result, const struct value *a, const struct value *b)
{
    if (mark == '+' || mark == '-') {
        result->low = a->low + (mark == '+' ? b->low : -b->high);
        result->high = a->high + (mark == '+' ? b->high : -b->low);
    } else if (mark == '*') {
        const long double corners[] = {a->low * b->low, a->low * b->high, a->high * b->low,
                                       a->high * b->high};
        result->low = fminl(fminl(corners[0], corners[1]), fminl(corners[2], corners[3]));
        result->high = fmaxl(fmaxl(corners[0], corners[1]), fmaxl(corners[2], corners[3]));
    } else {
        result->high = mark == '%' ? fminl(value_magnitude(a), value_magnitude(b))
                                   : ceill(value_magnitude(a) / fmaxl(b->low, 1));
        result->low = a->low < 0 || (mark == '/' && b->low < 0) ? -result->high : 0;
    }
}

static double work_out(char mark, double a, double b)
{
    if (mark == '+' || mark == '-')
        return mark == '+' ? a + b : a - b;
    if (mark == '*')
        return a * b;
    return mark == '/' && b != 0 ? a / b : NAN;
}

struct value apply_binary(struct fitter *fitter, struct token *mark, struct value pair[2])
{
    struct value result = merge(pair, 2);
    char first = mark->text[0];
    if (token_among(mark, "&& || and or"))
        return truth(fitter, pair, 2);
    if (token_among(mark, "<< >>")) {
        bool known = pair[0].sort == INTEGER && !pair[0].is_unsigned && pair[1].sort == INTEGER;
        result.sort = known ? INTEGER : FOREIGN;
        if (!known)
            return result;
        result.width = pair[0].width;
        if (first == '<')
            shift_left(fitter, mark, &result, pair);
        else
            shift_right(mark, &result, pair);
        return result;
    }
    if (result.sort == FLOAT) {
        choose_float(fitter, &result, pair, 2, 1);
        result.number = work_out(first, value_number(&pair[0]), value_number(&pair[1]));
    }
    if (strchr("<>=!", first))
        return truth(fitter, pair, 2);
    bool both_complements = pair[0].complement.first && pair[1].complement.first;
    if ((first == '&' && !both_complements) || (first == '^' && both_complements))
        result.complement.first = NULL;
    if (result.sort != INTEGER)
        return result;
    if (strchr("&|^", first))
        bound_bitwise(fitter, first, &result, pair);
    else
        bound_arithmetic(first, &result, &pair[0], &pair[1]);
    widen(fitter, &result, &pair[1]);
    return result;
}

struct value apply_unary(struct fitter *fitter, const struct token *mark, struct value operand)
{
    struct value result = merge(&operand, 1);
    char first = mark->text[0];
    if (token_among(mark, "! not"))
        return truth(fitter, &operand, 1);
    result.number = first == '-' ? -operand.number : operand.number;
    if (result.sort != INTEGER || first == '+')
        return result;
    result.low = -operand.high - (first == '~');
    result.high = -operand.low - (first == '~');
    if (first == '~') {
        result.complement.first = operand.low >= 0 && operand.mask ? mark : NULL;
        result.complement.last = operand.last;
        result.complement.mask = operand.mask;
    }
    widen(fitter, &result, &operand);
    return result;
}

struct value apply_choice(struct fitter *fitter, const struct value *condition, struct value arms[2])
{
    struct value result = merge(arms, 2), test = truth(fitter, condition, 1);
    if (result.sort == FLOAT)
        choose_float(fitter, &result, arms, 2, 0);
    else if (result.width == HUGE_WIDTH)
        for (size_t i = 0; i < 2; i++)
            cast(&arms[i], "gpufs::as_huge(", HUGE_WIDTH);
    result.varies |= test.varies;
    numbers_in_choice(fitter, condition, arms, &result);
    return result;
}

/* `result` comes with a range that covers all the values. clamp and clip are max and then min. */
static void bound_pick(const struct token *name, struct value *result, const struct value *values,
                       size_t count)
{
    if (token_among(name, "abs")) {
        result->high = value_magnitude(result);
        result->low = 0;
        return;
    }
    if (count < 2)
        return;
    result->low = values[0].low;
    result->high = values[0].high;
    if (token_among(name, "max clamp clip")) {
        result->low = fmaxl(result->low, values[1].low);
        result->high = fmaxl(result->high, values[1].high);
    }
    if (token_among(name, "min clamp clip")) {
        result->low = fminl(result->low, values[count - 1].low);
        result->high = fminl(result->high, values[count - 1].high);
    }
}

struct value apply_function(struct fitter *fitter, const struct token *name, struct value *values,
                            size_t count)
{
    if (count == 3 && token_among(name, "where"))
        return apply_choice(fitter, values, values + 1);
    struct value result = merge(values, count);
    bool picks = token_among(name, "min max clamp clip abs");
    bool takes_part = result.is_complex && token_among(name, "real imag arg conj");
    if (token_among(name, "abs real imag arg float double"))
        result.is_complex = false;
    if (takes_part)
        return result;
    if (picks && result.sort == INTEGER) {
        bound_pick(name, &result, values, count);
    } else if (token_among(name, "pow") && result.sort == INTEGER) {
        result.sort = FLOAT;
        result.width = 64;
    } else if (picks ? result.sort == FLOAT : token_among(name, GPUFS_FLOAT_FUNCTIONS(WORD))) {
        if (result.sort == FOREIGN)
            return result;
        if (result.sort == INTEGER)
            result.width = 0;
        result.sort = FLOAT;
        choose_float(fitter, &result, values, token_among(name, "ldexp") ? 1 : count, 0);
    } else if (token_among(name, "isnan isinf isfinite signbit")) {
        return truth(fitter, values, count);
    } else if (!picks) {
        fitter->met_foreign |= !token_among(name, GPUFS_FLOAT_FUNCTIONS(SINGLE_WORD) "float");
        result.sort = FOREIGN;
        result.complement.first = NULL;
    }
    return result;
}
