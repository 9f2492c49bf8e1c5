/* A number in a table's cell. */
#include "fs/formats/table.h"

#include "fs/formats/parse_double.h"

#include <ctype.h>
#include <float.h>
#include <math.h>

#define NUMBER_MAX 1100 /* letters, which is enough for every digit of any double */
#define I64_DIGITS 18   /* any number of this many fits */
#define MINUS_SIGN "\u2212"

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

/* Spreadsheets separate by semicolons or tabs where the comma is decimal, and there a point groups thousands.
 */
int table_check_marks(const struct table *table)
{
    if (table->comma.first.line && (table->point.first.line || !table->comma.is_decimal))
        return table_refuse_comma(table->comma.first);
    if (table->paired_rows == table->rows && table->rows > 0)
        return table_refuse_comma(table->pair);
    if (table->single_rows == table->rows && table->rows > 0)
        return table_refuse(
            table->single,
            "is ambiguous, since each line could be one number: leave out separators of "
            "thousands. Name the file .csv if its commas separate columns, or .tsv if they are "
            "decimal");
    bool takes_comma = table->separator == ';' || table->separator == '\t';
    if (takes_comma && table->point.first.line && !table->point.is_decimal)
        return table_refuse(table->point.first,
                            "has an ambiguous point: leave out separators of thousands. If it is a decimal "
                            "point, add a 0 to this number, or separate the columns by commas");
    return 0;
}

int table_refuse_empty(uint64_t line)
{
    return fail(EINVAL, "line %" PRIu64 " has an empty value: write nan for one that is missing", line);
}

static const char *after_sign(const char *at, const char *end)
{
    return at + (at < end && (*at == '+' || *at == '-'));
}

static const char *after_digits(const char *at, const char *end)
{
    while (at < end && *at >= '0' && *at <= '9')
        at++;
    return at;
}

/* Finds the end of a number in digits that starts a text. strtod() would also take hexadecimal, and is too
 * slow to be asked just this. */
static inline enum spelling scan_number(struct span text, const char **end)
{
    const char *start = after_sign(text.start, text.end), *whole = after_digits(start, text.end), *at = whole;
    bool has_point = at < text.end && *at == '.';
    if (has_point)
        at = after_digits(at + 1, text.end);
    if (at - start == has_point)
        return NO_NUMBER;
    if (at < text.end && (*at == 'e' || *at == 'E')) {
        start = after_sign(at + 1, text.end);
        if ((at = after_digits(start, text.end)) == start)
            return NO_NUMBER;
    }
    *end = at;
    bool is_negative_zero = at - text.start == 2 && text.start[0] == '-' && text.start[1] == '0';
    return at == whole && !is_negative_zero ? WHOLE_NUMBER : FLOAT_NUMBER;
}

static enum spelling spelling_of(struct span text)
{
    const char *end = NULL;
    enum spelling spelling = scan_number(text, &end);
    if (end == text.end)
        return spelling;
    text.start = after_sign(text.start, text.end);
    return spells(text, "nan") || spells(text, "inf") || spells(text, "infinity") ? FLOAT_NUMBER : NO_NUMBER;
}

static bool starts_with(struct span text, const char *start)
{
    return length_of(text) >= strlen(start) && memcmp(text.start, start, strlen(start)) == 0;
}

/* The length of a sign or a separator of thousands, if one starts the text. The last is Latin-1's blank. */
static size_t ornament_at(struct span text)
{
    static const char *const ornaments[] = {MINUS_SIGN, "(",      ")",      ".",      "'",
                                            "\u2019",   "\u00a0", "\u2009", "\u202f", "\xa0"};
    for (size_t i = 0; i < COUNT(ornaments); i++)
        if (starts_with(text, ornaments[i]))
            return strlen(ornaments[i]);
    return 0;
}

bool word_is_number(struct span word)
{
    char text[NUMBER_MAX], *end = text;
    while (word.start < word.end && end < text + sizeof text) {
        size_t ornament = ornament_at(word);
        if (ornament == 0)
            *end++ = *word.start++;
        word.start += ornament;
    }
    return spelling_of((struct span){text, end}) != NO_NUMBER;
}

/* In every language, a spreadsheet's errors are # and a word in capitals. Nearly all have a slash, or end in
 * ! or ?, which tells them from a title such as "#TIME". */
bool word_is_error(struct span word)
{
    static const char *const others[] = {
        "#N/A", "#NA", "#NV", "#YOK", "#HIÁNYZIK", "#NENÍ_K_DISPOZICI", "#GETTING_DATA"};
    for (size_t i = 0; i < COUNT(others); i++)
        if (spells(word, others[i]))
            return true;
    for (const char *at = word.start; at < word.end; at++)
        if (islower((unsigned char)*at))
            return false;
    return length_of(word) > 3 && (isupper((unsigned char)word.start[1]) || !isascii(word.start[1])) &&
           (word.end[-1] == '!' || word.end[-1] == '?' || find(word, '/'));
}

/* Of a whole number. Returns false if it is 2^64 or more. */
static bool find_magnitude(struct span whole, uint64_t *magnitude)
{
    *magnitude = 0;
    for (const char *at = after_sign(whole.start, whole.end); at < whole.end; at++)
        if (__builtin_mul_overflow(*magnitude, 10, magnitude) ||
            __builtin_add_overflow(*magnitude, *at - '0', magnitude))
            return false;
    return true;
}

static void note_range(struct table *table, struct span whole)
{
    uint64_t magnitude;
    if (*whole.start == '-')
        table->has_negative = true;
    else if (length_of(whole) > I64_DIGITS && (!find_magnitude(whole, &magnitude) || magnitude > INT64_MAX))
        table->has_large = true;
}

static bool is_exact(double value, struct span whole)
{
    char digits[DBL_MAX_10_EXP + 2];
    if (fabs(value) < 0x1p53)
        return true;
    snprintf(digits, sizeof digits, "%.0f", fabs(value));
    while (strchr("+-0", *whole.start))
        whole.start++;
    return spells(whole, digits);
}

static int refuse(const struct table *table, struct span cell, const char *why)
{
    return table_refuse((struct sighting){table->line, cell}, why);
}

static int store_number(struct table *table, struct span cell, struct span text, enum spelling spelling)
{
    if (table->scalar == F64) {
        double value = parse_double(text.start, text.end);
        if (isinf(value) && !isalpha((unsigned char)text.end[-1]))
            return refuse(table, cell, "is too large for f64");
        if (spelling == WHOLE_NUMBER && !is_exact(value, text))
            return refuse(table, cell,
                          "would lose digits in f64, which the table's floats need: import its column "
                          "by itself, or add .0 to have it rounded");
        table_store(table, &value);
        return 0;
    }
    bool negative = *text.start == '-';
    uint64_t bits, most = table->scalar == U64 ? UINT64_MAX : (uint64_t)INT64_MAX + negative;
    if (!find_magnitude(text, &bits) || bits > most)
        return refuse(table, cell,
                      "does not fit in i64 or u64 with the table's other numbers: add .0 to have it "
                      "rounded to f64");
    if (negative)
        bits = -bits;
    table_store(table, &bits);
    return 0;
}

/* As the point in "1.234" does, and those in "0.234" and "1.23" do not. */
static bool may_group_thousands(struct span text, const char *point)
{
    const char *first = after_sign(text.start, text.end);
    return *first != '0' && point > first && point - first <= 3 && text.end - point == 4 &&
           after_digits(point + 1, text.end) == text.end;
}

/* `mark` is what the cell has where `text` has a point. */
static inline int take_number(struct table *table, struct span cell, struct span text, enum spelling spelling,
                              struct mark *mark)
{
    if (table->next)
        return store_number(table, cell, text, spelling);
    if (spelling == WHOLE_NUMBER) {
        note_range(table, text);
        return 0;
    }
    table->has_float = true;
    const char *point = mark->is_decimal ? NULL : find(text, '.');
    if (point && !mark->first.line)
        mark->first = (struct sighting){table->line, cell};
    if (point)
        mark->is_decimal = !may_group_thousands(text, point);
    return 0;
}

static int refuse_text(const struct table *table, struct span cell)
{
    if (table->is_sheet && table->sheet.values == 0 && table->sheet.header.start)
        return refuse(
            table, cell,
            "is not a number. A table may have one header: start any other title with # and a blank");
    if (!table->is_sheet && table->rows == 0)
        return refuse(table, cell, "is not a number. If the line is a title, start it with # and a blank");
    return refuse(table, cell, "is not a number");
}

/* For a decimal comma, and the minus sign of Nordic spreadsheets. `written` is the cell without any quotes.
 */
static int take_respelled(struct table *table, struct span cell, struct span written, bool takes_comma)
{
    char text[NUMBER_MAX + 1], *end = text;
    while (written.start < written.end) {
        bool is_minus = starts_with(written, MINUS_SIGN);
        *end++ = (char)(is_minus ? '-' : *written.start);
        written.start += is_minus ? strlen(MINUS_SIGN) : 1;
    }
    *end = '\0';
    char *comma = strchr(text, ',');
    if (comma)
        *comma = '.';
    struct span number = {text, end};
    enum spelling spelling = spelling_of(number);
    if (spelling != NO_NUMBER && (takes_comma || !comma))
        return take_number(table, cell, number, spelling, comma ? &table->comma : &table->point);
    if (comma && length_of(number) == strspn(text, "+-0123456789.,eE"))
        return table_refuse_comma((struct sighting){table->line, cell});
    return refuse_text(table, cell);
}

int table_take_cell(struct table *table, struct span cell, bool takes_comma)
{
    struct span text = is_quoted(cell) ? trimmed(unquoted(cell)) : cell;
    if (length_of(text) == 0)
        return table_refuse_empty(table->line);
    if (length_of(text) > NUMBER_MAX)
        return refuse(table, cell, "is too long for a number");
    enum spelling spelling = spelling_of(text);
    if (spelling != NO_NUMBER)
        return take_number(table, cell, text, spelling, &table->point);
    return take_respelled(table, cell, text, takes_comma || is_quoted(cell));
}

/* A separator is passed only before another number, since the two kinds of table differ on what else may
 * follow it. */
int table_take_bare_cells(struct table *table, struct span *row, char separator, uint64_t *count)
{
    for (struct span cell = *row; cell.start < row->end; row->start = cell.start) {
        enum spelling spelling = scan_number((struct span){cell.start, row->end}, &cell.end);
        if (spelling == NO_NUMBER || length_of(cell) > NUMBER_MAX)
            break;
        bool is_last = cell.end == row->end;
        if (!is_last &&
            (*cell.end != separator || cell.end + 1 == row->end || !may_start_number(cell.end[1])))
            break;
        TRY(take_number(table, cell, cell, spelling, &table->point));
        ++*count;
        cell.start = cell.end + !is_last;
    }
    return 0;
}
