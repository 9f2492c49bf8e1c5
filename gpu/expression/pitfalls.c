/* Refusing what NumPy and C both take, and give different numbers for. */
#include "gpu/expression/value.h"

#define QUOTED_MAX 100

/* The arguments of "%.*s" for the user's text from one token to another. */
#define QUOTED(first, last) (int)MIN((last)->text + (last)->length - (first)->text, QUOTED_MAX), (first)->text

/* Two comparisons may be compared, as in `a < 0 != b < 0`. */
static void check_chain(struct fitter *fitter, const struct value pair[2])
{
    const struct token *left = pair[0].comparison, *right = pair[1].comparison;
    if (!left == !right)
        return;
    /* In `a < b < c`, the middle is b. */
    const struct token *middle = left ? left + 1 : pair[1].first,
                       *middle_end = left ? pair[0].last : right - 1;
    refuse(fitter, "comparisons do not chain: write %.*s && %.*s", QUOTED(pair[0].first, middle_end),
           QUOTED(middle, pair[1].last));
}

/* Between truths, as in `a > 1 & b > 2`, C's order is the one that was meant. */
static void check_bitwise(struct fitter *fitter, const struct token *mark, const struct value pair[2])
{
    for (size_t i = 0; i < 2; i++)
        if (pair[i].comparison && pair[!i].sort == INTEGER && !value_is_truth(&pair[!i]))
            refuse(fitter,
                   "in %.*s, C compares before it takes \"%c\", and NumPy after: add brackets, as in "
                   "(a & 1) == 0",
                   QUOTED(pair[0].first, pair[1].last), mark->text[0]);
}

void check_operands(struct fitter *fitter, const struct token *mark, const struct value pair[2])
{
    if (pair[0].first->kind == NAME && token_among(pair[0].first, "not") &&
        !token_among(mark, "&& || and or"))
        refuse(fitter, "C takes \"not\" first, and Python last: write !(%.*s)",
               QUOTED(pair[0].first + 1, pair[1].last));
    else if (token_among(mark, COMPARISONS))
        check_chain(fitter, pair);
    else if (token_among(mark, "& | ^"))
        check_bitwise(fitter, mark, pair);
}

void check_complement(struct fitter *fitter, const struct value *value)
{
    const struct token *first = value->complement.first, *last = value->complement.last;
    if (first)
        refuse(fitter,
               "%.*s is negative, since integers load as signed: to flip the bits, write (%" PRIu64
               " & %.*s)",
               QUOTED(first, last), value->complement.mask, QUOTED(first, last));
}

/* Among statements, commas have other uses. */
void check_commas(struct fitter *fitter, const struct value *values, size_t count)
{
    if (count > 1 && !fitter->expression->statements && token_among(values[1].first - 1, ","))
        refuse(
            fitter,
            "the comma would drop %.*s: write a fraction as 0.5, and choose a value for each channel by @c",
            QUOTED(values[0].first, values[0].last));
}
