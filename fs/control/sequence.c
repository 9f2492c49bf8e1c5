/* Sorting names by their numbers. In "t_0.25" a point is decimal, and in "layer3.10" it parts two counts. */
#include "fs/control/sequence.h"

#include "common/names.h"

#include <ctype.h>

#define DIGITS "0123456789"

struct number {
    long double value;
    size_t length;   /* 0 if there is no number */
    size_t decimals; /* digits after its point */
    bool is_padded;  /* the last of several decimals is 0 */
};

/* A hyphen is a sign unless it follows a word. After a point, as in "layers.1.10", a number is a count. */
static struct number number_at(const char *name, const char *start)
{
    unsigned char before = start > name ? (unsigned char)start[-1] : '_';
    const char *at = start + (*start == '-' && !isalnum(before));
    struct number number = {0};
    if (!isdigit((unsigned char)*at))
        return number;
    at += strspn(at, DIGITS);
    if (*at == '.' && before != '.')
        number.decimals = strspn(at + 1, DIGITS);
    if (number.decimals > 0)
        at += 1 + number.decimals;
    number.is_padded = number.decimals > 1 && at[-1] == '0';
    if (*at == 'e' && (at[1] == '-' || at[1] == '+') && isdigit((unsigned char)at[2]))
        at += 2 + strspn(at + 2, DIGITS);
    number.length = (size_t)(at - start);
    number.value = strtold(strndupa(start, number.length), NULL);
    return number;
}

/* What two names say of how to read them all. A later one outweighs an earlier. */
enum hint { NO_HINT, IN_DOUBT, COUNTS };

/* No program writes both 3.1 and 3.10 for a fraction, and few write both 3.5 and 3.10. */
static enum hint hint_of(struct number a, struct number b)
{
    if (a.decimals == b.decimals || !(a.decimals > b.decimals ? a : b).is_padded)
        return NO_HINT;
    return a.value == b.value ? COUNTS : IN_DOUBT;
}

static bool may_be_sign(const char *hyphen, const char *other)
{
    return *hyphen == '-' && isdigit((unsigned char)hyphen[1]) && isdigit((unsigned char)*other);
}

static int compare(const char *left, const char *right, enum hint *hint)
{
    const char *a = left, *b = right;
    while (*a || *b) {
        struct number first = number_at(left, a), second = number_at(right, b);
        if (first.length > 0 && second.length > 0) {
            *hint = MAX(*hint, hint_of(first, second));
            if (first.value != second.value)
                return first.value < second.value ? -1 : 1;
            a += first.length;
            b += second.length;
        } else if (*a == *b && first.length == second.length) {
            a++;
            b++;
        } else {
            if (may_be_sign(a, b) || may_be_sign(b, a))
                *hint = MAX(*hint, IN_DOUBT);
            /* Any number stands among the letters where a digit does. */
            return (first.length > 0 ? '0' : (unsigned char)*a) -
                   (second.length > 0 ? '0' : (unsigned char)*b);
        }
    }
    return strcmp(left, right);
}

static int by_values(const void *a, const void *b)
{
    return compare(*(char *const *)a, *(char *const *)b, &(enum hint){NO_HINT});
}

static int by_counts(const void *a, const void *b)
{
    return name_compare(*(char *const *)a, *(char *const *)b);
}

int sequence_sort(char **names, size_t count)
{
    qsort(names, count, sizeof *names, by_values);
    size_t doubted = 0;
    for (size_t i = 1; i < count; i++) {
        enum hint hint = NO_HINT;
        compare(names[i - 1], names[i], &hint);
        if (hint == COUNTS) {
            qsort(names, count, sizeof *names, by_counts);
            return 0;
        }
        if (hint == IN_DOUBT && !doubted)
            doubted = i;
    }
    if (!doubted)
        return 0;
    return fail(
        EINVAL,
        "the numbers in \"%s\" and \"%s\" can be read in two ways, so their order is unclear: name the "
        "buffers one by one",
        names[doubted - 1], names[doubted]);
}
