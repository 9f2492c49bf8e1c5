/* Values as text. */
#include "gpu/shape/print.h"

#include "gpu/shape/digits.h"

#include <math.h>

/* Each function here returns the end of what it wrote. */

static char *print_float(enum scalar scalar, const void *value, bool with_sign, char *to)
{
    double number = scalar_load(scalar, value);
    if (with_sign && (isnan(number) || !signbit(number)))
        *to++ = '+';
    if (isnan(number))
        return mempcpy(to, "nan", strlen("nan"));
    return scalar == F64 ? digits_of_double(to, number) : digits_of_float(to, (float)number);
}

static char *print_value(enum scalar scalar, const char *value, char *to)
{
    switch (scalars[scalar].family) {
    case FLOATING:
        return print_float(scalar, value, false, to);
    case COMPLEX:
        to = print_float(complex_part(scalar), value, false, to);
        to = print_float(complex_part(scalar), value + scalars[scalar].size / 2, true, to);
        *to = 'j';
        return to + 1;
    case SIGNED:
        return digits_of_signed(to, (int64_t)scalar_bits(scalar, value));
    case BOOLEAN:
        return digits_of_unsigned(to, *value != 0);
    default:
        return digits_of_unsigned(to, scalar_bits(scalar, value));
    }
}

int scalar_print(enum scalar scalar, const void *value, char text[VALUE_TEXT_MAX])
{
    char *end = print_value(scalar, value, text);
    *end = '\0';
    return (int)(end - text);
}

unsigned value_room(enum scalar scalar)
{
    const struct scalar_facts *facts = &scalars[scalar];
    return facts->size * (facts->family == FLOATING && facts->size <= 2 ? 16 : 5);
}

/* Between tabs, a reader may take the point of 1.125 for a separator of thousands, but not that of 1.1250. */
static bool could_be_thousands(const char *text, const char *end)
{
    text += *text == '-';
    return end - text >= 5 && end - text <= 7 && end[-4] == '.' && *text != '0';
}

size_t values_to_text(struct text_style style, const char *values, uint64_t first, uint64_t count, char *text)
{
    const struct scalar_facts *facts = &scalars[style.scalar];
    bool guards_points = style.separator == '\t' && facts->family == FLOATING;
    char *to = text;
    for (uint64_t i = 0, column = first % style.row; i < count; i++) {
        const char *start = to;
        to = print_value(style.scalar, values + i * facts->size, to);
        if (guards_points && could_be_thousands(start, to))
            *to++ = '0';
        column = column + 1 < style.row ? column + 1 : 0;
        *to++ = (char)(column ? style.separator : '\n');
    }
    return (size_t)(to - text);
}

void values_print(enum scalar scalar, const char *values, uint64_t count, uint64_t row, FILE *out)
{
    struct text_style style = {scalar, row, ' '};
    for (uint64_t i = 0; i < count; i++) {
        char text[VALUE_TEXT_MAX];
        fwrite_unlocked(text, 1, values_to_text(style, values + i * scalars[scalar].size, i, 1, text), out);
    }
}
