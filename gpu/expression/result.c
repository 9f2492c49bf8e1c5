/* Choosing a result's form, with a type that drops no fraction and no sign. */
#include "gpu/expression/result.h"

#include "gpu/shape/slice.h"

#include <math.h>

/* Narrowest first. f8e8m0 has no sign and no zero, so nothing is promoted to it. */
static const enum scalar ladder[] = {BOOL, F8E4M3, F8E5M2, F8E4M3Z, F8E5M2Z, U8,  I8,  U16, I16, U32,
                                     I32,  U64,    I64,    F16,     BF16,    F32, F64, C64, C128};

static bool is_whole(enum scalar scalar)
{
    return scalars[scalar].family != FLOATING && scalars[scalar].family != COMPLEX;
}

static enum scalar real_part(enum scalar scalar)
{
    if (scalars[scalar].family != COMPLEX)
        return scalar;
    return scalar == C64 ? F32 : F64;
}

static int exponent_bits(enum scalar real)
{
    if (real == F64)
        return 11;
    return real == F32 ? 8 : scalars[real].exponent_bits;
}

/* The binary digits of a value, without its sign. A float's hidden one makes up for its sign bit. */
static int digits(enum scalar real)
{
    if (real == BOOL)
        return 1;
    return 8 * (int)scalars[real].size - exponent_bits(real) - (scalars[real].family == SIGNED);
}

static bool holds_bounds(enum scalar scalar, struct bounds bounds)
{
    long double count = ldexpl(1, digits(real_part(scalar)));
    bool has_sign = scalars[scalar].family != UNSIGNED && scalar != BOOL && scalar != F8E8M0;
    return bounds.whole && bounds.low >= (has_sign ? -count : 0) && bounds.high < count;
}

/* As numpy.can_cast, which takes an f64 to hold any integer. */
static bool holds_type(enum scalar to, enum scalar from)
{
    if (to == from || from == BOOL)
        return true;
    if (scalars[from].family == COMPLEX && scalars[to].family != COMPLEX)
        return false;
    if (scalars[from].family == SIGNED && scalars[to].family == UNSIGNED)
        return false;
    if (scalars[to].family == FLOATING && scalars[to].size == 1)
        return false;
    to = real_part(to);
    from = real_part(from);
    return to == F64 || (digits(to) >= digits(from) && exponent_bits(to) >= exponent_bits(from));
}

static bool holds_all(enum scalar to, const enum scalar *types, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!holds_type(to, types[i]))
            return false;
    return true;
}

static enum scalar promote_all(const enum scalar *types, size_t count)
{
    /* The usual case needs no search. */
    if (count > 0 && types[0] != F8E8M0 && holds_all(types[0], types, count))
        return types[0];
    const enum scalar *rung = ladder;
    while (!holds_all(*rung, types, count))
        rung++;
    return *rung;
}

enum scalar scalar_promote(enum scalar a, enum scalar b)
{
    return promote_all((enum scalar[]){a, b}, 2);
}

enum scalar inputs_promote(const struct expression *expression)
{
    enum scalar types[INPUTS_MAX];
    for (size_t i = 0; i < expression->input_count; i++)
        types[i] = expression->inputs[i].form->type.scalar;
    return promote_all(types, expression->input_count);
}

int inputs_broadcast(const struct expression *expression, struct shape *shape, uint8_t *channels)
{
    const struct input_use *first = expression->inputs;
    *shape = shape_of(0, NULL);
    *channels = 1;
    for (const struct input_use *use = first; use < first + expression->input_count; use++) {
        if (!use->here)
            continue;
        for (const struct input_use *earlier = first; earlier < use; earlier++) {
            struct shape both = earlier->form->shape;
            if (earlier->here && !shape_join(&both, &use->form->shape))
                return fail(EINVAL,
                            "%s has the shape %s and %s has %s, which do not broadcast: to read one by "
                            "coordinates, write %s(@x,@y)",
                            earlier->name, shape_spelled(&earlier->form->shape).text, use->name,
                            shape_spelled(&use->form->shape).text, use->name);
        }
        shape_join(shape, &use->form->shape);
        *channels = MAX(*channels, use->form->type.channels);
    }
    /* The first input sets the shape if it can, even if it is only read by coordinates. */
    if (shape->axes <= first->form->shape.axes && shape_broadcasts(shape, &first->form->shape))
        *shape = first->form->shape;
    return 0;
}

/* Truths have no top of their own to saturate at, so sums and multiples of them get what they need. */
static enum scalar narrowest_for(struct bounds bounds)
{
    for (const enum scalar *rung = ladder; rung < ladder + COUNT(ladder); rung++)
        if (is_whole(*rung) && holds_bounds(*rung, bounds))
            return *rung;
    return bounds.low < 0 ? I64 : U64;
}

enum scalar result_of_map(const struct expression *expression)
{
    enum scalar promoted = inputs_promote(expression);
    struct bounds bounds = expression->value.bounds;
    if (scalars[expression->value.natural].family == COMPLEX)
        return scalar_promote(promoted, C64);
    if (expression->value.foreign)
        return is_whole(promoted) ? scalar_promote(promoted, F32) : promoted;
    if (!is_whole(promoted))
        return real_part(promoted);
    if (!bounds.whole)
        return scalar_promote(promoted, expression->value.natural);
    if (promoted == BOOL)
        return narrowest_for(bounds);
    if (bounds.low >= 0)
        return promoted;
    if (promoted == U64)
        return I64;
    /* A type that is widened for a sign is not one that the user expects to saturate at. */
    return scalars[promoted].family == SIGNED ? promoted : scalar_promote(promoted, narrowest_for(bounds));
}

int result_check_sign(const struct expression *expression, struct bounds bounds, const char *name)
{
    if (bounds.whole && bounds.low < 0 && bounds.high > INT64_MAX && inputs_promote(expression) == U64)
        return fail(EINVAL,
                    "the value may be negative or past 2^63, and no type holds both: write %s:i64 or %s:u64",
                    name, name);
    return 0;
}

int result_check(struct type out, const char *name, enum scalar wanted, struct bounds bounds)
{
    bool is_complex = scalars[wanted].family == COMPLEX;
    if (is_complex && scalars[out.scalar].family != COMPLEX)
        return fail(EINVAL, "the result is complex, and \"%s\" is %s: use abs, real, imag or arg", name,
                    type_name(out).text);
    if (holds_type(out.scalar, wanted) || holds_bounds(out.scalar, bounds))
        return 0;
    return fail(EINVAL,
                "\"%s\" is %s, and the result needs %s: give it a new name, or write %s:%s to round and "
                "saturate",
                name, type_name(out).text, scalars[wanted].name, name, type_name(out).text);
}
