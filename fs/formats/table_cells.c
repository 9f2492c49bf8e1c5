/* A number in a table's cell. */
#include "fs/formats/table.h"

#include "fs/formats/parse_double.h"

#include <ctype.h>
#include <float.h>
#include <math.h>
#include <strings.h>

#define NUMBER_MAX 1100 /* letters, which is enough for every digit of any double */
#define I64_DIGITS 18   /* any number of this many fits */

enum spelling { NO_NUMBER, WHOLE_NUMBER, FLOAT_NUMBER };

int table_refuse(struct sighting seen, const char *why)
{
    size_t length = length_of(seen.text);
    return fail(EINVAL, "line %" PRIu64 ": \"%.*s%s\" %s", seen.line, (int)MIN(length, SHOWN_MAX),
                seen.text.start, length > SHOWN_MAX ? "..." : "", why);
}

int table_refuse_comma(struct sighting seen)
{
    return table_refuse(seen, "has an ambiguous comma: write decimals with a point, leave out separators of "
                              "thousands, and keep to one separator of columns");
}

int table_refuse_empty(uint64_t line)
{
    return fail(EINVAL, "line %" PRIu64 " has an empty value: write nan for one that is missing", line);
}

/* strtod() would also take hexadecimal, and is too slow to be asked just this. */
static enum spelling spelling_of(const char *text)
{
    const char *start = skip_sign(text), *end = skip_digits(start);
    if (end > start && !*end)
        return strcmp(text, "-0") == 0 ? FLOAT_NUMBER : WHOLE_NUMBER;
    if (end == start && (!strcasecmp(end, "nan") || !strcasecmp(end, "inf") || !strcasecmp(end, "infinity")))
        return FLOAT_NUMBER;
    bool has_point = *end == '.';
    if (has_point)
        end = skip_digits(end + 1);
    if (end - start == has_point)
        return NO_NUMBER;
    if (*end == 'e' || *end == 'E') {
        start = skip_sign(end + 1);
        end = skip_digits(start);
    }
    return end > start && !*end ? FLOAT_NUMBER : NO_NUMBER;
}

bool word_is_number(struct span word)
{
    AUTO_FREE char *text = format("%.*s", (int)MIN(length_of(word), NUMBER_MAX), word.start);
    return spelling_of(text) != NO_NUMBER;
}

/* In every language, a spreadsheet's errors are # and a word in capitals. Nearly all have a slash, or end in
 * ! or ?, which tells them from a title such as "#TIME". */
bool word_is_error(struct span word)
{
    static const char *const others[] = {
        "#N/A", "#NA", "#NV", "#YOK", "#HIÁNYZIK", "#NENÍ_K_DISPOZICI", "#GETTING_DATA"};
    for (size_t i = 0; i < COUNT(others); i++)
        if (length_of(word) == strlen(others[i]) && strncasecmp(word.start, others[i], length_of(word)) == 0)
            return true;
    for (const char *at = word.start; at < word.end; at++)
        if (islower((unsigned char)*at))
            return false;
    return length_of(word) > 3 && (isupper((unsigned char)word.start[1]) || !isascii(word.start[1])) &&
           (word.end[-1] == '!' || word.end[-1] == '?' || find(word, '/'));
}

static void note_range(struct table *table, const char *whole, size_t length)
{
    if (*whole == '-')
        table->has_negative = true;
    else if (length > I64_DIGITS && strtoull(whole, NULL, 10) > INT64_MAX)
        table->has_large = true;
}

static bool is_exact(double value, const char *whole)
{
    char digits[DBL_MAX_10_EXP + 2];
    if (fabs(value) < 0x1p53)
        return true;
    snprintf(digits, sizeof digits, "%.0f", fabs(value));
    return strcmp(digits, whole + strspn(whole, "+-0")) == 0;
}

static int store_number(struct table *table, struct sighting seen, const char *text, enum spelling spelling)
{
    errno = 0;
    if (table->scalar == F64) {
        double value = parse_double(text, text + strlen(text));
        if (errno == ERANGE && isinf(value))
            return table_refuse(seen, "is too large for f64");
        if (spelling == WHOLE_NUMBER && !is_exact(value, text))
            return table_refuse(seen,
                                "would lose digits in f64, which the table's floats need: import its column "
                                "by itself, or add .0 to have it rounded");
        table->next = mempcpy(table->next, &value, sizeof value);
        return 0;
    }
    uint64_t bits = table->scalar == U64 ? strtoull(text, NULL, 10) : (uint64_t)strtoll(text, NULL, 10);
    if (errno == ERANGE)
        return table_refuse(seen,
                            "does not fit in i64 or u64 with the table's other numbers: add .0 to have it "
                            "rounded to f64");
    table->next = mempcpy(table->next, &bits, sizeof bits);
    return 0;
}

/* As "1,234" does, and "0,234" and "1,23" do not. */
static bool may_group_thousands(const char *text, const char *comma)
{
    text = skip_sign(text);
    return *text != '0' && comma > text && comma - text <= 3 && skip_digits(comma + 1) == comma + 4 &&
           !comma[4];
}

static int refuse_text(const struct table *table, struct sighting seen)
{
    if (table->is_sheet && table->sheet.values == 0 && table->sheet.header.start)
        return table_refuse(
            seen, "is not a number. A table may have one header: start any other title with # and a blank");
    if (!table->is_sheet && table->rows == 0)
        return table_refuse(seen, "is not a number. If the line is a title, start it with # and a blank");
    return table_refuse(seen, "is not a number");
}

int table_take_cell(struct table *table, struct span cell, bool takes_comma)
{
    struct sighting seen = {table->line, cell};
    if (length_of(cell) >= 2 && *cell.start == '"' && cell.end[-1] == '"') {
        cell = trimmed((struct span){cell.start + 1, cell.end - 1});
        takes_comma = true;
    }
    char text[NUMBER_MAX + 1];
    size_t length = length_of(cell);
    if (length == 0)
        return table_refuse_empty(seen.line);
    if (length > NUMBER_MAX)
        return table_refuse(seen, "is too long for a number");
    *(char *)mempcpy(text, cell.start, length) = '\0';
    char *comma = strchr(text, ',');
    if (comma) {
        if (!may_group_thousands(text, comma))
            table->comma_is_decimal = true;
        *comma = '.';
    }
    enum spelling spelling = spelling_of(text);
    if (comma && (spelling == NO_NUMBER || !takes_comma) && length == strspn(text, "+-0123456789.,eE"))
        return table_refuse_comma(seen);
    if (spelling == NO_NUMBER)
        return refuse_text(table, seen);
    if (table->next)
        return store_number(table, seen, text, spelling);
    struct sighting *first = comma ? &table->comma : &table->point;
    if (!first->line && strchr(text, '.'))
        *first = seen;
    if (spelling == FLOAT_NUMBER)
        table->has_float = true;
    else
        note_range(table, text, length);
    return 0;
}
