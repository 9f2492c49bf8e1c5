/* Reading a table of numbers from text, a row a line. One pass finds the shape and the type, and a second
 * stores the values. Nothing is dropped that would move a value to another row or column. */
#include "fs/formats/decoding.h"
#include "gpu/base/reserve.h"

#include <ctype.h>
#include <float.h>
#include <iconv.h>
#include <math.h>
#include <strings.h>

#define NUMBER_MAX 1100 /* letters, which is enough for every digit of any double */
#define SHOWN_MAX 40
#define I64_DIGITS 18 /* any number of this many fits */
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct span {
    const char *start, *end;
};

/* The first text of some kind. Line 0 is none. */
struct sighting {
    uint64_t line;
    struct span text;
};

struct table {
    uint64_t line, rows, columns, first_line;
    char separator; /* of the first row */
    bool has_float, has_negative, has_large, has_comment;
    enum scalar scalar; /* in the second pass, as is `next` */
    unsigned char *next;

    struct sighting gap; /* the lines without values since the last row */
    struct sighting point, comma;
    bool comma_is_decimal; /* some number shows that its comma does not group thousands */
    struct sighting pair;  /* a row such as "1,5, 2,5" */
    uint64_t paired_rows;
};

enum spelling { NO_NUMBER, WHOLE_NUMBER, FLOAT_NUMBER };

static bool is_blank(char letter)
{
    return letter == ' ' || letter == '\t' || letter == '\f' || letter == '\v';
}

static size_t length_of(struct span span)
{
    return (size_t)(span.end - span.start);
}

static const char *find(struct span span, char letter)
{
    return memchr(span.start, letter, length_of(span));
}

static struct span trimmed(struct span span)
{
    while (span.start < span.end && is_blank(*span.start))
        span.start++;
    while (span.start < span.end && is_blank(span.end[-1]))
        span.end--;
    return span;
}

static int refuse(struct sighting seen, const char *why)
{
    size_t length = length_of(seen.text);
    return fail(EINVAL, "line %" PRIu64 ": \"%.*s%s\" %s", seen.line, (int)MIN(length, SHOWN_MAX),
                seen.text.start, length > SHOWN_MAX ? "..." : "", why);
}

static int refuse_comma(struct sighting seen)
{
    return refuse(seen, "has an ambiguous comma: write decimals with a point, leave out separators of "
                        "thousands, and keep to one separator of columns");
}

static int refuse_empty(uint64_t line)
{
    return fail(EINVAL, "line %" PRIu64 " has an empty value: write nan for one that is missing", line);
}

static const char *skip_sign(const char *text)
{
    return text + (*text == '+' || *text == '-');
}

static const char *skip_digits(const char *text)
{
    while (isdigit((unsigned char)*text))
        text++;
    return text;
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
        double value = strtod(text, NULL);
        if (errno == ERANGE && isinf(value))
            return refuse(seen, "is too large for f64");
        if (spelling == WHOLE_NUMBER && !is_exact(value, text))
            return refuse(seen, "would lose digits in f64, which the table's floats need: import its column "
                                "by itself, or add .0 to have it rounded");
        table->next = mempcpy(table->next, &value, sizeof value);
        return 0;
    }
    uint64_t bits = table->scalar == U64 ? strtoull(text, NULL, 10) : (uint64_t)strtoll(text, NULL, 10);
    if (errno == ERANGE)
        return refuse(seen, "does not fit in i64 or u64 with the table's other numbers: add .0 to have it "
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

static int take_cell(struct table *table, struct span cell, bool takes_comma)
{
    struct sighting seen = {table->line, cell};
    if (length_of(cell) >= 2 && *cell.start == '"' && cell.end[-1] == '"') {
        cell = trimmed((struct span){cell.start + 1, cell.end - 1});
        takes_comma = true;
    }
    char text[NUMBER_MAX + 1];
    size_t length = length_of(cell);
    if (length == 0)
        return refuse_empty(seen.line);
    if (length > NUMBER_MAX)
        return refuse(seen, "is too long for a number");
    *(char *)mempcpy(text, cell.start, length) = '\0';
    char *comma = strchr(text, ',');
    if (comma) {
        if (!may_group_thousands(text, comma))
            table->comma_is_decimal = true;
        *comma = '.';
    }
    enum spelling spelling = spelling_of(text);
    if (comma && (spelling == NO_NUMBER || !takes_comma) && length == strspn(text, "+-0123456789.,eE"))
        return refuse_comma(seen);
    if (spelling == NO_NUMBER && table->rows == 0)
        return refuse(seen, "is not a number. If the line is a title, start it with # and a blank");
    if (spelling == NO_NUMBER)
        return refuse(seen, "is not a number");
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

/* A semicolon if there is one. Otherwise a tab or a blank if such lie between two values with no comma beside
 * them, and else a comma. */
static char separator_of(struct span row)
{
    if (find(row, ';'))
        return ';';
    char separator = ',';
    bool quoted = false;
    for (const char *at = row.start; at < row.end; at++) {
        quoted ^= *at == '"';
        if (quoted || !is_blank(*at))
            continue;
        struct span gap = {at, trimmed((struct span){at, row.end}).start};
        if (gap.start[-1] != ',' && *gap.end != ',' && separator != ' ')
            separator = find(gap, '\t') ? '\t' : ' ';
        at = gap.end - 1;
    }
    return separator;
}

/* Moves past a cell and its separator. Any number of blanks are one separator, but each tab is one. */
static struct span next_cell(struct span *row, char separator)
{
    const char *at = row->start;
    bool blanks = is_blank(separator), quoted = false;
    while (at < row->end && *at != '\t' && is_blank(*at))
        at++;
    for (; at < row->end && (quoted || (blanks ? !is_blank(*at) : *at != separator)); at++)
        quoted ^= *at == '"';
    struct span cell = trimmed((struct span){row->start, at});
    while (at < row->end && *at != '\t' && is_blank(*at))
        at++;
    if (at < row->end && *at == (blanks ? '\t' : separator))
        at++;
    row->start = at;
    return cell;
}

/* Whether a row of commas reads better as numbers that each have one, as "1,5, 2,5" does. */
static bool looks_paired(struct span row)
{
    size_t commas = 0;
    for (const char *at = row.start; at < row.end; at++)
        if (*at == '.' || *at == '"' || (*at == ',' && is_blank(at[1]) != (commas++ % 2 == 1)))
            return false;
    return commas >= 3 && commas % 2 == 1;
}

/* Whether a row could be one number with its commas, and has a zero that no cell would start with, as "1,05"
 * and "1,200,000.5" do. */
static bool looks_padded(struct span row)
{
    char text[SHOWN_MAX + 1] = "";
    memcpy(text, row.start, MIN(length_of(row), SHOWN_MAX));
    const char *first = skip_sign(text), *at = skip_digits(first);
    if (*at != ',' || (*first == '0' && at > first + 1))
        return false;
    if (at[1] == '0' && isdigit((unsigned char)at[2]) && !*skip_digits(at + 1))
        return true;
    bool padded = false;
    for (bool short_start = at - first <= 3; short_start && *at == ',' && skip_digits(at + 1) == at + 4;
         at += 4)
        padded = padded || at[1] == '0';
    return padded && !*skip_digits(at + (*at == '.'));
}

/* Whether a blank may group thousands, as in "1 234". */
static bool has_blank_group(struct span row)
{
    for (const char *at = row.start + 1; row.end - at > 3; at++) {
        char next[5] = "";
        if (*at != ' ' || !isdigit((unsigned char)at[-1]))
            continue;
        memcpy(next, at + 1, MIN((size_t)(row.end - at - 1), sizeof next - 1));
        if (skip_digits(next) == next + 3)
            return true;
    }
    return false;
}

/* Refuses a row that may be divided in another way than `separator` does. `line` has its margins too. */
static int check_separator(struct table *table, struct span line, struct span row, char separator)
{
    struct sighting seen = {table->line, trimmed(line)};
    struct span indent = {line.start, row.start}, margin = {row.end, line.end};
    if (find(indent, '\t') && (separator == '\t' || !find(row, ' ')))
        return refuse_empty(table->line);
    if (separator == ' ' && find(row, '\t') && has_blank_group(row))
        return refuse(seen, "has an ambiguous blank: leave out separators of thousands, and keep to one "
                            "separator of columns");
    const char *comma = find(row, ',');
    if (separator != ',' || !comma)
        return 0;
    bool may_be_decimal = !find(row, '.') && !find(row, '"') && !find((struct span){comma + 1, row.end}, ',');
    bool ends_otherwise = find(margin, ';') || (find(margin, '\t') && !find(row, ' '));
    if (may_be_decimal && (ends_otherwise || (table->rows > 0 && table->separator != ',')))
        return refuse_comma(seen);
    if (looks_padded(row))
        return refuse_comma(seen);
    if (looks_paired(row) && table->paired_rows++ == 0)
        table->pair = seen;
    return 0;
}

/* A spreadsheet saves an empty row as its separators, which for a single column are none. */
static int check_gap(const struct table *table, char separator)
{
    struct span gap = table->gap.text;
    if (table->gap.line &&
        (table->columns == 1 || find(gap, ',') || find(gap, ';') || (separator == '\t' && find(gap, '\t'))))
        return refuse_empty(table->gap.line);
    return 0;
}

static int take_row(struct table *table, struct span line, struct span row)
{
    char separator = separator_of(row);
    TRY(check_separator(table, line, row, separator));
    uint64_t columns = 0;
    for (; row.start < row.end; columns++)
        TRY(take_cell(table, next_cell(&row, separator), separator == ';' || separator == '\t'));
    if (table->rows++ == 0) {
        table->columns = columns;
        table->first_line = table->line;
        table->separator = separator;
    }
    if (columns != table->columns)
        return fail(EINVAL, "line %" PRIu64 " has %" PRIu64 " value%s, but line %" PRIu64 " has %" PRIu64,
                    table->line, columns, columns == 1 ? "" : "s", table->first_line, table->columns);
    TRY(check_gap(table, separator));
    table->gap = (struct sighting){0};
    return 0;
}

static bool ends_cell(char letter)
{
    return is_blank(letter) || letter == ',' || letter == ';';
}

/* In every language, a spreadsheet's errors are # and a word in capitals. Nearly all have a slash, or end in
 * ! or ?, which tells them from a title such as "#TIME". */
static bool is_error(struct span word)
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

/* "###" is a number that was too wide for its column, or else a ruler between comments. */
static bool is_hashes(struct span word)
{
    return length_of(word) >= 3 && memcmp(word.start, word.start + 1, length_of(word) - 1) == 0 &&
           *word.start == '#';
}

static const char *find_comment(struct span line)
{
    const char *mark = find(line, '#');
    /* Windows writes "1.#INF". */
    if (!mark || (mark > line.start && mark[-1] == '.'))
        return NULL;
    struct span word = {mark, mark};
    while (word.end < line.end && !ends_cell(*word.end))
        word.end++;
    if (is_error(word) || (is_hashes(word) && (word.end == line.end || *word.end != ' ')))
        return NULL;
    return mark;
}

static int take_line(struct table *table, struct span line)
{
    /* Files that were joined have a byte-order mark each. */
    if (length_of(line) >= 3 && memcmp(line.start, BYTE_ORDER_MARK, 3) == 0)
        line.start += 3;
    const char *comment = find_comment(line);
    if (comment)
        line.end = trimmed((struct span){line.start, comment}).end;
    /* Separators at the end move nothing, and a row that lacks a value there is shorter than the others. */
    struct span row = trimmed(line);
    while (row.end > row.start && ends_cell(row.end[-1]))
        row.end--;
    if (row.start < row.end && !is_hashes(row))
        return take_row(table, line, row);
    if (comment)
        table->has_comment = true;
    bool has_cells = find(line, '\t') || find(line, ',') || find(line, ';');
    /* Empty lines around a title are not rows. */
    if (table->rows == 0 && table->has_comment && !has_cells)
        table->gap = (struct sighting){0};
    else if (!comment && (!table->gap.line || has_cells))
        table->gap = (struct sighting){table->line, line};
    return 0;
}

/* Unless the text is `whole`, its last line may be only a part of one. */
static int take_lines(struct table *table, struct span text, bool whole)
{
    while (text.start < text.end) {
        struct span line = {text.start, text.start};
        while (line.end < text.end && *line.end != '\n' && *line.end != '\r')
            line.end++;
        table->line++;
        if (find(line, '\0'))
            return fail(EINVAL, "line %" PRIu64 " has a NUL byte, so this is not text", table->line);
        if (line.end == text.end)
            return whole ? take_line(table, line) : 0;
        TRY(take_line(table, line));
        text.start = line.end + 1;
        if (*line.end == '\r' && text.start < text.end && *text.start == '\n')
            text.start++;
    }
    return 0;
}

static enum scalar scalar_for(const struct table *table)
{
    if (table->has_float)
        return F64;
    return table->has_large && !table->has_negative ? U64 : I64;
}

static int read_table(struct decoding *decoding, struct span text)
{
    struct table table = {0};
    TRY(take_lines(&table, text, decoding->step != CHECK_START));
    if (decoding->step == CHECK_START)
        return 0;
    if (table.rows == 0)
        return fail(EINVAL, "the text holds no numbers");
    if (table.comma.line && (table.point.line || !table.comma_is_decimal))
        return refuse_comma(table.comma);
    if (table.paired_rows == table.rows)
        return refuse_comma(table.pair);
    /* As in numpy.loadtxt, an axis of one is left out. */
    struct shape shape = shape_of((uint32_t)(table.rows > 1) + (table.columns > 1),
                                  (uint64_t[]){table.columns > 1 ? table.columns : table.rows, table.rows});
    table = (struct table){.scalar = scalar_for(&table)};
    struct part part = {.content.form = form_make((struct type){(uint8_t)table.scalar, 1}, &shape, LINEAR)};
    TRY(decoding_add(decoding, &part, &table.next));
    return table.next ? take_lines(&table, text, true) : 0;
}

/* Excel's "Unicode text" and Windows PowerShell's `>` are UTF-16. */
static int read_wide_table(struct decoding *decoding)
{
    size_t left = decoding->size, room = 2 * left;
    AUTO_FREE char *text = NULL;
    TRY(host_allocate(room, &text));
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if (address_of(converter) == UINT64_MAX)
        return fail_errno("cannot read UTF-16");
    char *from = (char *)decoding->bytes, *end = text;
    iconv(converter, &from, &left, &end, &room);
    iconv_close(converter);
    if (left > 0 && decoding->step != CHECK_START)
        return fail(EINVAL, "the text starts as UTF-16, but is damaged after %zu bytes",
                    decoding->size - left);
    return read_table(decoding, (struct span){text, end});
}

int decode_text(struct decoding *decoding)
{
    const char *text = (const char *)decoding->bytes;
    if (decoding_starts_with(decoding, "\xff\xfe", 2) || decoding_starts_with(decoding, "\xfe\xff", 2))
        return read_wide_table(decoding);
    return read_table(decoding, (struct span){text, text + decoding->size});
}
